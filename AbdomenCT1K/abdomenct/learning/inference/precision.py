"""Whether a model may run in bfloat16 on this processor: only once a scan has shown that its labels stay the same.

The trial is of that one scan. Later scans are not compared, and may differ by more.
"""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from abdomenct.core.cleanup import count_whole_organs
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.patches import union
from abdomenct.core.resampling import bounding_box
from abdomenct.core.scheme import Organ
from abdomenct.core.volume import Array
from abdomenct.learning.inference.prediction import Prediction

FLOAT32, BFLOAT16 = "float32", "bfloat16"
# Labels that agree this well differ by about 0.005 at most in that scan's DSC against any reference.
LEAST_DSC = 0.9975
_WORTHWHILE_FLOP = 1e11  # For a tile; about a second of one core. A smaller network has too little to gain.
_VARIABLE = "ABDOMENCT_PRECISION"


class PrecisionRecord:
    """The outcome of one model's trial on one kind of processor. It is kept, and goes, with the converted model."""

    def __init__(self, folder: Path, processor: str, has_bfloat16: bool, flop_per_tile: int) -> None:
        self._path = folder / f"bfloat16-{hashlib.sha256(processor.encode()).hexdigest()[:8]}.json"
        self._processor = processor
        self._chosen = os.environ.get(_VARIABLE)
        if self._chosen and self._chosen not in (FLOAT32, BFLOAT16):
            raise UsageError(f"{_VARIABLE} is '{self._chosen}'; set it to {FLOAT32} or {BFLOAT16}, or unset it.")
        if not has_bfloat16 or (not self._chosen and flop_per_tile < _WORTHWHILE_FLOP):
            self._chosen = FLOAT32

    def precision(self) -> str:
        return self._chosen or (BFLOAT16 if self._passed() else FLOAT32)

    def needs_trial(self) -> bool:
        return not self._chosen and self._passed() is None

    def judge(self, exact: Array, rounded: Array, organs: list[Organ]) -> None:
        """Compares a scan's labels in float32, which must hold every organ, with those in bfloat16."""
        box = union([bounding_box(exact), bounding_box(rounded)])
        scores = {organ.name: _dsc(exact[box] == organ.value, rounded[box] == organ.value) for organ in organs}
        passed = all(score >= LEAST_DSC for score in scores.values())
        write_json(self._path, {"processor": self._processor, "dsc": scores, "passed": passed})

    def _passed(self) -> bool | None:
        try:
            return read_json(self._path).get("passed")
        except (FileNotFoundError, AbdomenCTError):
            return None


@runtime_checkable
class TwoPrecisions(Protocol):
    record: PrecisionRecord
    precision: str

    def compile(self, precision: str) -> None: ...


def try_bfloat16(
    network: TwoPrecisions, exact: Prediction, run_again: Callable[[], Prediction], organs: list[Organ]
) -> Prediction:
    """Holds the model's trial on this scan, if it is due and the scan can decide it.

    Returns the prediction in the precision that the model goes on with, so that a second run gives the same labels.
    """
    if network.precision != FLOAT32 or not network.record.needs_trial():
        return exact
    labels = exact.labels()
    box = bounding_box(labels.voxels_kji)
    # Two precisions that both find nothing have shown nothing.
    if not (box and all(count_whole_organs(labels.voxels_kji[box], labels.spacing_kji_mm, it) for it in organs)):
        return exact
    try:
        network.compile(BFLOAT16)
        rounded = run_again()
        network.record.judge(labels.voxels_kji, rounded.labels().voxels_kji, organs)
    finally:
        network.compile(network.record.precision())
    return rounded if network.precision == BFLOAT16 else exact


def _dsc(first: Array, second: Array) -> float:
    """0 for two empty masks, which show nothing."""
    return 2 * int(np.count_nonzero(first & second)) / max(1, int(np.count_nonzero(first) + np.count_nonzero(second)))
