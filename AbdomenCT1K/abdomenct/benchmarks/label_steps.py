"""Steps that make labels from other labels. Each protocol has its own beside the CRF here."""

from abc import abstractmethod
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from abdomenct.core.files import write_labels
from abdomenct.core.files.log_odds import read_log_odds
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.crf import paper_settings, whole_scan_crf
from abdomenct.correction.completion.probabilities import Probabilities
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import Context, Cost, LabelStep, Step, scheme_identity
from abdomenct.project.pinned import PinnedCase
from abdomenct.training.predict_step import Predict


@dataclass(frozen=True, eq=False)
class Relabel(LabelStep):
    """Makes the labels of one case at a time. It needs the steps that are among its fields."""

    cases: tuple[PinnedCase, ...]
    case_s: ClassVar[float] = 2.0

    @property
    def inputs(self) -> dict[str, Any]:
        return {"cases": [case.identity for case in self.cases], "organs": scheme_identity(self.scheme)}

    @property
    def needs(self) -> list[Step]:
        return [step for field in fields(self) if isinstance(step := getattr(self, field.name), Step)]

    def cost(self, _device: str) -> Cost:
        return Cost(self.case_s * len(self.cases), 0.3 * len(self.cases))

    def run(self, context: Context) -> list[Path]:
        paths = [self.labels_path(context.run, case.name) for case in self.cases]
        for index, (case, path) in enumerate(zip(self.cases, paths, strict=True)):
            context.progress.update(f"{case.name} ({index + 1} of {len(paths)})", index / len(paths))
            if path.exists():
                continue
            if labels := self.labels_of(case, case.read_scan(), context.run):
                write_labels(path, labels, self.scheme)
            else:
                context.progress.warn(f"{case.name} is left out, since its labels are unreliable.")
        return [path for path in paths if path.exists()]

    @abstractmethod
    def labels_of(self, case: PinnedCase, scan: Volume, run: RunFolder) -> Volume | None:
        """None drops the case."""


@dataclass(frozen=True, eq=False)
class ApplyCrf(Relabel):
    """The paper's post-processing of a prediction."""

    kind = "crf"
    case_s = 30.0
    predicted: Predict

    def labels_of(self, case: PinnedCase, scan: Volume, run: RunFolder) -> Volume:
        probabilities = read_probabilities(self.predicted, case, scan, run)
        return whole_scan_crf(scan, probabilities, paper_settings(scan.spacing_kji_mm))


def read_probabilities(step: Predict, case: PinnedCase, scan: Volume, run: RunFolder) -> Probabilities:
    return Probabilities(step.labels_on(run, case.name, scan), read_log_odds(step.log_odds_path(run, case.name)))
