"""The long operations on a whole project."""

from collections.abc import Sequence
from pathlib import Path

from abdomenct.core.errors import UsageError
from abdomenct.core.project.adding import Source, add_cases, init_project
from abdomenct.core.project.checking import check_project
from abdomenct.core.project.exporting import LAYOUTS, export_project
from abdomenct.core.project.project import PROJECT_FILE
from AbdomenCT1KLib.logic.engine import DraftSettings, Engine
from AbdomenCT1KLib.logic.job import Job
from AbdomenCT1KLib.logic.work import Task

EXPORT_LAYOUTS = list(LAYOUTS)


def draft_arguments(folder: Path, settings: DraftSettings, cases: Sequence[str] = ()) -> list[str]:
    return ["project", "draft", str(folder.absolute()), *settings.arguments, *(f"--case={name}" for name in cases)]


def start_drafting(folder: Path, settings: DraftSettings, engine: Engine, cases: Sequence[str] = ()) -> Job:
    """Drafts the unlabelled cases, or those among ``cases``."""
    command = engine.command(*draft_arguments(folder, settings, cases))
    return Job().start([command])


def start_adding(folder: str, scheme: str, **source: str) -> Task:
    """Makes the project if it is not one yet. ``source`` has the fields of ``Source``; empty ones are left out."""
    if not (folder and source.get("images")):
        raise UsageError("A project needs a folder of its own and a folder of scans; choose both.")
    data_set = Source(**{name: value for name, value in source.items() if value})
    if Path(folder, PROJECT_FILE).exists():
        return Task(lambda progress: add_cases(folder, data_set, progress))
    return Task(lambda progress: init_project(folder, data_set, scheme, progress))


def start_check(folder: Path) -> Task:
    return Task(lambda progress: check_project(folder, progress))


def start_export(folder: Path, output: str, layout: str, approved_only: bool) -> Task:
    states = ["approved"] if approved_only else ["submitted", "approved"]
    return Task(lambda progress: export_project(folder, output, layout, states, progress))
