"""The long operations on a whole project."""

from collections.abc import Sequence
from pathlib import Path

from abdomenct.core.errors import UsageError
from abdomenct.core.files.records import PROJECT_FILE
from abdomenct.inference.requests import DraftProjectRequest, DraftSettings
from abdomenct.project.adding import add_cases, init_project
from abdomenct.project.exporting import export_project
from abdomenct.project.requests import InitProjectRequest
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.job import ProcessJob
from AbdomenCT1KLib.logic.path_fields import from_form, needed_path, project_path
from AbdomenCT1KLib.logic.work import ThreadJob


def draft_arguments(folder: Path, settings: DraftSettings, cases: Sequence[str] = ()) -> list[str]:
    return DraftProjectRequest(folder, cases or None, **vars(settings)).absolute().arguments


def start_drafting(folder: Path, settings: DraftSettings, engine: Engine, cases: Sequence[str] = ()) -> ProcessJob:
    """Drafts the unlabelled cases, or those among ``cases``."""
    return engine.start(*draft_arguments(folder, settings, cases))


def existing_project(typed: str) -> Path:
    folder = project_path(typed)
    if not (folder / PROJECT_FILE).is_file():
        raise UsageError(f"{folder} is not a project; choose another folder, or make one under 'New project'.")
    return folder


def start_adding(typed: InitProjectRequest, person: str = "", replace: bool = False) -> ThreadJob:
    """Makes the project if it is not one yet."""
    folder = project_path(str(typed.folder))
    needed_path(str(typed.images), "folder of scans")
    request = from_form(typed)
    source = request.source(replace, person.strip())
    if (folder / PROJECT_FILE).exists():
        return ThreadJob(lambda progress: add_cases(folder, source, progress))
    return ThreadJob(lambda progress: init_project(folder, source, request.scheme, progress))


def start_export(folder: Path, output: str, layout: str, approved_only: bool) -> ThreadJob:
    states = ["approved"] if approved_only else ["submitted", "approved"]
    path = needed_path(output, "place for the export")
    return ThreadJob(lambda progress: export_project(folder, path, layout, states, progress))
