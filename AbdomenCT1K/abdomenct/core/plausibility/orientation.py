"""Finding how the patient really lies in a scan.

A network that was trained without mirroring finds whole organs in their usual places only the right way round.
Any other way, it still draws something, so a header is judged by comparing its labels with those of other turns.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from abdomenct.core.anatomy import ANATOMY
from abdomenct.core.plausibility.organs import ENOUGH_ORGANS, LabelledOrgans
from abdomenct.core.plausibility.sampling import sampled, trunk_axes
from abdomenct.core.plausibility.turns import FLIPS, MIRRORED, UNTURNED, turned
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.scheme import load_scheme
from abdomenct.core.volume import Array, Volume

_SPECK_SHARE = 0.12  # Of an organ's usual volume. Less has no shape to judge.
_SURE_MISFIT, _LIKELY_MISFIT = -6.0, 16.0  # Of all four organs. A mirrored scan can pass for likely.
_MOST_MISFIT_AN_ORGAN = 8.0
_LEAST_ML = 300.0  # Less, of one or two organs, may be a false positive in another part of the body.
_LEAST_GAIN = 12.0
_AROUND_MM = 60.0


@dataclass(frozen=True)
class Evidence:
    """What a network's labels say for the turn in which it saw the scan."""

    organ_count: int
    misfit: float
    total_ml: float
    score: float  # Higher for more of each organ, in more usual shapes and places.

    @classmethod
    def of(cls, labels: Volume) -> "Evidence":
        """``labels`` are in the default scheme."""
        scheme, coarse = load_scheme(), sampled(labels)
        volumes_ml, organs = scheme.volumes_ml(coarse), LabelledOrgans(coarse, scheme)
        organs.moments = {
            organ: moments
            for organ, moments in organs.moments.items()
            if moments.volume_ml > _SPECK_SHARE * ANATOMY[organ.name].volume_ml
        }
        misfit, total_ml = organs.as_named.misfit if organs.moments else 0.0, sum(volumes_ml.values())
        found = 8 * np.log1p(np.array([*volumes_ml.values()]) / 3).sum() + 30 * np.log1p(total_ml / 100)
        return cls(len(organs.moments), misfit, total_ml, float(found - misfit))

    def shows_all_within(self, misfit: float) -> bool:
        return self.organ_count == len(ANATOMY) and self.misfit < misfit

    def outweighs(self, other: "Evidence") -> bool:
        is_enough = self.organ_count >= ENOUGH_ORGANS or self.total_ml > _LEAST_ML
        is_abdomen = is_enough and self.misfit < _MOST_MISFIT_AN_ORGAN * self.organ_count
        gain = _LEAST_GAIN if self.organ_count >= ENOUGH_ORGANS else 2 * _LEAST_GAIN  # Fewer can fit by chance.
        return is_abdomen and self.total_ml > 0.9 * other.total_ml and self.score > other.score + gain


def true_turn(scan: Volume, labels: Volume, segment: Callable[[Volume], Volume]) -> Array:
    """The turn that corrects the scan's header. In doubt it is none.

    ``labels`` are what ``segment`` gives for the scan as it is, on its grid. Both may be coarse.
    """
    stated = Evidence.of(labels)
    if stated.shows_all_within(_SURE_MISFIT):
        return UNTURNED
    axes = trunk_axes(sampled(scan))
    turns = [MIRRORED]
    if not stated.shows_all_within(_LIKELY_MISFIT):
        turns = FLIPS[1:] if np.array_equal(axes, UNTURNED) else [flip @ axes for flip in FLIPS] + FLIPS[1:]
    if box := bounding_box(labels.voxels_kji):  # A whole body takes no longer than an abdomen.
        box = grown_box(box, _AROUND_MM / scan.spacing_kji_mm, scan.voxels_kji.shape)
        along = 2 - int(np.abs(axes[2] @ scan.directions_ras).argmax())
        scan = Volume(scan.voxels_kji[(slice(None),) * along + (box[along],)], scan.ijk_to_ras)
    best, best_turn = stated, UNTURNED
    for turn in turns:
        evidence = Evidence.of(segment(turned(scan, turn)))
        # A short scan looks much the same upside down, so a later and rarer turn must be clearly better.
        if evidence.outweighs(stated) and evidence.score > best.score + _LEAST_GAIN * _is_rarer(turn, best_turn):
            best, best_turn = evidence, turn
            if best.shows_all_within(_SURE_MISFIT):
                break
    return best_turn


def _is_rarer(turn: Array, other: Array) -> bool:
    return bool(np.trace(turn) < np.trace(other))
