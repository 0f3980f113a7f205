"""Starting a screening of the open project."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.records import read_json
from abdomenct.core.progress import Progress
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.project.project import open_project
from abdomenct.screening.folder import CHECKS_ONLY, FIVE_FOLD, ONE_MODEL, RECORD_FILE, Screening
from AbdomenCT1KLib.logic.engine import DraftSettings, Engine
from AbdomenCT1KLib.logic.job import ProcessJob
from AbdomenCT1KLib.logic.work import AsyncJob, ThreadJob

DEPTHS = (CHECKS_ONLY, ONE_MODEL, FIVE_FOLD)


def depth_in(folder: Path) -> str | None:
    """Of the screening that a folder holds."""
    with suppress(AbdomenCTError, OSError):
        return next((depth for depth in DEPTHS if depth == read_json(folder / RECORD_FILE).get("depth")), None)
    return None


@dataclass(frozen=True)
class ScreeningRequest:
    project: Path
    output: Path
    depth: str = FIVE_FOLD
    settings: DraftSettings = DraftSettings()  # noqa: RUF009 - It is frozen.
    preset: str = ""  # Empty for the one that the screening began with, or that suits the computer.
    epochs: int = 0
    retrain: bool = False

    @property
    def arguments(self) -> list[str]:
        arguments = ["screen", str(self.project.absolute()), "-o", str(self.output.absolute())]
        if self.depth != FIVE_FOLD:
            return [*arguments, *(self.settings.arguments if self.depth == ONE_MODEL else ["--checks-only"])]
        training = [f"--{name}={value}" for name, value in (("preset", self.preset), ("epochs", self.epochs)) if value]
        return [*arguments, *training, *(["--retrain"] if self.retrain else []), "--device", self.settings.device]

    @property
    def has_begun(self) -> bool:
        return (self.output / RECORD_FILE).exists()

    def start(self, engine: Engine) -> AsyncJob:
        """The checks need no engine; without one they write no report."""
        if self.depth == CHECKS_ONLY and not engine.is_set_up:
            return ThreadJob(self._check)
        return engine.start(*self.arguments)

    def start_estimate(self, engine: Engine) -> ProcessJob:
        """Its one result says what the screening would cost."""
        return engine.start(*self.arguments, "--dry-run")

    def _check(self, progress: Progress) -> None:
        if RunFolder(self.output).is_running:
            raise AbdomenCTError(f"Another run is at work in {self.output}; wait for it or choose another folder.")
        screening = Screening(self.output, open_project(self.project))
        screening.run_checks(progress)
        for name, problem in screening.problems.items():
            progress.warn(f"{name} is not screened. {problem}")
