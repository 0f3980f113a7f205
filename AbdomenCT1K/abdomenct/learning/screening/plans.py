"""Which steps predict which cases, at each depth."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.presets import choose_preset
from abdomenct.core.progress import Progress
from abdomenct.core.project.patients import patient_groups
from abdomenct.core.project.pinned import PinnedCase, pin
from abdomenct.core.project.project import Project
from abdomenct.core.project.training_cases import labelled_cases
from abdomenct.core.runs import RunFolder
from abdomenct.core.screening.findings import SAME_PATIENT, TRAINED_ON
from abdomenct.core.screening.screening import FIVE_FOLD, ONE_MODEL, Prediction, Record, Screening
from abdomenct.learning.screening.folds import Folds
from abdomenct.learning.segmenting import open_predictor
from abdomenct.learning.steps.predicting import ExistingModel, Predict

_CASES_A_STEP = 50


@dataclass(frozen=True)
class Plan:
    record: Record  # Its predictions are those that need no step.
    steps: dict[str, Predict] = field(default_factory=dict)  # By case.
    seen: dict[str, str] = field(default_factory=dict)

    @property
    def goals(self) -> list[Predict]:
        return sorted(set(self.steps.values()), key=lambda step: (step.name, step.folder))

    def record_so_far(self, run: RunFolder) -> Record:
        predictions = dict(self.record.predictions)
        for step in (step for step in self.goals if step.place(run).is_finished):
            for case in (case for case in step.cases if self.steps[case.name] is step):
                paths = step.labels_path(run, case.name), step.log_odds_path(run, case.name)
                labels, log_odds = (path.relative_to(run.path).as_posix() for path in paths)
                predictions[case.name] = Prediction(labels, log_odds, case.scan_digest)
        marked = {name: replace(it, seen=self.seen.get(name, "")) for name, it in predictions.items()}
        return replace(self.record, predictions=marked)


def plan_one_model(screening: Screening, model: Path | str, locator: Path | str | None, progress: Progress) -> Plan:
    project, earlier = screening.project, screening.record
    predictor = open_predictor(model, locator, "cpu", project.scheme, progress)
    existing = ExistingModel(str(model), str(locator) if locator else None, tuple(predictor.fingerprints))
    kept: dict[str, Prediction] = {}
    waiting: list[PinnedCase] = []
    for case in _cases(screening):
        if earlier.fingerprints == predictor.fingerprints and (prediction := screening.prediction_of(case.case)):
            kept[case.name] = prediction
        else:
            waiting.append(case)
    batches = [tuple(waiting[start : start + _CASES_A_STEP]) for start in range(0, len(waiting), _CASES_A_STEP)]
    steps = [
        Predict(f"Predict from {it[0].name} on", project.scheme, existing, it, with_log_odds=True) for it in batches
    ]
    chosen = predictor.model
    if not chosen.record.training_scans:
        progress.warn(f"{chosen.name} does not record its training scans, so none can be marked as such.")
    organs = [organ.name for organ in chosen.organs]
    return Plan(
        Record(project.identifier, ONE_MODEL, chosen.name, predictor.fingerprints, organs, kept, earlier.folds),
        {case.name: step for step in steps for case in step.cases},
        _seen_in_training(project, set(chosen.record.training_scans)),
    )


def plan_folds(screening: Screening, preset: str | None, epochs: int | None, retrain: bool, device: str) -> Plan:
    project, cases = screening.project, _cases(screening)
    patients = patient_groups(project.cases())
    patient_ids = {case.name: id_ for case in project.cases() if (id_ := case.columns.get("patient", "").casefold())}
    folds = Folds.from_json(screening.record.folds, project.folder) if screening.record.folds else None
    has_same_preset = folds and preset in (None, folds.preset.name) and epochs in (None, folds.preset.epochs)
    if folds and not (has_same_preset or retrain):
        raise UsageError(
            f"{screening.folder} holds a screening begun with --preset {folds.preset.name} --epochs "
            f"{folds.preset.epochs}; use those, or give --retrain."
        )
    if folds and retrain and has_same_preset and folds.is_retraining:  # The same command must resume, not begin anew.
        with suppress(UsageError):
            folds.covering(cases, patients, patient_ids)
            retrain = all(it.place(RunFolder(screening.folder)).is_finished for it in folds.trainings(project.scheme))
    if folds is None or retrain:
        finished = labelled_cases([case.case for case in cases])
        examples = [pin(it.case, it.revision.number) for it in finished if it.is_whole]
        recipe = folds.preset if folds and has_same_preset else choose_preset(preset, epochs, device)
        folds = replace(Folds.deal(examples, patients, recipe), is_retraining=retrain)
    folds = folds.covering(cases, patients, patient_ids)
    organs = [organ.name for organ in project.scheme.organs]
    steps = folds.predictions(project.scheme)
    return Plan(Record(project.identifier, FIVE_FOLD, predicted_organs=organs, folds=folds.to_json()), steps)


def _cases(screening: Screening) -> list[PinnedCase]:
    return [pin(screening.project.case(name)) for name in screening.case_names]


def _seen_in_training(project: Project, training_scans: set[str]) -> dict[str, str]:
    trained_on = set()
    for case in project.cases() if training_scans else ():
        with suppress(AbdomenCTError):  # The checks report an unreadable scan.
            trained_on |= {case.name} if case.scan_fingerprint() in training_scans else set()
    patients = [names for names in patient_groups(project.cases()) if trained_on.intersection(names)]
    return {name: TRAINED_ON if name in trained_on else SAME_PATIENT for names in patients for name in names}
