"""The step that scores one experiment's predictions against the ground truth."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.evaluation.plan import LabelFiles, Plan
from abdomenct.core.evaluation.run import Evaluation
from abdomenct.core.evaluation.scoring import score_cases
from abdomenct.core.evaluation.tables import scores_csv
from abdomenct.core.files.label_values import label_values
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import Context, Cost, LabelStep, Step, scheme_identity
from abdomenct.project.pinned import PinnedCase


@dataclass(frozen=True)
class OwnPredictions:
    source: str
    paths: dict[str, Path]
    checksums: dict[str, str]


@dataclass(frozen=True, eq=False)
class ScoreLabels(Step):
    kind = "evaluate"
    scheme: LabelScheme  # The project's, whole.
    predictions: LabelStep | OwnPredictions
    references: dict[PinnedCase, list[str]]  # With the organs to score in each.
    tolerance_mm: float

    @property
    def inputs(self) -> dict[str, Any]:
        return {
            "cases": [[*case.identity, organs] for case, organs in self.references.items()],
            "organs": scheme_identity(self.scheme),
            "tolerance_mm": self.tolerance_mm,
            "predictions": self.predictions.checksums if isinstance(self.predictions, OwnPredictions) else None,
        }

    @property
    def needs(self) -> list[Step]:
        return [self.predictions] if isinstance(self.predictions, LabelStep) else []

    def cost(self, _device: str) -> Cost:
        return Cost(2.0 * len(self.references), 0.0)

    def outcome(self, run: RunFolder) -> dict[str, Any]:
        """The text of ``scores.csv``, the ``caveats`` and the ``failed_cases``."""
        return read_json(run.path / self.folder / "outcome.json")

    def run(self, context: Context) -> list[Path]:
        plan = self._plan(context.run)
        scored = score_cases(plan, progress=context.progress)
        for problem in scored.problems:
            # Only a user's own predictions may score 0 for being unusable.
            if problem.kind == "unusable reference" or isinstance(self.predictions, LabelStep):
                raise AbdomenCTError(problem.message)
            context.progress.warn(f"{problem.case}: {problem.message}")
        evaluation = Evaluation(plan, scored.rows, scored.problems, scored.partly_annotated, [], [], scored.warnings)
        outcome = {
            "scores.csv": scores_csv(scored.rows),
            "caveats": evaluation.caveats(),
            "failed_cases": [problem.case for problem in scored.problems],
        }
        write_json(path := context.folder(self) / "outcome.json", outcome)
        return [path]

    def _plan(self, run: RunFolder) -> Plan:
        values = label_values(None, self.scheme)
        own = replace(values, is_own=True)
        if isinstance(self.predictions, OwnPredictions):
            predicted = LabelFiles(self.predictions.source, self.predictions.paths, values)
        else:
            paths = {case.name: self.predictions.labels_path(run, case.name) for case in self.references}
            predicted = LabelFiles(self.predictions.name, paths, own)
        references = {case.name: case.case.history.labels_path(case.revision) for case in self.references}
        organs = {
            case.name: {organ for organ in self.scheme.organs if organ.name in names}
            for case, names in self.references.items()
        }
        scored = set[Organ]().union(*organs.values())
        tolerances_mm = {organ: self.tolerance_mm for organ in self.scheme.organs if organ in scored}
        reference = LabelFiles("the project", references, own)
        return Plan(self.scheme, tolerances_mm, reference, {"This method": predicted}, organs, {}, {})
