"""Semi-supervised learning: rounds of self-training on pseudo-labels, between a lower and an upper bound."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from abdomenct.benchmarks.cases import Split
from abdomenct.benchmarks.experiments import ModelUnderTest
from abdomenct.benchmarks.label_steps import Relabel
from abdomenct.benchmarks.protocols.setup import Setup, with_method
from abdomenct.core.evaluation.metrics import dice
from abdomenct.core.scheme import NOT_ANNOTATED
from abdomenct.core.volume import Volume
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.project.pinned import PinnedCase
from abdomenct.training.predict_step import Predict
from abdomenct.training.steps import Train

# The paper lets a student of 1,000 epochs go on to 1,100, under nnU-Net's polynomial decay.
_FINE_TUNING_EPOCH_SHARE, _FINE_TUNING_RATE_SHARE = 0.1, (1 - 1000 / 1100) ** 0.9
_LEAST_AGREEMENT = 0.8  # The DSC of two rounds' pseudo-labels, over all organs together.


def models(setup: Setup, improved: bool) -> Iterator[ModelUnderTest]:
    (labelled,), subtasks = setup.splits("labelled"), setup.splits("unlabelled")
    lower = setup.train("lower bound", labelled.cases)
    yield setup.test("lower bound", lower)
    for subtask in subtasks:
        yield from _rounds(setup, lower, labelled, subtask, improved)
    unlabelled = dict.fromkeys(case for subtask in subtasks for case in subtask.cases)
    if hidden := [case for case in unlabelled if case.annotates(setup.scheme.organs)]:
        upper, lacking = setup.train("upper bound", [*labelled.cases, *hidden]), len(unlabelled) - len(hidden)
        caveat = f"The students also learn from {lacking} scans that have no labels for this bound to use."
        yield setup.test("upper bound", upper, caveats=(caveat,) if lacking else ())


def _rounds(setup: Setup, teacher: Train, labelled: Split, subtask: Split, improved: bool) -> Iterator[ModelUnderTest]:
    short = replace(setup.preset, epochs=math.ceil(_FINE_TUNING_EPOCH_SHARE * setup.preset.epochs))
    names, earlier = tuple(case.name for case in labelled.cases), None
    # The filter compares two rounds, so the improved method's first round is the baseline's.
    for number in range(1, max(setup.settings.rounds, 1 + improved) + 1):
        stem = f"{subtask.name} round {number}".strip()
        title, taught = with_method(stem, improved and number > 1), with_method(stem, improved and number > 2)
        pseudo = Predict(f"Pseudo-label {taught}", setup.scheme, teacher, subtask.pinned)
        filtered = earlier and FilterPseudoLabels(f"Filter {title}", setup.scheme, pseudo.cases, earlier, pseudo)
        student = setup.train(title, labelled.cases, filtered or pseudo)
        teacher = Train(
            f"Fine-tune {title}", student.prepared, short, names, student, _FINE_TUNING_RATE_SHARE, setup.seed
        )
        earlier = pseudo if improved else None
        yield setup.test(title, teacher)


@dataclass(frozen=True, eq=False)
class FilterPseudoLabels(Relabel):
    """Keeps the voxels on which two rounds' pseudo-labels agree, in the cases on which they mostly do."""

    kind = "filter"
    earlier: Predict
    later: Predict

    @property
    def inputs(self) -> dict[str, Any]:
        return super().inputs | {"least_agreement": _LEAST_AGREEMENT}

    def labels_of(self, case: PinnedCase, scan: Volume, run: RunFolder) -> Volume | None:
        first, second = (step.labels_on(run, case.name, scan).voxels_kji for step in (self.earlier, self.later))
        if dice(first, second) < _LEAST_AGREEMENT:
            return None
        return scan.with_voxels(np.where(first == second, second, np.uint8(NOT_ANNOTATED)))
