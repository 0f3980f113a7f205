"""The long operations on a whole project."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from abdomenct.core.errors import UsageError
from abdomenct.core.files.records import PROJECT_FILE
from abdomenct.project.adding import Source, add_cases, init_project
from abdomenct.project.checking import check_project
from abdomenct.project.exporting import LAYOUTS, export_project
from abdomenct.project.repairing import repair_project
from abdomenct.project.revisions import State
from AbdomenCT1KLib.logic.engine import DraftSettings, Engine
from AbdomenCT1KLib.logic.job import ProcessJob
from AbdomenCT1KLib.logic.path_fields import file_or_words, needed_path, optional_path
from AbdomenCT1KLib.logic.work import ThreadJob

EXPORT_LAYOUTS = list(LAYOUTS)


def draft_arguments(folder: Path, settings: DraftSettings, cases: Sequence[str] = ()) -> list[str]:
    return ["project", "draft", str(folder.absolute()), *settings.arguments, *(f"--case={name}" for name in cases)]


def start_drafting(folder: Path, settings: DraftSettings, engine: Engine, cases: Sequence[str] = ()) -> ProcessJob:
    """Drafts the unlabelled cases, or those among ``cases``."""
    return engine.start(*draft_arguments(folder, settings, cases))


def existing_project(typed: str) -> Path:
    folder = needed_path(typed, "project folder")
    if not (folder / PROJECT_FILE).is_file():
        raise UsageError(f"{folder} is not a project; choose another folder, or make one under 'New project or cases'.")
    return folder


@dataclass(frozen=True)
class AddingRequest:
    """The fields are those of ``abdomenct project init``, as typed. What is empty is left to it."""

    project: str
    images: str
    labels: str = ""
    cases: str = ""
    label_values: str = ""
    organs: str = ""
    scheme: str = ""
    are_drafts: bool = False
    person: str = ""
    replace: bool = False

    def start(self) -> ThreadJob:
        """Makes the project if it is not one yet."""
        folder = needed_path(self.project, "project folder")
        source = Source(
            needed_path(self.images, "folder of scans"),
            labels=optional_path(self.labels),
            cases=optional_path(self.cases),
            label_values=file_or_words(self.label_values),
            organs=self.organs.strip() or None,
            state=State.DRAFTED if self.are_drafts else State.SUBMITTED,
            person=self.person.strip(),
            replace=self.replace,
        )
        if (folder / PROJECT_FILE).exists():
            return ThreadJob(lambda progress: add_cases(folder, source, progress))
        return ThreadJob(lambda progress: init_project(folder, source, file_or_words(self.scheme), progress))


def start_check(folder: Path) -> ThreadJob:
    return ThreadJob(lambda progress: check_project(folder, progress))


def start_repair(folder: Path, person: str) -> ThreadJob:
    return ThreadJob(lambda progress: repair_project(folder, None, progress, person))


def start_export(folder: Path, output: str, layout: str, approved_only: bool) -> ThreadJob:
    states = ["approved"] if approved_only else ["submitted", "approved"]
    path = needed_path(output, "place for the export")
    return ThreadJob(lambda progress: export_project(folder, path, layout, states, progress))
