"""Planning the steps that predict each case: with an existing model, or by cross-validation."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.names import some_of
from abdomenct.core.patients.grouping import Patients
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.inference.loading import open_predictor
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import in_order
from abdomenct.project.patients import cases_with_scans, project_patients
from abdomenct.project.pinned import PinnedCase
from abdomenct.project.training_cases import labelled_cases
from abdomenct.screening.cross_validation import Folds
from abdomenct.screening.findings import SAME_PATIENT, TRAINED_ON
from abdomenct.screening.folder import FIVE_FOLD, ONE_MODEL, RECORD_FILE, Screening, ScreeningRecord, StoredPrediction
from abdomenct.training.predict_step import ExistingModel, Predict
from abdomenct.training.presets import choose_preset

_CASES_A_STEP = 50


@dataclass(frozen=True)
class PredictionPlan:
    record: ScreeningRecord  # Its predictions are those that need no step.
    steps: dict[str, Predict]  # By case.
    seen: dict[str, str]  # By case: how the model has seen it in training.
    patients: Patients | None  # Where the plan depends on them.

    @property
    def goals(self) -> list[Predict]:
        return sorted(set(self.steps.values()), key=lambda step: (step.name, step.folder))

    def record_so_far(self, run: RunFolder) -> ScreeningRecord:
        """With every prediction that exists, also those of a step that failed on another case."""
        predictions = dict(self.record.predictions)
        for step in self.goals:
            for case in (case for case in step.cases if self.steps[case.name] is step):
                paths = step.labels_path(run, case.name), step.log_odds_path(run, case.name)
                if all(path.exists() for path in paths):
                    labels, log_odds = (path.relative_to(run.path).as_posix() for path in paths)
                    predictions[case.name] = StoredPrediction(labels, log_odds, case.scan_digest)
        marked = {name: replace(stored, seen=self.seen.get(name, "")) for name, stored in predictions.items()}
        return replace(self.record, predictions=marked)


def plan_one_model(
    screening: Screening, model: Path | str, locator: Path | str | None, progress: Progress
) -> PredictionPlan:
    project, earlier, cases = screening.project, screening.record, screening.project.cases()
    predictor = open_predictor(model, locator, "cpu", project.scheme, progress)
    chosen = predictor.model
    existing = ExistingModel.of(chosen, str(model), str(locator) if locator else None, predictor.fingerprints)
    kept: dict[str, StoredPrediction] = {}
    waiting: list[PinnedCase] = []
    for case in screening.pinned_cases:
        if earlier.fingerprints == predictor.fingerprints and (prediction := screening.prediction_of(case)):
            kept[case.name] = prediction
        else:
            waiting.append(case)
    steps: dict[str, Predict] = {}
    for start in range(0, len(waiting), _CASES_A_STEP):
        batch = tuple(waiting[start : start + _CASES_A_STEP])
        step = Predict(f"Predict from {batch[0].name} on", project.scheme, existing, batch, with_log_odds=True)
        steps |= {case.name: step for case in batch}
    if not chosen.record.training_scans:
        progress.warn(f"{chosen.name} does not record its training scans, so none can be marked as such.")
    trained_on = cases_with_scans(cases, set(chosen.record.training_scans))
    patients = project_patients(cases) if trained_on else None
    groups = [names for names in patients.groups if trained_on.intersection(names)] if patients else []
    seen = {name: TRAINED_ON if name in trained_on else SAME_PATIENT for names in groups for name in names}
    organs, fingerprints = [organ.name for organ in chosen.organs], predictor.fingerprints
    record = ScreeningRecord(project.identifier, ONE_MODEL, chosen.name, fingerprints, organs, kept, earlier.folds)
    return PredictionPlan(record, steps, seen, patients)


def plan_cross_validation(
    screening: Screening,
    preset: str | None,
    epochs: int | None,
    retrain: bool,
    device: str,
    progress: Progress = NO_LISTENER,
) -> PredictionPlan:
    project, run, all_cases = screening.project, RunFolder(screening.folder), screening.project.cases()
    cases = screening.pinned_cases
    grouping = project_patients(all_cases)
    patients, patient_ids = grouping.groups, {case.name: grouping.stored(case.name) for case in all_cases}
    try:
        folds = Folds.from_json(screening.record.folds, project.folder) if screening.record.folds else None
    except (KeyError, TypeError, ValueError) as error:
        path = screening.folder / RECORD_FILE
        raise AbdomenCTError(f"{path} is damaged: its folds cannot be read; restore it from a good copy.") from error
    has_same_preset = folds and preset in (None, folds.preset.name) and epochs in (None, folds.preset.epochs)
    if folds and not (has_same_preset or retrain):
        raise UsageError(
            f"{screening.folder} holds a screening begun with --preset {folds.preset.name} --epochs "
            f"{folds.preset.epochs}; use those, or give --retrain."
        )
    if folds and retrain and has_same_preset and folds.is_retraining:  # The same command must resume, not begin anew.
        with suppress(UsageError):
            folds.predicting(cases, patients, patient_ids, project.identifier)
            retrain = all(step.folder_in(run).is_finished for step in folds.trainings(project.scheme))
    if folds is None or retrain or _cannot_begin(folds, screening):
        recipe = folds.preset if folds and has_same_preset else choose_preset(preset, epochs, device)
        is_retraining = retrain or bool(folds and folds.is_retraining)
        finished = labelled_cases([project.case(case.name) for case in cases])
        whole = {(labelled.case.name, labelled.revision.number) for labelled in finished if labelled.is_whole}
        examples = [case for case in cases if (case.name, case.revision) in whole]
        folds = replace(Folds.assign(examples, patients, recipe), is_retraining=is_retraining)
    if excluded := [case.name for held in folds.held_out for case in held if case.name in screening.excluded]:
        progress.warn(f"The folds began training on {some_of(excluded)} before the exclusion; --retrain leaves it out.")
    folds = folds.predicting(cases, patients, patient_ids, project.identifier)
    organs = [organ.name for organ in project.scheme.organs]
    steps = folds.predictions(project.scheme)
    record = ScreeningRecord(project.identifier, FIVE_FOLD, predicted_organs=organs, folds=folds.to_json())
    return PredictionPlan(record, steps, {}, grouping)


def _cannot_begin(folds: Folds, screening: Screening) -> bool:
    """Whether a training case has become unreadable or excluded before any step ended. New folds then lose nothing."""
    steps, run = in_order(folds.predictions(screening.project.scheme).values()), RunFolder(screening.folder)
    lost = {*screening.problems, *screening.excluded}
    is_lost = any(case.name in lost for held in folds.held_out for case in held)
    return is_lost and not any(step.folder_in(run).is_finished for step in steps)
