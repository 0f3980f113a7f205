"""Which steps predict which cases, at each depth."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.patients.grouping import Patients
from abdomenct.core.progress import Progress
from abdomenct.inference.segment import open_predictor
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import in_order
from abdomenct.project.patients import project_patients
from abdomenct.project.pinned import PinnedCase
from abdomenct.project.project import Case
from abdomenct.project.training_cases import labelled_cases
from abdomenct.screening.cross_validation import Folds
from abdomenct.screening.findings import SAME_PATIENT, TRAINED_ON
from abdomenct.screening.folder import FIVE_FOLD, ONE_MODEL, Prediction, Record, Screening
from abdomenct.training.predict_step import ExistingModel, Predict
from abdomenct.training.presets import choose_preset

_CASES_A_STEP = 50


@dataclass(frozen=True)
class Plan:
    record: Record  # Its predictions are those that need no step.
    steps: dict[str, Predict] = field(default_factory=dict)  # By case.
    seen: dict[str, str] = field(default_factory=dict)
    patients: Patients | None = None  # Where the plan rests on them.

    @property
    def goals(self) -> list[Predict]:
        return sorted(set(self.steps.values()), key=lambda step: (step.name, step.folder))

    def record_so_far(self, run: RunFolder) -> Record:
        """Also with the cases of a step that another case failed."""
        predictions = dict(self.record.predictions)
        for step in self.goals:
            for case in (case for case in step.cases if self.steps[case.name] is step):
                paths = step.labels_path(run, case.name), step.log_odds_path(run, case.name)
                if all(path.exists() for path in paths):
                    labels, log_odds = (path.relative_to(run.path).as_posix() for path in paths)
                    predictions[case.name] = Prediction(labels, log_odds, case.scan_digest)
        marked = {name: replace(it, seen=self.seen.get(name, "")) for name, it in predictions.items()}
        return replace(self.record, predictions=marked)


def plan_one_model(screening: Screening, model: Path | str, locator: Path | str | None, progress: Progress) -> Plan:
    project, earlier, cases = screening.project, screening.record, screening.project.cases()
    predictor = open_predictor(model, locator, "cpu", project.scheme, progress)
    chosen = predictor.model
    existing = ExistingModel.of(chosen, str(model), str(locator) if locator else None, predictor.fingerprints)
    kept: dict[str, Prediction] = {}
    waiting: list[PinnedCase] = []
    for case in screening.pinned_cases:
        if earlier.fingerprints == predictor.fingerprints and (prediction := screening.prediction_of(case)):
            kept[case.name] = prediction
        else:
            waiting.append(case.without_labels())
    batches = [tuple(waiting[start : start + _CASES_A_STEP]) for start in range(0, len(waiting), _CASES_A_STEP)]
    steps = [
        Predict(f"Predict from {it[0].name} on", project.scheme, existing, it, with_log_odds=True) for it in batches
    ]
    if not chosen.record.training_scans:
        progress.warn(f"{chosen.name} does not record its training scans, so none can be marked as such.")
    organs = [organ.name for organ in chosen.organs]
    trained_on = _trained_on(cases, set(chosen.record.training_scans))
    patients = project_patients(cases) if trained_on else None
    groups = [names for names in patients.groups if trained_on.intersection(names)] if patients else []
    return Plan(
        Record(project.identifier, ONE_MODEL, chosen.name, predictor.fingerprints, organs, kept, earlier.folds),
        {case.name: step for step in steps for case in step.cases},
        {name: TRAINED_ON if name in trained_on else SAME_PATIENT for names in groups for name in names},
        patients,
    )


def plan_folds(screening: Screening, preset: str | None, epochs: int | None, retrain: bool, device: str) -> Plan:
    project, run, everyone = screening.project, RunFolder(screening.folder), screening.project.cases()
    cases = screening.pinned_cases
    grouping = project_patients(everyone)
    patients, patient_ids = grouping.groups, {case.name: grouping.stored(case.name) for case in everyone}
    folds = Folds.from_json(screening.record.folds, project.folder) if screening.record.folds else None
    has_same_preset = folds and preset in (None, folds.preset.name) and epochs in (None, folds.preset.epochs)
    if folds and not (has_same_preset or retrain):
        raise UsageError(
            f"{screening.folder} holds a screening begun with --preset {folds.preset.name} --epochs "
            f"{folds.preset.epochs}; use those, or give --retrain."
        )
    if folds and retrain and has_same_preset and folds.is_retraining:  # The same command must resume, not begin anew.
        with suppress(UsageError):
            folds.covering(cases, patients, patient_ids, project.identifier)
            retrain = all(it.place(run).is_finished for it in folds.trainings(project.scheme))
    if folds is None or retrain or _cannot_begin(folds, screening):
        recipe = folds.preset if folds and has_same_preset else choose_preset(preset, epochs, device)
        is_retraining = retrain or bool(folds and folds.is_retraining)
        screened = set(screening.case_names)
        finished = labelled_cases([case for case in everyone if case.name in screened])
        whole = {(it.case.name, it.revision.number) for it in finished if it.is_whole}
        examples = [case for case in cases if (case.name, case.revision) in whole]
        folds = replace(Folds.deal(examples, patients, recipe), is_retraining=is_retraining)
    folds = folds.covering(cases, patients, patient_ids, project.identifier)
    organs = [organ.name for organ in project.scheme.organs]
    steps = folds.predictions(project.scheme)
    record = Record(project.identifier, FIVE_FOLD, predicted_organs=organs, folds=folds.to_json())
    return Plan(record, steps, patients=grouping)


def _cannot_begin(folds: Folds, screening: Screening) -> bool:
    """Whether a training case has become unreadable before any step ended. Dealing anew then loses nothing."""
    steps, run = in_order(folds.predictions(screening.project.scheme).values()), RunFolder(screening.folder)
    is_lost = any(case.name in screening.problems for held in folds.held_out for case in held)
    return is_lost and not any(step.place(run).is_finished for step in steps)


def _trained_on(cases: list[Case], training_scans: set[str]) -> set[str]:
    trained_on = set()
    for case in cases if training_scans else ():
        with suppress(AbdomenCTError, OSError):  # The checks report an unreadable scan.
            trained_on |= {case.name} if case.scan_fingerprint() in training_scans else set()
    return trained_on
