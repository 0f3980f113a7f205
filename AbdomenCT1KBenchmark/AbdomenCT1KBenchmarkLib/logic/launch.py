"""What this computer knows of a command that runs apart from Slicer. Files are the only link between the two."""

import hashlib
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from abdomenct.benchmarks import record as benchmark
from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.records import read_record, write_record
from abdomenct.core.home import home_folder
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.models import record as model
from AbdomenCT1KLib.logic.work import State

LOSS_PLOT = "loss.png"
_FORMAT_VERSION = 1
_RECORD_FILE = "launch.json"
_EXIT_USAGE = 2


@dataclass(frozen=True)
class Report:
    """How the latest command is doing. A run that was started elsewhere, and only opened here, has no arguments."""

    arguments: list[str] = field(default_factory=list)
    earlier_arguments: list[str] = field(default_factory=list)
    state: State = "running"
    message: str = ""
    fraction: float | None = None
    results: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    exit_code: int | None = None
    stamp: list[int] = field(default_factory=list)  # Of the output when the command ended.

    @property
    def was_refused(self) -> bool:
        return self.exit_code == _EXIT_USAGE

    @property
    def resume_arguments(self) -> list[str]:
        """A command that the engine refused must not displace the one that began the work."""
        return self.earlier_arguments if self.was_refused else self.arguments


@dataclass(frozen=True)
class Launch:
    """Kept in the user's home, since a training wants an empty folder, and a refused command makes none."""

    output: Path

    @classmethod
    def of(cls, output: Path | str) -> "Launch":
        return cls(Path(output).resolve())

    @property
    def folder(self) -> Path:
        return home_folder() / "runs" / hashlib.sha256(os.fsencode(self.output)).hexdigest()[:16]

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def signals(self) -> RunFolder:
        """The keeper's heartbeat and the request to cancel. A process id would be another's after a restart."""
        return RunFolder(self.folder)

    @property
    def is_known(self) -> bool:
        return (self.folder / _RECORD_FILE).exists()

    @property
    def report(self) -> Report:
        if not self.is_known:
            return Report()
        return Report(**read_record(self.folder / _RECORD_FILE, _FORMAT_VERSION)["report"])

    @property
    def is_running(self) -> bool:
        """Wherever it was started."""
        return (self.signals.is_running and self.report.state == "running") or RunFolder(self.output).is_running

    @property
    def stamp(self) -> list[int]:
        """Changes when any command works in the output."""
        paths = [self.output / name for name in (benchmark.RECORD_FILE, model.RECORD_FILE, LOSS_PLOT)]
        return [path.stat().st_mtime_ns if path.exists() else 0 for path in paths]

    def write(self, report: Report) -> None:
        write_record(
            self.folder / _RECORD_FILE, _FORMAT_VERSION, {"output": str(self.output), "report": asdict(report)}
        )

    def begin(self, arguments: list[str]) -> None:
        self.signals.work.mkdir(parents=True, exist_ok=True)
        self.signals.cancel_request.unlink(missing_ok=True)
        self.signals.heartbeat.touch()  # Until the keeper's first beat.
        self.write(Report(arguments, self.report.resume_arguments, message="Starting the engine"))

    def end(self, report: Report) -> None:
        self.write(replace(report, stamp=self.stamp))

    def cancel(self) -> None:
        self.signals.cancel()
        if (run := RunFolder(self.output)).is_running:
            run.cancel()


def known_runs() -> list[Path]:
    """Those that are running come first, then the latest."""
    found = []
    for path in home_folder().glob(f"runs/*/{_RECORD_FILE}"):
        with suppress(AbdomenCTError, OSError):  # One that cannot be read must not hide the others.
            launch = Launch(Path(read_record(path, _FORMAT_VERSION)["output"]))
            if (is_running := launch.is_running) or launch.output.is_dir():
                found.append((is_running, path.stat().st_mtime_ns, launch.output))
    return [output for *_, output in sorted(found, reverse=True)]
