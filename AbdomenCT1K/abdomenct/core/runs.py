"""A run's folder, as the run writes it and as anyone may watch it. docs/formats.md describes the files."""

import os
import time
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.records import read_json, read_record, write_json, write_record

FORMAT_VERSION = 1
HEARTBEAT_S = 2.0
_SILENCE_S = 30.0  # Allows for a share that shows changes late.


class StepState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    STOPPED = "stopped"


@dataclass(frozen=True)
class StepStatus:
    state: StepState
    message: str = ""
    fraction: float = 0.0


@dataclass(frozen=True)
class StepFolder:
    path: Path

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def record(self) -> dict[str, Any]:
        return read_record(self.path / "step.json", FORMAT_VERSION)

    @property
    def is_finished(self) -> bool:
        """A step whose results were deleted is not finished."""
        return (self.path / "step.json").exists() and all((self.path / it).exists() for it in self.record["files"])

    def finish(self, files: list[Path], record: dict[str, Any]) -> None:
        names = sorted(Path(os.path.relpath(file, self.path)).as_posix() for file in files)
        write_record(self.path / "step.json", FORMAT_VERSION, record | {"files": names})
        self.forget_status()

    @property
    def status(self) -> StepStatus:
        try:
            stored = read_json(self.path / "status.json")
        except (AbdomenCTError, OSError):  # Not begun, finished, or just being replaced.
            return StepStatus(StepState.DONE, fraction=1.0) if self.is_finished else StepStatus(StepState.WAITING)
        return StepStatus(StepState(stored["state"]), stored["message"], stored["fraction"])

    def report(self, status: StepStatus) -> None:
        write_json(self.path / "status.json", asdict(status))

    def forget_status(self) -> None:
        (self.path / "status.json").unlink(missing_ok=True)


@dataclass(frozen=True)
class ListedStep:
    name: str
    kind: str
    folder: str  # Under the run's folder.
    needs: list[str]  # Their folders.
    estimate_s: float
    estimate_mb: float


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def work(self) -> Path:
        return self.path / "steps"

    def step(self, folder: str) -> StepFolder:
        return StepFolder(self.path / folder)

    def list_steps(self, steps: list[ListedStep]) -> None:
        write_record(self.work / "plan.json", FORMAT_VERSION, {"steps": [asdict(step) for step in steps]})

    def statuses(self) -> list[tuple[ListedStep, StepStatus]]:
        """The steps of the latest start, in order. Empty before the first."""
        if not (self.work / "plan.json").exists():
            return []
        steps = [ListedStep(**step) for step in read_record(self.work / "plan.json", FORMAT_VERSION)["steps"]]
        is_running, statuses = self.is_running, []
        for step in steps:
            status = self.step(step.folder).status
            if status.state == StepState.RUNNING and not is_running:
                status = StepStatus(StepState.STOPPED, status.message, status.fraction)
            statuses.append((step, status))
        return statuses

    @property
    def heartbeat(self) -> Path:
        return self.work / "running"

    @property
    def is_running(self) -> bool:
        try:
            return time.time() - self.heartbeat.stat().st_mtime < _SILENCE_S
        except FileNotFoundError:
            return False

    @property
    def cancel_request(self) -> Path:
        return self.work / "cancel"

    def cancel(self) -> None:
        """By a file, so that it reaches a run on another computer, or one that an earlier Slicer started."""
        self.cancel_request.touch()
