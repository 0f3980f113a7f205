"""The steps that predict each case, and their plan for an existing model."""

from dataclasses import dataclass, replace
from pathlib import Path

from abdomenct.core.patients.grouping import Patients
from abdomenct.core.progress import Progress
from abdomenct.inference.loading import open_predictor
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.models.in_project import model_in_project
from abdomenct.project.patients import cases_with_scans, project_patients
from abdomenct.project.pinned import PinnedCase
from abdomenct.screening.findings import SAME_PATIENT, TRAINED_ON
from abdomenct.screening.folder import ONE_MODEL, Screening, ScreeningRecord, StoredPrediction
from abdomenct.training.predict_step import ExistingModel, Predict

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
    model = model_in_project(project, model)
    predictor = open_predictor(model, locator, "cpu", project.scheme, progress)
    chosen = predictor.model
    existing = ExistingModel.of(chosen, model, str(locator) if locator else None, predictor.fingerprints)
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
    if chosen.record.has_unknown_scans:
        progress.warn(f"{chosen.name} does not record all its training scans, so some may not be marked as such.")
    trained_on = cases_with_scans(cases, set(chosen.record.training_scans))
    patients = project_patients(cases) if trained_on else None
    groups = [names for names in patients.groups if trained_on.intersection(names)] if patients else []
    seen = {name: TRAINED_ON if name in trained_on else SAME_PATIENT for names in groups for name in names}
    organs, fingerprints = [organ.name for organ in chosen.organs], predictor.fingerprints
    record = ScreeningRecord(project.identifier, ONE_MODEL, chosen.name, fingerprints, organs, kept, earlier.folds)
    return PredictionPlan(record, steps, seen, patients)
