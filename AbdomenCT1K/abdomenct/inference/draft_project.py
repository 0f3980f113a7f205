"""Drafting a project's unlabelled cases and missing organs, and redrafting what nobody has touched."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from abdomenct.core.errors import describe
from abdomenct.core.files.atomic import check_still_there
from abdomenct.core.files.records import PROJECT_FILE
from abdomenct.core.plausibility.turns import HEADER
from abdomenct.core.progress import MUTED, NO_LISTENER, Progress, Results, keeps_warnings
from abdomenct.inference.case_result import CaseResult, report_case
from abdomenct.inference.draft_missing import MissingOrgans, cases_with_missing_organs, is_about_whole_run
from abdomenct.inference.draft_steps import draft_in_steps, drafting_folder, split_execution
from abdomenct.inference.loading import open_predictor
from abdomenct.inference.options import DraftOptions
from abdomenct.inference.predictor import Predictor
from abdomenct.inference.prefetch import Steps, run_overlapped
from abdomenct.models.catalogue import DEFAULT_MODEL
from abdomenct.models.in_project import model_in_project
from abdomenct.models.loading import load_model
from abdomenct.models.model import Model
from abdomenct.project.current_model import current_model_source
from abdomenct.project.history import OvertakenError
from abdomenct.project.project import Case, current_person, included_cases, open_project
from abdomenct.project.revisions import Origin, Revision, State
from abdomenct.project.uncertainties import keep_uncertainty
from abdomenct.project.untouched import only_drafts, replace_draft, why_kept


@keeps_warnings
def draft_project(
    folder: Path | str,
    model: Path | str | None = None,
    locator: Path | str | None = None,
    device: str = "auto",
    cases: Sequence[str] | None = None,
    progress: Progress = NO_LISTENER,
    *,
    jobs: int | None = None,
    slurm: Mapping[str, str] | None = None,
    orientation: str | None = None,
    postprocessing: bool = True,
    redraft: bool = False,
    missing_organs: bool = False,
) -> Results[CaseResult]:
    """Drafts every unlabelled case, or those among ``cases``, by default with the project's current model.

    A draft lands on no other revision, except with ``redraft`` on another model's draft that nobody has touched.
    With ``missing_organs``, labelled cases gain the organs that they have not annotated, and keep all others.
    """
    project, options = open_project(folder), DraftOptions(orientation, postprocessing)
    named = included_cases(project.named_cases(cases), progress)
    model = model_in_project(project, model) if model else current_model_source(project) or DEFAULT_MODEL
    wanted = [case for case in named if case.damage() or not case.history.numbers()]  # A damaged one fails below.
    if redraft or missing_organs:
        whole = [case for case in named if not case.damage()]
        loaded = load_model(model, progress.part(0, 0)).in_scheme(project.scheme)
        if missing_organs:
            wanted += cases_with_missing_organs(whole, loaded, redraft, progress)
        else:
            wanted += _redraftable(whole, loaded, progress)
    modes: dict[str, Any] = {"redraft": redraft, "missing_organs": missing_organs}
    if not wanted:
        return Results()
    execution = split_execution(len(wanted), device, jobs, slurm, progress)
    # A split run downloads here too, and only once: a cluster's nodes often cannot reach the internet.
    predictor = open_predictor(
        model, locator, "cpu" if execution else device, project.scheme, progress.part(0, 0.05), options=options
    )
    if execution:
        alone = partial(draft_project, project.folder, model, locator, jobs=1, **(modes | asdict(options)))
        draft = partial(_draft_part, alone)
        folders, names = {case.name: case.folder for case in named}, [case.name for case in wanted]
        chosen = [mode for mode, is_chosen in modes.items() if is_chosen]
        run_folder = drafting_folder(project.folder, (list(folders), *chosen) if chosen else list(folders), predictor)
        return draft_in_steps(draft, names, folders, predictor, run_folder, execution, progress.part(0.05, 1))
    if not missing_organs:
        predictor.model.warn_of_unknown_organs(progress)
    predictor.load(progress.part(0.05, 0.05))

    def steps(index: int, case: Case, progress: Progress) -> Steps[CaseResult]:
        prefix = f"{case.name} ({index + 1} of {len(wanted)}): "
        part = progress.part(index / len(wanted), (index + 1) / len(wanted), prefix, case.name)
        try:
            return (yield from _draft_case(case, predictor, part, **modes))
        except OvertakenError as error:
            if missing_organs and str(error):
                part.warn(str(error))
            return CaseResult(case.name, case.folder, "skipped")
        except Exception as error:
            check_still_there(project.folder / PROJECT_FILE)  # Then every other case would fail too.
            return CaseResult(case.name, case.folder, "failed", error=describe(error))

    results = run_overlapped(
        [partial(steps, index, case) for index, case in enumerate(wanted)],
        lambda result: report_case(result, predictor.model.scheme, progress),
        progress.part(0.05, 1),
    )
    return Results(results)


def _draft_part(
    draft: Callable[..., object], cases: Sequence[str], _done: set[str], progress: Progress, **arguments: object
) -> None:
    own = replace(progress, listener=lambda event: None if is_about_whole_run(event) else progress.listener(event))
    draft(cases=cases, progress=own, **arguments)


def _redraftable(cases: list[Case], model: Model, progress: Progress) -> list[Case]:
    found = []
    for case in cases:
        if (drafts := only_drafts(case)) and not drafts[-1].is_by_model(model.name, model.fingerprint):
            if reason := why_kept(case):
                progress.warn(f"{case.name} keeps its draft, since {reason}.")
            else:
                found.append(case)
    return found


def _draft_case(
    case: Case, predictor: Predictor, progress: Progress, redraft: bool, missing_organs: bool
) -> Steps[CaseResult]:
    latest = case.history.latest()  # Hours may have passed since the list was made. It refuses a damaged case.
    missing = MissingOrgans.of(case, predictor.model, redraft) if missing_organs else None
    if missing and (reason := missing.obstacle):
        raise OvertakenError(f"{case.name} keeps its labels, since {reason}.")
    if latest and not (missing if missing_organs else redraft and _redraftable([case], predictor.model, MUTED)):
        raise OvertakenError
    if not included_cases([case], progress):
        raise OvertakenError
    scan = case.read_scan()
    yield scan.voxels_kji.nbytes
    prediction = predictor.run_network(scan, progress, orientation=HEADER if case.has_confirmed_header else None)
    yield 0
    labels, removed = prediction.labels(progress), prediction.removed
    uncertainty = prediction.uncertainty()
    del scan, prediction  # Writing copies the labels.
    volumes_ml = predictor.model.scheme.volumes_ml(labels)
    # That a model found no spleen does not show that there is none; a person says so on submitting.
    found = [name for name, volume_ml in volumes_ml.items() if volume_ml]
    result = CaseResult(case.name, case.folder, "segmented", volumes_ml, "", removed, predictor.uses_bfloat16)
    if missing:
        return missing.store(labels, uncertainty, result, progress)
    model = predictor.model
    draft = Revision(
        current_person(), State.DRAFTED, Origin.MODEL, found, 0, model.name, model.fingerprint, comment=result.notes
    )
    stored = (
        replace_draft(case, draft, labels, latest.number) if latest else case.history.save_if_current(draft, labels)
    )
    keep_uncertainty(case, stored, uncertainty)
    return replace(result, output=case.history.labels_path(stored.number))
