"""The steps that make labels of other labels: sparse, completed, merged, filtered or refined."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from abdomenct.benchmarks.sparseness import as_sparse
from abdomenct.core.evaluation.metrics import dice
from abdomenct.core.files import write_labels
from abdomenct.core.files.log_odds import read_log_odds
from abdomenct.core.scheme import NOT_ANNOTATED, is_sparse
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.annotation import interpret
from abdomenct.correction.completion.completer import Completer
from abdomenct.correction.completion.crf import paper_settings
from abdomenct.correction.completion.probabilities import Probabilities
from abdomenct.correction.completion.sparse import make_sparse
from abdomenct.correction.completion.whole_scan import whole_scan_crf
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import Context, Cost, LabelStep, Step, scheme_identity
from abdomenct.project.pinned import PinnedCase
from abdomenct.training.predict_step import Predict

_LEAST_AGREEMENT = 0.8  # The DSC of two rounds' labels, over all organs together.


@dataclass(frozen=True, eq=False)
class Relabel(LabelStep):
    """Makes each case's labels on their own."""

    cases: tuple[PinnedCase, ...]
    case_s: ClassVar[float] = 2.0

    @property
    def inputs(self) -> dict[str, Any]:
        return {"cases": [case.identity for case in self.cases], "organs": scheme_identity(self.scheme)}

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
class SubsampleSlices(Relabel):
    """Keeps a share of the axial slices. What was not annotated stays so."""

    kind = "thin"
    share: float

    @property
    def inputs(self) -> dict[str, Any]:
        return super().inputs | {"share": self.share}

    def labels_of(self, case: PinnedCase, scan: Volume, _run: RunFolder) -> Volume:
        labels = case.read_labels(scan)
        # In one voxel order, so that the slices do not depend on how the file was stored.
        return make_sparse((as_sparse(labels) or labels).reoriented("RAS"), self.share).aligned_to(scan)


@dataclass(frozen=True, eq=False)
class Complete(Relabel):
    """Whole labels from the annotated slices, and from the draft of a network that learnt from such slices."""

    kind = "complete"
    case_s = 8.0
    sparse: SubsampleSlices
    draft: Predict

    @property
    def needs(self) -> list[Step]:
        return [self.sparse, self.draft]

    def labels_of(self, case: PinnedCase, scan: Volume, run: RunFolder) -> Volume:
        sparse = self.sparse.labels_on(run, case.name, scan)
        if not is_sparse(sparse.voxels_kji):
            return sparse
        draft = _probabilities(self.draft, case, scan, run)
        drawn = interpret(sparse, self.scheme.organs, draft.labels)
        return Completer(scan, self.scheme).complete(sparse, drawn.drawn, draft, scribbles_kji=drawn.scribbles_kji)


@dataclass(frozen=True, eq=False)
class AddOrgan(Relabel):
    """The true labels of the scheme's last organ, over the pseudo-labels of the others."""

    kind = "merge"
    old: Predict

    @property
    def needs(self) -> list[Step]:
        return [self.old]

    def labels_of(self, case: PinnedCase, scan: Volume, run: RunFolder) -> Volume:
        true_kji, value = case.read_labels(scan).voxels_kji, self.scheme.organs[-1].value
        merged_kji = self.old.labels_on(run, case.name, scan).voxels_kji.copy()
        merged_kji[true_kji == value] = value
        merged_kji[(true_kji == NOT_ANNOTATED) & (merged_kji == 0)] = NOT_ANNOTATED
        return scan.with_voxels(merged_kji)


@dataclass(frozen=True, eq=False)
class KeepStable(Relabel):
    """The voxels on which two rounds' pseudo-labels agree, in the cases on which they mostly do."""

    kind = "filter"
    earlier: Predict
    later: Predict

    @property
    def inputs(self) -> dict[str, Any]:
        return super().inputs | {"least_agreement": _LEAST_AGREEMENT}

    @property
    def needs(self) -> list[Step]:
        return [self.earlier, self.later]

    def labels_of(self, case: PinnedCase, scan: Volume, run: RunFolder) -> Volume | None:
        first, second = (step.labels_on(run, case.name, scan).voxels_kji for step in (self.earlier, self.later))
        if dice(first, second) < _LEAST_AGREEMENT:
            return None
        return scan.with_voxels(np.where(first == second, second, np.uint8(NOT_ANNOTATED)))


@dataclass(frozen=True, eq=False)
class ApplyCrf(Relabel):
    """The paper's CRF on a prediction."""

    kind = "crf"
    case_s = 30.0
    predicted: Predict

    @property
    def needs(self) -> list[Step]:
        return [self.predicted]

    def labels_of(self, case: PinnedCase, scan: Volume, run: RunFolder) -> Volume:
        return whole_scan_crf(
            scan, _probabilities(self.predicted, case, scan, run), paper_settings(scan.spacing_kji_mm)
        )


def _probabilities(step: Predict, case: PinnedCase, scan: Volume, run: RunFolder) -> Probabilities:
    return Probabilities(step.labels_on(run, case.name, scan), read_log_odds(step.log_odds_path(run, case.name)))
