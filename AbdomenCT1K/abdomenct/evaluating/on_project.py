"""Scoring models, or folders of labels, against a project's finished labels."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from abdomenct.core.annotated import is_annotated_column
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.evaluation.plan import Method, Plan, plan_evaluation
from abdomenct.core.evaluation.statistics import ENOUGH_PATIENTS
from abdomenct.core.files.atomic import atomic_file
from abdomenct.core.files.names import some_of
from abdomenct.core.patients.grouping import Patients
from abdomenct.core.progress import Progress
from abdomenct.core.splits import split_name
from abdomenct.inference.loading import open_predictor
from abdomenct.jobs.run_folder import TRAINING_FOLDER, RunFolder, StepFolder
from abdomenct.jobs.runner import ExecutionConfig, holding, run_steps
from abdomenct.models.catalogue import CATALOGUE
from abdomenct.models.in_project import is_drafted_by, model_in_project
from abdomenct.models.model import Model
from abdomenct.models.nnunet.folder import v2_folders
from abdomenct.models.store import is_installed
from abdomenct.project.origins import OrganOrigin, Origin
from abdomenct.project.patients import patients_of
from abdomenct.project.pinned import pin
from abdomenct.project.project import Case, Project, included_cases, whole_cases
from abdomenct.project.training_cases import LabelledCase, split_of
from abdomenct.training.predict_step import ExistingModel, Predict
from abdomenct.training.validation_patients import (
    ALL_CASES,
    cases_of_training_patients,
    held_out_before,
    scorable_cases,
    split_choices,
)


@dataclass(frozen=True)
class ProjectEvaluation:
    plan: Plan  # Its models' files exist once ``predict`` is done.
    steps: list[Predict]
    run: RunFolder

    def predict(self, device: str, jobs: int | None, slurm: Mapping[str, str] | None, progress: Progress) -> None:
        execution = ExecutionConfig.choose(device, jobs, slurm, progress)
        if (execution.device, jobs, slurm) == ("cpu", None, None):  # A process for each model would only add its start.
            execution = ExecutionConfig.choose("cpu", 1)
        with holding(self.run):
            for step in self.steps:
                _take_earlier_labels(step, self.run)
            run_steps(self.steps, self.run, execution, progress)


def plan_on_project(
    project: Project,
    methods: Sequence[Method],
    output: Path,
    split: str | None,
    tolerance: float | str,
    organs: Sequence[str] | None,
    by: Sequence[str],
    progress: Progress,
) -> ProjectEvaluation:
    """Every mistake in the request shows here, before any network runs."""
    begun = {case.name for case in project.cases() if case.damage() or case.history.numbers()}
    patients, run = patients_of(project, begun, progress), RunFolder(output)
    chosen = included_cases(_cases_of(project, split, patients), progress)
    whole = whole_cases(chosen, progress)
    cases = {labelled.case.name: labelled for labelled in scorable_cases(whole, progress)}
    if not cases:
        where = f" in the split '{split}'" if split else ""
        raise UsageError(f"{project.folder} has no submitted or approved case{where} to score on; finish some.")
    caveats = _reference_caveats(list(cases.values()), patients)
    if unscored := [case.name for case in chosen if case.name not in cases]:
        caveats.append(f"These have no finished or no readable labels, and are not scored: {some_of(unscored)}.")
    source = f"the {split} split of {project.folder}" if split not in (None, ALL_CASES) else str(project.folder)
    planned = plan_against(project, cases, source, methods, run, patients, tolerance, organs, by, progress)
    return replace(planned, plan=replace(planned.plan, caveats=caveats + planned.plan.caveats))


def plan_against(
    project: Project,
    cases: dict[str, LabelledCase],
    described: str,
    methods: Sequence[Method],
    run: RunFolder,
    patients: Patients,
    tolerance: float | str,
    organs: Sequence[str] | None,
    by: Sequence[str],
    progress: Progress,
) -> ProjectEvaluation:
    """With these labels as the reference, which the report names as ``described``."""
    steps, models, named, caveats = [], {}, [], []
    for method in methods:
        if source := _model_source(method, project):
            predictor = open_predictor(source, None, "cpu", project.scheme, progress, for_drafts=False)
            existing = ExistingModel.of(predictor.model, source, None, predictor.fingerprints)
            pinned = tuple(pin(project.case(name)) for name in cases)
            steps.append(step := Predict(f"Predict with {predictor.model.name}", project.scheme, existing, pinned))
            is_ambiguous = sum(Path(str(other.predictions)).name == predictor.model.name for other in methods) > 1
            name = method.name or (source if is_ambiguous else predictor.model.name)
            models[name] = predictor.model
            method = Method({case: step.labels_path(run, case) for case in cases}, name)
        named.append(method)
    plan = plan_evaluation(
        {name: labelled.case.history.labels_path(labelled.revision.number) for name, labelled in cases.items()},
        named,
        tolerance,
        scheme=project.scheme,
        organs=organs,
        cases={name: _columns(labelled.case) for name, labelled in cases.items()},
        by=by,
        scans={name: labelled.case.scan_path for name, labelled in cases.items()},
        progress=progress,
    )
    for name, model in models.items():
        caveats += _model_caveats(name, model, cases, project, patients)
        if lacking := [organ for organ in plan.tolerances_mm if organ not in model.scheme.organs]:
            listed = ", ".join(organ.name for organ in lacking)
            if organs is not None or len(lacking) == len(plan.tolerances_mm):
                raise UsageError(f"{name} does not segment: {listed}; name the organs to score with --organs.")
            caveats.append(f"{name} does not segment these, so they are not scored: {listed}.")
            kept = {organ: mm for organ, mm in plan.tolerances_mm.items() if organ not in lacking}
            plan = replace(plan, tolerances_mm=kept)

    own = replace(plan.reference.values, is_own=True)
    predictions = {
        name: {case: str(path.absolute()) for case, path in files.paths.items()} for name, files in plan.methods.items()
    }
    plan = replace(
        plan,
        reference=replace(plan.reference, source=described, values=own),
        methods={
            name: replace(files, source=f"the model {name}", values=own) if name in models else files
            for name, files in plan.methods.items()
        },
        stated_organs={
            name: {organ for organ in project.scheme.organs if organ.name in labelled.revision.annotated_organs}
            for name, labelled in cases.items()
        },
        patients=patients.among(cases),
        caveats=caveats,
        provenance={
            "revisions": {name: labelled.revision.number for name, labelled in cases.items()},
            "models": {name: model.fingerprint for name, model in models.items()},
            "predictions": predictions,
            "project_scheme": project.schemes.identifier,
        },
    )
    return ProjectEvaluation(plan, steps, run)


def _cases_of(project: Project, split: str | None, patients: Patients) -> list[Case]:
    """A mean over training and test cases together must be asked for."""
    cases, choices = project.cases(), split_choices(project)
    if split == ALL_CASES or (split is None and choices == [ALL_CASES]):
        return cases
    if split is None:
        raise UsageError(f"{project.folder} has several splits; give --split one of {', '.join(choices)}.")
    chosen = [case for case in cases if split_of(case) == split_name(split)]
    if not chosen and split_name(split) == "holdout":
        names = {name for case in held_out_before(project) for name in patients.group_of.get(case, ())}
        chosen = [case for case in cases if case.name in names]
    if not chosen:
        raise UsageError(f"{project.folder} has no split '{split}'; choose from {', '.join(choices)}.")
    return chosen


def _model_source(method: Method, project: Project) -> str | None:
    """What ``load_model`` takes, or None for label files. nnU-Net leaves a plans.json among its predictions too."""
    if not isinstance(method.predictions, Path | str) or method.labels:
        return None
    text, path = str(method.predictions), Path(method.predictions)
    if text in CATALOGUE or is_installed(text):
        return text
    if not path.exists():
        return model_in_project(project, text)
    has_weights = any(any(folder.glob("fold_*")) for folder in v2_folders(path))
    return text if has_weights or (path / TRAINING_FOLDER).exists() else None


def _columns(case: Case) -> dict[str, str]:
    """The revision says what is annotated by now."""
    return {heading: cell for heading, cell in case.columns.items() if not is_annotated_column(heading)}


def _reference_caveats(cases: list[LabelledCase], patients: Patients) -> list[str]:
    caveats = []
    if (count := len({patients.group_of[labelled.case.name][0] for labelled in cases})) < ENOUGH_PATIENTS:
        caveats.append(f"There are too few patients to tell ({count}): an interval needs {ENOUGH_PATIENTS} or more.")
    for subject, drafts in _references(cases, lambda own: own.origin == Origin.MODEL).items():
        origins = (own for labelled in drafts for own in labelled.revision.origins.values())
        authors = ", ".join(sorted({own.model or "an unnamed model" for own in origins if own.origin == Origin.MODEL}))
        caveats.append(
            f"{subject} is a model's unedited draft in {_share(drafts, len(cases))}: there, a score is only the "
            f"agreement with {authors}."
        )
    return caveats


def _model_caveats(
    name: str, model: Model, cases: dict[str, LabelledCase], project: Project, patients: Patients
) -> list[str]:
    caveats, seen = [], cases_of_training_patients(project, model.record.training_scans, patients)
    if trained := [labelled for case, labelled in cases.items() if case in seen]:
        caveats.append(
            f"Data leakage: {name} was trained on the patients of {_share(trained, len(cases))}, so its scores are "
            "too high."
        )

    def is_corrected(own: OrganOrigin) -> bool:
        return own.origin != Origin.MODEL and is_drafted_by(own, model.name, model.fingerprint, project)

    for subject, corrected in _references(list(cases.values()), is_corrected).items():
        caveats.append(f"{subject} began as the draft of {name} in {_share(corrected, len(cases))}, and favours it.")
    return caveats


def _references(cases: list[LabelledCase], is_meant: Callable[[OrganOrigin], bool]) -> dict[str, list[LabelledCase]]:
    """The cases with organs of such an origin, by a sentence's subject that names the organs unless it is all."""
    found: dict[str, list[LabelledCase]] = {}
    for labelled in cases:
        annotated = labelled.revision.annotated_organs
        if names := [name for name in annotated if is_meant(labelled.revision.origin_of(name))]:
            subject = "The reference" if names == annotated else f"The reference for {', '.join(names)}"
            found.setdefault(subject, []).append(labelled)
    return found


def _share(cases: list[LabelledCase], total: int) -> str:
    return f"{len(cases)} of {total} cases ({some_of([labelled.case.name for labelled in cases])})"


def _take_earlier_labels(step: Predict, run: RunFolder) -> None:
    """One more finished case names another step, which need not predict the others again."""
    settings = {name: value for name, value in step.inputs.items() if name != "cases"}
    settings["model"] = list(settings["model"])
    for record in run.work.glob("predict-*/step.json"):
        with suppress(AbdomenCTError, FileNotFoundError, KeyError):
            inputs = StepFolder(record.parent).record["inputs"]
            done = inputs.pop("cases")
            for case in step.cases if inputs == settings else ():
                if case.identity in done and not (target := step.labels_path(run, case.name)).exists():
                    with atomic_file(target) as partial:
                        shutil.copyfile(record.parent / target.parent.name / target.name, partial)
