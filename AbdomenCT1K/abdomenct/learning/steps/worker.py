"""Doing one step and recording how it went, in whichever process it was given to."""

import _thread
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version

from filelock import FileLock

from abdomenct import __version__
from abdomenct.core.errors import AbdomenCTError, describe
from abdomenct.core.progress import Event, Progress
from abdomenct.core.runs import RunFolder, StepState, StepStatus
from abdomenct.learning.steps.step import Context, Step

_REPORT_INTERVAL_S = 1.0
_LOG_INTERVAL_S = 30.0


def do_step(step: Step, run: RunFolder, device: str, on_report: Callable[[], None] = lambda: None) -> bool:
    """Whether it is finished. The cause of a failure is left in the step's status."""
    place = step.place(run)
    place.path.mkdir(parents=True, exist_ok=True)
    # A job of an earlier, killed start may still be at work here.
    with FileLock(place.path / "lock"), place.log.open("a", encoding="utf-8", buffering=1) as log:
        if place.is_finished:
            return True
        started_s, reported_s, logged_s = time.monotonic(), -_REPORT_INTERVAL_S, -_LOG_INTERVAL_S
        warnings: list[str] = []

        def listen(event: Event) -> None:
            nonlocal reported_s, logged_s
            now_s = time.monotonic() - started_s
            if event.kind == "warning":
                warnings.append(event.message)
            if event.kind != "progress" or now_s - logged_s >= _LOG_INTERVAL_S:
                logged_s = now_s
                log.write(f"{_now()} {event.message}\n")
            if event.kind == "progress" and now_s - reported_s >= _REPORT_INTERVAL_S:
                reported_s = now_s
                with suppress(PermissionError):  # Windows, while someone reads it.
                    place.report(StepStatus(StepState.RUNNING, event.message, event.fraction or 0.0))
                on_report()

        try:
            listen(Event("progress", "Starting"))
            files = step.run(Context(run, device, Progress(listen)))
            versions = {"abdomenct": __version__} | {name: version(name) for name in ("nnunetv2", "torch", "openvino")}
            about = {"name": step.name, "kind": step.kind, "inputs": step.inputs, "versions": versions}
            outcome = {"finished": _now(), "seconds": round(time.monotonic() - started_s, 1), "warnings": warnings}
            place.finish(files, about | outcome | {"needs": [it.folder for it in step.needs], "device": device})
        except Exception as error:
            log.write(f"{_now()} {error}\n" if isinstance(error, AbdomenCTError) else traceback.format_exc())
            place.report(StepStatus(StepState.FAILED, describe(error)))
            return False
        log.write(f"{_now()} Finished\n")
        return True


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns when the parent closes the pipe, or dies.
    _thread.interrupt_main(signal.SIGTERM)


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        work = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        return 0 if do_step(*work) else 1
    except KeyboardInterrupt:
        return 1


if __name__ == "__main__":
    sys.exit(main())
