"""Work that goes on while Slicer stays responsive."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import Any, Literal

from abdomenct.core.errors import AbdomenCTError, describe
from abdomenct.core.progress import Event, Progress

State = Literal["running", "done", "failed", "cancelled"]

_WAIT_S = 0.01
_TURN_S = 0.02


class AsyncJob(ABC):
    """What a panel watches. Its state changes only in ``poll`` and ``cancel``, on the caller's thread."""

    def __init__(self) -> None:
        self.state: State = "running"
        self.message = ""
        self.fraction: float | None = None
        self.results: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        self.case_warnings: dict[str, list[str]] = {}  # Those among them that are about one case.
        self.errors: list[str] = []
        self.log = ""  # What it printed beside its events.
        self.value: Any = None

    @abstractmethod
    def poll(self) -> State: ...

    @abstractmethod
    def cancel(self) -> None: ...

    def wait(self) -> State:
        """Blocks until it ends."""
        try:
            while self.poll() == "running":
                time.sleep(_WAIT_S)
        finally:
            self.cancel()
        return self.state

    def result(self) -> Any:
        """Waits, and returns the value or raises the error."""
        if self.wait() != "done":
            raise AbdomenCTError(" ".join(self.errors) or "The work was cancelled.")
        return self.value

    def _take(self, event: dict[str, Any]) -> None:
        if event["event"] == "progress":
            self.message, self.fraction = event["message"], event["fraction"]
        elif event["event"] == "result":
            self.results.append(event)
        else:
            (self.errors if event["event"] == "error" else self.warnings).append(event["message"])
            if event["event"] == "warning" and "case" in event:
                self.case_warnings.setdefault(event["case"], []).append(event["message"])


class ThreadJob(AsyncJob):
    """A function on a thread of its own. It must not touch the scene; ``finish``, which gets its value, may."""

    def __init__(self, function: Callable[[Progress], Any], finish: Callable[[Any], Any] = lambda value: value) -> None:
        super().__init__()
        self._finish = finish
        pool = ThreadPoolExecutor(1)
        self._future = pool.submit(function, Progress(self._listen))
        pool.shutdown(wait=False)

    def poll(self) -> State:
        if self.state == "running":
            # Slicer holds Python's lock while it is idle, so a thread runs only while the main one waits like this.
            wait([self._future], _TURN_S)
            if self._future.done():
                try:
                    self.value, self.state = self._finish(self._future.result()), "done"
                except Exception as error:
                    self.errors.append(describe(error))
                    self.state = "failed"
        return self.state

    def cancel(self) -> None:
        """Returns once the function has stopped, which it does at its next report of progress."""
        if self.state == "running":
            self.state = "cancelled"
            wait([self._future])

    def _listen(self, event: Event) -> None:
        if self.state == "cancelled":
            raise CancelledError
        self._take(event.to_json())
