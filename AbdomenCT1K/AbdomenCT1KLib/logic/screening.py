"""Starting a screening of the open project."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.records import read_json
from abdomenct.core.progress import Progress
from abdomenct.inference.requests import DraftSettings
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.project.project import open_project
from abdomenct.screening.folder import CHECKS_ONLY, FIVE_FOLD, ONE_MODEL, RECORD_FILE, Screening
from abdomenct.screening.requests import ScreenRequest
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.work import AsyncJob, ThreadJob

DEPTHS = (CHECKS_ONLY, ONE_MODEL, FIVE_FOLD)
FROM_DRAFTING_MODEL = "drafting model"  # The panel offers it among the presets.


def depth_in(folder: Path) -> str | None:
    """Of the screening that a folder holds."""
    with suppress(AbdomenCTError, OSError):
        return next((depth for depth in DEPTHS if depth == read_json(folder / RECORD_FILE).get("depth")), None)
    return None


def at_depth(request: ScreenRequest, depth: str, settings: DraftSettings) -> ScreenRequest:
    """Keeps those of the panel's choices that apply at this depth."""
    untrained = ScreenRequest(request.project, request.output)
    if depth == CHECKS_ONLY:
        return replace(untrained, checks_only=True)
    if depth == ONE_MODEL:
        return replace(untrained, model=settings.model, locator=settings.locator, device=settings.device).absolute()
    if request.preset == FROM_DRAFTING_MODEL:
        return replace(request, preset=None, start=settings.model, device=settings.device).absolute()
    return replace(request, device=settings.device)


def start_screening(request: ScreenRequest, engine: Engine) -> AsyncJob:
    """The checks need no engine; without one they write no report."""
    only_checks = ScreenRequest(request.project, request.output, checks_only=True, device=request.device)
    if request == only_checks and not engine.is_set_up:
        return ThreadJob(lambda progress: _run_checks(Path(request.project), Path(request.output), progress))
    return engine.start(*request.absolute().arguments)


def _run_checks(project: Path, output: Path, progress: Progress) -> None:
    if RunFolder(output).is_running:
        raise AbdomenCTError(f"Another run is at work in {output}; wait for it or choose another folder.")
    screening = Screening(output, open_project(project))
    screening.run_checks(progress)
    for name, problem in screening.problems.items():
        progress.warn(f"{name} is not screened. {problem}")
