"""Doing one step and recording how it went, in whichever process it was given to."""

import os
import pickle
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from abdomenct import __version__
from abdomenct.core.errors import AbdomenCTError, describe, vanished
from abdomenct.core.full_engine import has_full_engine
from abdomenct.core.progress import Event, Progress
from abdomenct.jobs.parent_watchdog import VARIABLE, ending_with_parent, redirect
from abdomenct.jobs.run_folder import RunFolder, StepFolder, StepState, StepStatus, append_to_log, timestamp
from abdomenct.jobs.step import Context, Step

_REPORT_INTERVAL_S = 1.0
_LOG_INTERVAL_S = 30.0

StatusListener = Callable[[StepStatus], None]


def do_step(step: Step, run: RunFolder, device: str, on_status: StatusListener = lambda _status: None) -> bool:
    """Whether it is finished. The cause of a failure is left in the step's status."""
    step_folder = step.folder_in(run)
    step_folder.path.mkdir(parents=True, exist_ok=True)
    lock = step_folder.path / "lock"
    with FileLock(lock):  # A job of an earlier, killed start may still be at work here.
        if step_folder.is_finished:
            return True
        started_s, listener = time.monotonic(), _Listener(step_folder, on_status)
        try:
            step_folder.reopen()
            _remove_partial_files(step_folder.path)
            listener(Event("progress", "Starting"))
            files = step.run(Context(run, device, Progress(listener)))
            if not lock.exists():  # Writing makes a folder anew, so the step may not have noticed its loss.
                raise vanished(step_folder.path)
            about = {"name": step.name, "kind": step.kind, "inputs": step.inputs, "versions": versions()}
            seconds = round(time.monotonic() - started_s, 1)
            outcome = {"finished": timestamp(), "seconds": seconds, "warnings": listener.warnings}
            step_folder.finish(
                files, about | outcome | {"needs": [needed.folder for needed in step.needs], "device": device}
            )
        except Exception as error:
            fail(step_folder, describe(error), "" if isinstance(error, AbdomenCTError) else traceback.format_exc())
            return False
        append_to_log(step_folder.log, "Finished")
        return True


def fail(step_folder: StepFolder, cause: str, details: str = "") -> None:
    append_to_log(step_folder.log, details or cause)
    step_folder.report(StepStatus(StepState.FAILED, cause))


class _Listener:
    def __init__(self, step_folder: StepFolder, on_status: StatusListener) -> None:
        self.warnings: list[str] = []
        self._step_folder, self._on_status = step_folder, on_status
        self._reported_s = self._logged_s = float("-inf")

    def __call__(self, event: Event) -> None:
        now_s = time.monotonic()
        if event.kind == "warning":
            self.warnings.append(event.message)
        if event.kind != "progress" or now_s - self._logged_s >= _LOG_INTERVAL_S:
            self._logged_s = now_s
            append_to_log(self._step_folder.log, event.message)
        if event.kind == "progress":
            status = StepStatus(StepState.RUNNING, event.message, event.fraction or 0.0)
            if now_s - self._reported_s >= _REPORT_INTERVAL_S:
                self._reported_s = now_s
                with suppress(OSError):  # A status that cannot be written must not end a training.
                    self._step_folder.report(status)
            self._on_status(status)


def _remove_partial_files(folder: Path) -> None:
    """What a killed attempt was writing."""
    for path in list(folder.rglob(".partial-*")):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def versions() -> dict[str, str]:
    packages = ("nnunetv2", "torch", "openvino") if has_full_engine() else ("openvino",)
    return {"abdomenct": __version__} | {name: version(name) for name in packages}


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.pop(VARIABLE, None)  # It does not apply to what a step starts.
    step, run, device = pickle.load(sys.stdin.buffer)
    for descriptor in (1, 2):  # On Windows an inherited handle does not append, and would write over other lines.
        redirect(descriptor, step.folder_in(run).log, os.O_WRONLY | os.O_APPEND)
    with suppress(KeyboardInterrupt), ending_with_parent():
        return 0 if do_step(step, run, device) else 1
    return 1


if __name__ == "__main__":
    sys.exit(main())
