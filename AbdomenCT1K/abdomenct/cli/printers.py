"""Showing events: as text for a person, or as JSON lines for a program."""

import io
import json
import math
import shutil
import sys
import threading
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from abdomenct.core.progress import Event

_LOG_INTERVAL_S = 5


class JsonPrinter:
    def __init__(self) -> None:
        self._stdout = sys.stdout  # Taken before it is redirected.

    def __call__(self, event: Event) -> None:
        print(json.dumps(event.to_json()), file=self._stdout, flush=True)


class TextPrinter:
    """Results go to standard output, the rest to standard error. A terminal gets a progress bar."""

    def __init__(self, show_progress: bool = True) -> None:
        self._stdout = sys.stdout
        if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a pipe's encoding lacks most of the world's letters.
            sys.stdout.reconfigure(errors="backslashreplace")
        self._show_progress = show_progress
        # The doctor must run where packages are missing.
        self._bar = _progress_bar() if show_progress and sys.stderr.isatty() and find_spec("tqdm") else None
        self._logged_at_s = -math.inf

    def __call__(self, event: Event) -> None:
        if event.kind == "progress":
            if self._show_progress:
                self._update(event.message, event.fraction or 0)
            return
        if self._bar is not None:
            self._bar.clear()
        if event.kind == "result":
            print(event.message, file=self._stdout, flush=True)
            self._logged_at_s = -math.inf
        else:
            print(f"{event.kind.capitalize()}: {event.message}", file=sys.stderr)

    def _update(self, message: str, fraction: float) -> None:
        if self._bar is not None:
            self._bar.n = min(fraction, 1)
            self._bar.set_description_str(message)
        elif time.monotonic() - self._logged_at_s >= _LOG_INTERVAL_S:
            self._logged_at_s = time.monotonic()
            print(f"[{fraction:4.0%}] {message}", file=sys.stderr)


def _progress_bar() -> Any:
    from tqdm import tqdm

    # Training starts worker processes. tqdm's own lock would fix how they start, and a fork must meet no thread.
    tqdm.set_lock(threading.RLock())
    tqdm.monitor_interval = 0
    columns, rows = shutil.get_terminal_size()  # tqdm shows nothing on a terminal that reports its size as 0.
    layout = "{percentage:3.0f}%|{bar:15}| {elapsed} {desc}"
    bar = tqdm(total=1, bar_format=layout, leave=False, ncols=columns - 1, nrows=rows)
    bar.clear()  # A command may have no progress to show.
    return bar


PRINTERS: dict[str, Callable[[], Callable[[Event], None]]] = {
    "text": TextPrinter,
    "json": JsonPrinter,
    "none": lambda: TextPrinter(show_progress=False),
}
