"""Scoring a folder of predictions against a folder of references."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM
from abdomenct.core.evaluation.plan import Method, Plan, plan_evaluation
from abdomenct.core.evaluation.run import SCORES_FILE, run_evaluation
from abdomenct.core.evaluation.scoring import read_reference
from abdomenct.core.evaluation.tables import read_scores
from abdomenct.core.files import read_scan
from abdomenct.core.progress import MUTED, Progress
from AbdomenCT1KBenchmarkLib.logic.compared_case import CaseFiles
from AbdomenCT1KBenchmarkLib.logic.results import Results
from AbdomenCT1KBenchmarkLib.logic.starting import options
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.error_reporting import reported_to
from AbdomenCT1KLib.logic.path_fields import file_or_words, optional_path, typed_path
from AbdomenCT1KLib.logic.work import AsyncJob, ThreadJob


@dataclass(frozen=True)
class EvaluationRequest:
    """The fields are those of ``abdomenct evaluate``. What is empty is left to it."""

    reference: str
    prediction: str
    output: str = ""
    scans: str = ""
    tolerance: float = PAPER_TOLERANCE_MM
    scheme: str = ""
    organs: str = ""
    reference_labels: str = ""
    prediction_labels: str = ""
    cases: str = ""

    @property
    def folder(self) -> Path:
        return optional_path(self.output) or Path(f"{self._compared[1]}-evaluation")

    @property
    def arguments(self) -> list[str]:
        return [
            *("evaluate", *map(str, self._compared), "-o", str(self.folder), f"--tolerance={self.tolerance:g}"),
            *options(scans=optional_path(self.scans), cases=optional_path(self.cases)),
            *options(scheme=file_or_words(self.scheme), organs=self.organs.strip()),
            *options(reference_labels=file_or_words(self.reference_labels)),
            *options(prediction_labels=file_or_words(self.prediction_labels)),
        ]

    def start(self, engine: Engine) -> AsyncJob:
        """Scoring needs no engine; without one it writes no report."""
        if not engine.is_set_up:
            return ThreadJob(self._score)
        return engine.start(*self.arguments)

    @staticmethod
    def has_scored(work: AsyncJob) -> bool:
        """It may have, and yet have failed for some case."""
        return any("scores" in result for result in work.results)

    def results(self, caveats: list[str]) -> Results:
        plan = self._plan(MUTED)
        ((name, predictions),) = plan.methods.items()

        def locate(_name: str, case: str) -> Callable[[], CaseFiles]:
            def files() -> CaseFiles:
                path = plan.scans.get(case)
                notes = [] if path else [f"There is no scan for {case}; choose the folder of scans to see it."]
                scan = None
                with reported_to(notes.append):  # As in the report, an unusable scan costs only the picture.
                    scan = read_scan(path) if path else None
                return CaseFiles(predictions, read_reference(plan, case)[0], scan, path, notes)

            return files

        return Results(self.folder, {name: read_scores(self.folder / SCORES_FILE)}, {name: caveats}, locate)

    @property
    def _compared(self) -> tuple[Path, Path]:
        if not (self.reference.strip() and self.prediction.strip()):
            raise UsageError("Scoring takes a reference and a prediction; choose both.")
        return typed_path(self.reference), typed_path(self.prediction)

    def _plan(self, progress: Progress) -> Plan:
        reference, prediction = self._compared
        return plan_evaluation(
            reference,
            [Method(prediction, labels=file_or_words(self.prediction_labels))],
            self.tolerance,
            scheme=file_or_words(self.scheme),
            organs=self.organs.strip() or None,
            cases=optional_path(self.cases),
            scans=optional_path(self.scans),
            reference_labels=file_or_words(self.reference_labels),
            progress=progress,
        )

    def _score(self, progress: Progress) -> None:
        problems = run_evaluation(self._plan(progress), self.folder, progress=progress).problems
        scores = self.folder / SCORES_FILE
        progress.result(f"Wrote {scores}, with summary.csv beside it.", scores=str(scores))
        if problems:
            raise AbdomenCTError(f"Some cases could not be scored; see {self.folder / 'problems.csv'}.")
