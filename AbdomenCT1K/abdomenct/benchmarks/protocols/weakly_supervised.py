"""Weakly supervised learning: a 2D nnU-Net on a share of the slices, or a 3D one on labels completed from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from abdomenct.benchmarks.experiments import ModelUnderTest
from abdomenct.benchmarks.label_steps import Relabel, read_probabilities
from abdomenct.benchmarks.protocols.setup import Setup, with_method
from abdomenct.core.scheme import is_sparse
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.annotation import interpret
from abdomenct.correction.completion.completer import Completer
from abdomenct.correction.completion.sparse import as_sparse, make_sparse
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.project.pinned import PinnedCase
from abdomenct.training.predict_step import Predict


def models(setup: Setup, improved: bool) -> Iterator[ModelUnderTest]:
    shares = {f"{percent:g}% of slices": percent / 100 for percent in setup.settings.percent_of_slices}
    for split in setup.splits("train"):
        already_sparse = split.cases[0].sparseness != "whole"  # Then all are.
        for name, share in ({"annotated slices": 1.0} if already_sparse else shares).items():
            title = f"{split.name} {name}".strip()
            sparse = SubsampleSlices(f"Keep {title}", setup.scheme, split.pinned, share)
            model_2d = setup.train(title, labels=sparse, configuration="2d")
            if not improved:
                yield setup.test(title, model_2d, with_crf=True)
            else:
                draft = Predict(f"Draft {title}", setup.scheme, model_2d, split.pinned, with_log_odds=True)
                completed = CompleteLabels(f"Complete {title}", setup.scheme, draft.cases, sparse, draft)
                title = with_method(title, improved)
                yield setup.test(title, setup.train(title, labels=completed))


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
class CompleteLabels(Relabel):
    """Dense labels from the annotated slices, and from the draft of a network that learnt from such slices."""

    kind = "complete"
    case_s = 8.0
    sparse: SubsampleSlices
    draft: Predict

    def labels_of(self, case: PinnedCase, scan: Volume, run: RunFolder) -> Volume:
        sparse = self.sparse.labels_on(run, case.name, scan)
        if not is_sparse(sparse.voxels_kji):
            return sparse
        draft = read_probabilities(self.draft, case, scan, run)
        drawn = interpret(sparse, self.scheme.organs, draft.labels)
        return Completer(scan, self.scheme).complete(sparse, drawn.drawn, draft, scribbles_kji=drawn.scribbles_kji)
