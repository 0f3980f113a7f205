"""Changing a project's current model: by hand, by accepting the proposed one, or by going back."""

from dataclasses import dataclass, field

from abdomenct.core.errors import AbdomenCTError, UsageError, describe
from abdomenct.core.progress import MUTED, Progress, WithWarnings, keeps_warnings
from abdomenct.core.request import called_with
from abdomenct.improving.kept_models import keep_model
from abdomenct.improving.requests import NO_MODEL, AcceptModelRequest, RevertModelRequest, SetModelRequest
from abdomenct.improving.status import Stage, read_status
from abdomenct.inference.draft_project import draft_project
from abdomenct.models.in_project import is_drafted_by, model_in_project
from abdomenct.models.loading import load_model
from abdomenct.project.current_model import Choice, ProjectModel, add_choice, earlier_choice, latest_choice, read_choice
from abdomenct.project.history import OvertakenError
from abdomenct.project.project import Case, Project, current_person, included_cases, open_project, whole_cases
from abdomenct.project.revisions import Revision
from abdomenct.project.untouched import only_drafts, replace_draft


@dataclass(frozen=True)
class Switched(WithWarnings):
    """The model that is now current, the cases that got another draft, and those where that failed."""

    model: ProjectModel
    cases: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


@called_with(SetModelRequest)
def set_project_model(request: SetModelRequest) -> ProjectModel | None:
    """No draft changes. ``"none"`` leaves the project without a current model."""
    project, model = open_project(request.folder), None
    latest = latest_choice(project)
    if request.model != NO_MODEL:
        model = keep_model(project, load_model(model_in_project(project, request.model), request.progress))
    _choose(project, model, latest, request.person or current_person())
    return model


@keeps_warnings
@called_with(AcceptModelRequest)
def accept_model(request: AcceptModelRequest) -> Switched:
    """Called again, it redrafts what was left, such as a case that was open."""
    project, person = open_project(request.folder), current_person()
    latest, status = latest_choice(project), read_status(project)
    if not (status.stage in (Stage.PROPOSED, Stage.ACCEPTED) and status.attempt and status.attempt.result):
        reason = status.summary or "Run 'abdomenct project improve' first."
        raise UsageError(f"No model is proposed for {project.folder}. {reason}")
    if status.stage == Stage.PROPOSED:
        latest = _choose(project, status.attempt.start, latest, person)  # What going back will give.
        _choose(project, status.attempt.result, latest, person)
    switched = Switched(status.attempt.result)
    _redraft(project, list(_drafted_cases(project, request.progress)), switched, request, request.progress)
    return switched


@keeps_warnings
@called_with(RevertModelRequest)
def revert_model(request: RevertModelRequest) -> Switched:
    """An untouched case that only the withdrawn model has drafted is drafted by the earlier one."""
    project, person, progress = open_project(request.folder), current_person(), request.progress
    latest = latest_choice(project)
    earlier, current = earlier_choice(project, latest), latest.model if latest else None
    if request.current and request.current != (current.name if current else NO_MODEL):
        raise UsageError(f"{request.current} is no longer the current model of {project.folder}; look at it again.")
    if not (latest and earlier and earlier.model):
        raise UsageError(f"{project.folder} has no earlier model; choose one with 'abdomenct project set-model'.")
    switched, first_drafted, withdrawn = Switched(earlier.model), [], _withdrawn_models(project, latest)
    for case, drafts in _drafted_cases(project, progress).items():
        good = [draft for draft in drafts if not _is_by_any(draft, withdrawn, project)]
        if not good:
            first_drafted.append(case)
        elif good[-1] is not drafts[-1]:
            progress.update(f"Restoring the draft of {case.name}")
            _restore(case, good[-1], drafts[-1].number, switched, progress)
    try:
        _redraft(project, first_drafted, switched, request, progress)
    except AbdomenCTError as error:  # Going back must work even if the earlier model cannot be downloaded here.
        progress.error(describe(error))
        switched.failed.extend(case.name for case in first_drafted)
    # Last, or repeating a command that was stopped would go back twice.
    add_choice(project, Choice(earlier.model, earlier.earlier, author=person), latest)
    return switched


def _choose(project: Project, model: ProjectModel | None, latest: Choice | None, person: str) -> Choice | None:
    if model == (latest.model if latest else None):
        return latest
    return add_choice(project, Choice(model, latest.number if latest else 0, author=person), latest)


def _drafted_cases(project: Project, progress: Progress) -> dict[Case, list[Revision]]:
    cases = whole_cases(included_cases(project.cases(), MUTED), progress)
    return {case: drafts for case in cases if (drafts := only_drafts(case))}


def _withdrawn_models(project: Project, latest: Choice) -> set[ProjectModel]:
    """The current one, and those that earlier steps back have left behind."""
    choices = {number: read_choice(project, number) for number in range(1, latest.number + 1)}
    standing, number = set(), latest.earlier
    while choice := choices.pop(number, None):
        standing.add(choice.model)
        number = choice.earlier
    return set(filter(None, [latest.model, *(each.model for each in choices.values() if each.model not in standing)]))


def _is_by_any(draft: Revision, models: set[ProjectModel], project: Project) -> bool:
    return any(is_drafted_by(draft, model.name, model.fingerprint, project) for model in models)


def _restore(case: Case, draft: Revision, latest_seen: int, switched: Switched, progress: Progress) -> None:
    try:
        replace_draft(case, draft.restoring(current_person(), 0), case.history.labels(draft.number), latest_seen)
    except OvertakenError as error:
        progress.warn(str(error))
    except AbdomenCTError as error:
        progress.error(f"{case.name}: {describe(error)}", case=case.name)
        switched.failed.append(case.name)
    else:
        switched.cases.append(case.name)


def _redraft(
    project: Project,
    cases: list[Case],
    switched: Switched,
    request: AcceptModelRequest | RevertModelRequest,
    progress: Progress,
) -> None:
    if not cases:
        return
    model, names = switched.model.name_or_folder(project), [case.name for case in cases]
    results = draft_project(
        project.folder,
        model,
        None,
        request.device,
        names,
        progress,
        jobs=request.jobs,
        slurm=request.slurm,
        redraft=True,
    )
    switched.cases.extend(result.case for result in results if result.status == "segmented")
    switched.failed.extend(result.case for result in results if result.status == "failed")
