"""The step that scores one experiment's predictions against the ground truth."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.evaluation.lesion_tables import DETECTION_FILE, LESIONS_FILE, detection_csv, lesions_csv
from abdomenct.core.evaluation.plan import LabelFiles, Plan, as_described
from abdomenct.core.evaluation.run import Evaluation
from abdomenct.core.evaluation.scoring import score_cases
from abdomenct.core.evaluation.tables import scores_csv
from abdomenct.core.files.label_values import label_values
from abdomenct.core.files.nnunet_dataset import PREDICTION_LABELS
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.files.scan_identity import file_sha256
from abdomenct.core.progress import MUTED, Progress
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.jobs.run_folder import RunFolder, StepFolder
from abdomenct.jobs.step import Context, Cost, LabelStep, Step, scheme_identity
from abdomenct.project.pinned import PinnedCase


@dataclass(frozen=True)
class OwnPredictions:
    files: LabelFiles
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
        classes = self.predictions.files.values.names if isinstance(self.predictions, OwnPredictions) else None
        return ({"classes": sorted(classes.items())} if classes else {}) | {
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
        """The texts of ``scores.csv`` and any lesions' tables, the ``caveats`` and the ``failed_cases``."""
        return read_json(run.path / self.folder / "outcome.json")

    def run(self, context: Context) -> list[Path]:
        plan = self._plan(context.run)
        scored = score_cases(plan, progress=context.progress)
        for problem in scored.problems:
            # Only a user's own predictions may score 0 for being unusable.
            if problem.kind == "unusable reference" or isinstance(self.predictions, LabelStep):
                raise AbdomenCTError(problem.message)
            context.progress.warn(f"{problem.case}: {problem.message}")
        evaluation = Evaluation(
            plan, scored.rows, scored.problems, scored.partly_annotated, [], [], scored.warnings, scored.lesions
        )
        outcome = {
            "scores.csv": scores_csv(scored.rows),
            "caveats": evaluation.caveats(),
            "failed_cases": [problem.case for problem in scored.problems],
        }
        if plan.scores_lesions:
            outcome |= {LESIONS_FILE: lesions_csv(scored.lesions), DETECTION_FILE: detection_csv(evaluation.detections)}
        write_json(path := context.folder(self) / "outcome.json", outcome)
        return [path]

    def _plan(self, run: RunFolder) -> Plan:
        plan = reference_plan(self.scheme, self.references, self.tolerance_mm)
        if isinstance(self.predictions, OwnPredictions):
            predicted = self.predictions.files
        else:
            paths = {case.name: self.predictions.labels_path(run, case.name) for case in self.references}
            predicted = LabelFiles(self.predictions.name, paths, plan.reference.values)
        return replace(plan, methods={"This method": predicted})


def reference_plan(scheme: LabelScheme, references: dict[PinnedCase, list[str]], tolerance_mm: float) -> Plan:
    """It has no method yet. ``references`` holds the organs to score in each case."""
    paths = {case.name: case.case.history.labels_path(case.revision) for case in references}
    organs = {
        case.name: {organ for organ in scheme.organs if organ.name in names} for case, names in references.items()
    }
    scored = set[Organ]().union(*organs.values())
    tolerances_mm = {organ: tolerance_mm for organ in scheme.organs if organ in scored}
    reference = LabelFiles("the project", paths, replace(label_values(None, scheme), is_own=True))
    return Plan(scheme, tolerances_mm, reference, {}, organs, {}, {})


def own_files(source: str, paths: dict[str, Path], scheme: LabelScheme, progress: Progress = MUTED) -> LabelFiles:
    """In the scheme's values, unless nnU-Net has left a dataset.json among them that numbers its classes otherwise."""
    plain = LabelFiles(source, paths, label_values(None, scheme))
    described = as_described(plain, PREDICTION_LABELS, progress)
    return plain if described.values.names == {organ.value: organ.name for organ in scheme.classes} else described


def checksum(path: Path) -> str:
    """Of a label file, or of a folder of masks."""
    if not path.is_dir():
        return file_sha256(path).hex()
    masks = sorted(filter(Path.is_file, path.rglob("*")))
    listing = [(mask.relative_to(path).as_posix(), checksum(mask)) for mask in masks]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def still_as_scored(paths: dict[str, Path], scoring: StepFolder) -> dict[str, Path]:
    """A row of a user's predictions stays in the table, while its files may be removed, or replaced by the next's."""
    scored = scoring.record["inputs"]["predictions"] if scoring.is_finished else {}
    return {case: path for case, path in paths.items() if path.exists() and checksum(path) == scored.get(case)}
