"""Scoring a new model on held-out patients, beside the model that it would replace.

``abdomenct.train`` does all of this. For a training that is planned by other means::

    held_out = choose_held_out(project, candidates, old.record.training_scans)  # From validation_patients.
    training = ...  # On the candidates that are not in held_out.names.
    held_out.remember()
    run_steps([Validate.of(training, held_out, open_old_model(name, project.scheme, progress))], run, execution)
    report = read_validation(training.model_folder(run))  # From validation_report.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from abdomenct.core.annotated import scorable_organs
from abdomenct.core.errors import UsageError
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM
from abdomenct.core.evaluation.statistics import ENOUGH_PATIENTS
from abdomenct.core.evaluation.tolerant_dice import JITTER_MM
from abdomenct.core.files.atomic import atomic_file
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme
from abdomenct.inference.loading import open_predictor
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import Context, Cost, Step
from abdomenct.models.loading import load_model
from abdomenct.models.model import Model
from abdomenct.project.pinned import PinnedCase, pin
from abdomenct.reports.rendering import render
from abdomenct.training.predict_step import ExistingModel, Predict
from abdomenct.training.steps import Train
from abdomenct.training.validation_patients import HeldOut
from abdomenct.training.validation_report import (
    PAGE_FILE,
    RECORD_FILE,
    OrganReport,
    ValidationReport,
    read_validation,
)
from abdomenct.training.validation_verdict import OrganScores, ScoredCase, judge_organ, overall_verdict, score_organs


@dataclass(frozen=True)
class OldModel:
    name: str
    organs: tuple[str, ...]  # Those of the project's that it segments.
    existing: ExistingModel

    @classmethod
    def of(cls, model: Model, existing: ExistingModel) -> "OldModel":
        return cls(model.name, tuple(organ.name for organ in model.scheme.organs), existing)


def open_old_model(name_or_folder: Path | str, scheme: LabelScheme, progress: Progress) -> OldModel | None:
    """None if it segments none of the scheme's organs, and so is no rival."""
    model = load_model(name_or_folder, progress)
    try:
        model.in_scheme(scheme)
    except UsageError:
        return None
    predictor = open_predictor(name_or_folder, None, "cpu", scheme, progress, for_drafts=False)
    existing = ExistingModel.of(predictor.model, str(name_or_folder), None, predictor.fingerprints)
    return OldModel.of(predictor.model, existing)


def held_out_predictions(model: Train | OldModel, scheme: LabelScheme, cases: Sequence[PinnedCase]) -> Predict:
    """Each model runs as it would draft, with its usual locator."""
    name, source = ("the new model", model) if isinstance(model, Train) else (model.name, model.existing)
    unique = {case.name: case for case in cases}
    return Predict(f"Predict with {name}", scheme, source, tuple(unique.values()), with_locator=True, is_timed=True)


@dataclass(frozen=True)
class ValidationCase:
    pinned: PinnedCase
    scan: str  # Its fingerprint.
    patient: str
    organs: list[str]  # The annotated ones.
    drafted_organs: list[str]  # Those among them that began as a draft.

    @property
    def identity(self) -> list[Any]:
        """Where the organs are alike in origin, it is what earlier releases hashed."""
        drafted = self.drafted_organs
        return [*self.pinned.identity, self.patient, self.organs, drafted == self.organs or drafted or False]


@dataclass(frozen=True, eq=False)
class Validate(Step):
    """Writes validation.json and validation.html into the new model's folder."""

    kind = "validate"
    training: Train
    old_model: OldModel | None
    new: Predict
    old: Predict | None
    cases: tuple[ValidationCase, ...]
    split: str

    @classmethod
    def of(
        cls, training: Train, held_out: HeldOut, old: OldModel | None, also_predicted: Sequence[PinnedCase] = ()
    ) -> "Validate":
        """``held_out.scored`` must not be empty. ``also_predicted`` lets another step share the predictions."""
        cases = tuple(
            ValidationCase(
                pin(labelled.case, labelled.revision.number),
                labelled.case.scan_fingerprint(),
                held_out.patient_of(labelled.case.name),
                labelled.revision.annotated_organs,
                [
                    name
                    for name in labelled.revision.annotated_organs
                    if labelled.revision.origin_of(name).began_as_draft
                ],
            )
            for labelled in held_out.scored
        )
        scheme, predicted = held_out.project.scheme, [*(case.pinned for case in cases), *also_predicted]
        rival = held_out_predictions(old, scheme, predicted) if old else None
        new = held_out_predictions(training, scheme, predicted)
        return cls("Validate", training, old, new, rival, cases, held_out.split)

    @property
    def inputs(self) -> dict[str, Any]:
        return {"cases": [case.identity for case in self.cases], "split": self.split}

    @property
    def needs(self) -> list[Step]:
        return [self.new, *([self.old] if self.old else [])]

    @property
    def case_names(self) -> dict[str, str]:
        """By fingerprint."""
        return {case.scan: case.pinned.name for case in self.cases}

    def cost(self, _device: str) -> Cost:
        return Cost(3.0 * len(self.cases))

    def run(self, context: Context) -> list[Path]:
        folder, old = self.training.model_folder(context.run), self.old_model
        segmented = {organ.name for organ in load_model(folder).scheme.organs} | set(old.organs if old else ())
        scored = self._score(segmented, context)
        organs = {
            name: judge_organ(scored[name]) for name in (o.name for o in self.new.scheme.organs) if name in segmented
        }
        report = ValidationReport(
            overall_verdict(organ.verdict for organ in organs.values()),
            old.name if old else "",
            old.existing.fingerprints[0] if old else "",
            len({case.patient for case in self.cases}),
            len(self.cases),
            self.split,
            PAPER_TOLERANCE_MM,
            organs,
            self._caveats(organs),
        )
        report.write(folder)
        with atomic_file(folder / PAGE_FILE) as partial:
            partial.write_text(render("validation.html", report=report), encoding="utf-8")
        return [folder / RECORD_FILE, folder / PAGE_FILE]

    def show(self, run: RunFolder, progress: Progress) -> None:
        """Unlike the model's folder, the terminal may name the worst cases."""
        folder = self.training.model_folder(run)
        if report := read_validation(folder):
            text = report.text(self.case_names)
            progress.result(f"{text} See {folder / PAGE_FILE}.", validated=True, validation=asdict(report))

    def _score(self, segmented: set[str], context: Context) -> dict[str, list[ScoredCase]]:
        scored = defaultdict(list)
        for index, case in enumerate(self.cases):
            name = case.pinned.name
            context.progress.update(f"Scoring {name}", index / len(self.cases))
            reference = case.pinned.case.history.labels(case.pinned.revision)
            organs = [organ for organ in self.new.scheme.organs if organ.name in segmented.intersection(case.organs)]
            organs = sorted(scorable_organs(reference, organs), key=organs.index)
            new, old = (
                score_organs(reference, step.labels_on(context.run, name, reference), organs) if step else {}
                for step in (self.new, self.old)
            )
            for organ_name, scores in new.items():
                rival, began_as_draft = old.get(organ_name, OrganScores()), organ_name in case.drafted_organs
                scored[organ_name].append(ScoredCase(case.scan, case.patient, began_as_draft, scores, rival))
        return scored

    def _caveats(self, organs: dict[str, OrganReport]) -> list[str]:
        caveats, old = [], self.old_model
        if few := [name for name, organ in organs.items() if 0 < organ.patients < ENOUGH_PATIENTS]:
            which = "" if len(few) == len(organs) else f" for: {', '.join(few)}"
            caveats.append(f"There are too few cases to tell{which}. An interval needs {ENOUGH_PATIENTS} patients.")
        if drafted := max(organ.drafted_cases for organ in organs.values()):
            verdict = f" The verdict therefore overlooks jitter of up to {JITTER_MM:g} mm there." if old else ""
            caveats.append(
                f"The labels of {drafted} of {len(self.cases)} cases began as a model's draft, so the DSC and NSD "
                f"favour that model.{verdict}"
            )
        if old and (lacking := [name for name in organs if name not in old.organs]):
            caveats.append(f"{old.name} does not segment these, and is scored as finding none: {', '.join(lacking)}.")
        return caveats
