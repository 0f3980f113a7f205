"""Scoring lesion by lesion: which of the reference's were detected or missed, and which predicted ones are false."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from abdomenct.core.deferred import ndimage
from abdomenct.core.evaluation.metrics import organ_box
from abdomenct.core.resampling import Box
from abdomenct.core.scheme import Organ
from abdomenct.core.volume import Array, Volume

LESION_IOU = 0.1  # Outlines of a small lesion differ too much for panoptic quality's 0.5.
ALL_SIZES = "all"
SIZES_BELOW_MM = {"under 10 mm": 10, "10 to 20 mm": 20, "20 to 50 mm": 50, "50 mm or more": math.inf}
_TOUCHING = np.ones((3, 3, 3))


@dataclass(frozen=True, slots=True)
class Lesion:
    """A connected component. Its size and place are the reference's, unless it is false."""

    outcome: Literal["detected", "missed", "false", "uncertain"]
    diameter_mm: float  # Of a ball of its volume.
    reference_ml: float
    predicted_ml: float
    iou: float  # With its match, or else with the component on the other side that it overlaps best.
    right_mm: float
    anterior_mm: float
    superior_mm: float

    @property
    def size(self) -> str:
        return next(size for size, below_mm in SIZES_BELOW_MM.items() if self.diameter_mm < below_mm)


@dataclass(frozen=True, slots=True)
class LesionScore:
    method: str
    case: str
    kind: str
    lesions: list[Lesion]


@dataclass(frozen=True, slots=True)
class Detection:
    """Counts over all cases, for one method, kind of lesion and size. What is undefined is NaN."""

    method: str
    lesion: str
    size: str
    cases: int
    detected: int
    missed: int
    false: int
    uncertain: int
    sensitivity: float
    precision: float  # Only over all sizes, since a false lesion has no size in the reference.
    false_per_case: float
    dsc_of_detected: float


def match_lesions(
    reference: Volume, predicted_kji: Array | None, kind: Organ, least_iou: float = LESION_IOU
) -> list[Lesion]:
    """One to one, the best overlap first. Without a prediction, every lesion is missed.

    An uncertain lesion of the reference is never missed, and a predicted one that meets it is never false.
    """
    if predicted_kji is None:
        predicted_kji = np.zeros(reference.voxels_kji.shape, np.uint8)
    box = organ_box(kind, reference.voxels_kji, predicted_kji)
    certain = reference.voxels_kji[box] == kind.value
    uncertain = kind.mask_in(reference.voxels_kji[box]) & ~certain
    truths, doubts = (_Components(mask, box, reference) for mask in (certain, uncertain))
    founds = _Components(kind.mask_in(predicted_kji[box]), box, reference, left_out=uncertain)

    _, in_truth, in_found = np.intersect1d(truths.places, founds.places, assume_unique=True, return_indices=True)
    pairs, counts = np.unique(truths.numbers[in_truth] << 32 | founds.numbers[in_found], return_counts=True)
    overlaps = [
        (count / (truths.counts[own] + founds.counts[other] - count), own, other)
        for own, other, count in np.column_stack([*np.divmod(pairs, 1 << 32), counts]).tolist()
    ]
    lesions, unmatched_truth, unmatched_found = [], dict.fromkeys(truths.counts, 0.0), dict.fromkeys(founds.counts, 0.0)
    for iou, own, other in sorted(overlaps, key=lambda overlap: -overlap[0]):
        if iou >= least_iou and own in unmatched_truth and other in unmatched_found:
            del unmatched_truth[own], unmatched_found[other]
            lesions.append(
                Lesion(
                    "detected", truths.diameter_mm(own), truths.ml(own), founds.ml(other), iou, *truths.centre_ras(own)
                )
            )
        for unmatched, number in ((unmatched_truth, own), (unmatched_found, other)):
            if number in unmatched:
                unmatched[number] = max(unmatched[number], iou)
    for own, iou in unmatched_truth.items():
        lesions.append(
            Lesion("missed", truths.diameter_mm(own), truths.ml(own), math.nan, iou, *truths.centre_ras(own))
        )
    for other, iou in unmatched_found.items():
        if other not in founds.cut:
            lesions.append(
                Lesion("false", founds.diameter_mm(other), math.nan, founds.ml(other), iou, *founds.centre_ras(other))
            )
    for own in doubts.counts:
        lesions.append(
            Lesion("uncertain", doubts.diameter_mm(own), doubts.ml(own), math.nan, math.nan, *doubts.centre_ras(own))
        )
    return lesions


class _Components:
    """A mask's connected components, as lists of voxels. Those that lose some to ``left_out`` are ``cut``."""

    def __init__(self, mask: Array, box: Box, grid: Volume, left_out: Array | None = None) -> None:
        places = np.flatnonzero(mask)
        numbers = (ndimage.label(mask, _TOUCHING)[0].take(places) if len(places) else places).astype(np.int64)
        is_kept = np.ones(len(places), bool) if left_out is None else ~left_out.take(places)
        self.cut = set(np.unique(numbers[~is_kept]).tolist())
        self.places, self.numbers = places[is_kept], numbers[is_kept]
        self.counts = {number: count for number, count in enumerate(np.bincount(self.numbers).tolist()) if count}
        places_kji = np.unravel_index(self.places, mask.shape)
        self._sums_kji = np.column_stack([np.bincount(self.numbers, along) for along in places_kji])
        self._corner_kji, self._grid, self._voxel_ml = np.array([part.start for part in box]), grid, grid.voxel_ml

    def ml(self, number: int) -> float:
        return float(self.counts[number] * self._voxel_ml)

    def diameter_mm(self, number: int) -> float:
        return 10 * math.cbrt(6 * self.ml(number) / math.pi)

    def centre_ras(self, number: int) -> tuple[float, float, float]:
        centre_kji = self._sums_kji[number] / self.counts[number] + self._corner_kji
        right, anterior, superior = (self._grid.ijk_to_ras @ [*centre_kji[::-1], 1])[:3].round(1).tolist()
        return right, anterior, superior


def count_detections(scores: Sequence[LesionScore]) -> list[Detection]:
    """For each kind that any reference or method shows: all sizes together, then each size that occurs."""
    detections = []
    for kind in dict.fromkeys(score.kind for score in scores if score.lesions):
        of_kind = [score for score in scores if score.kind == kind]
        sizes = {lesion.size for score in of_kind for lesion in score.lesions}
        for method in dict.fromkeys(score.method for score in of_kind):
            cases = [score.lesions for score in of_kind if score.method == method]
            for size in (ALL_SIZES, *(size for size in SIZES_BELOW_MM if size in sizes)):
                lesions = [lesion for case in cases for lesion in case if size in (ALL_SIZES, lesion.size)]
                detections.append(_detection(method, kind, size, len(cases), lesions))
    return detections


def _detection(method: str, kind: str, size: str, case_count: int, lesions: Sequence[Lesion]) -> Detection:
    outcomes = [lesion.outcome for lesion in lesions]
    detected, missed, false = outcomes.count("detected"), outcomes.count("missed"), outcomes.count("false")
    dscs = [2 * lesion.iou / (1 + lesion.iou) for lesion in lesions if lesion.outcome == "detected"]
    return Detection(
        method, kind, size, case_count, detected, missed, false, outcomes.count("uncertain"),
        sensitivity=_share(detected, detected + missed),
        precision=_share(detected, detected + false) if size == ALL_SIZES else math.nan,
        false_per_case=false / case_count,
        dsc_of_detected=_share(sum(dscs), detected),
    )  # fmt: skip


def _share(part: float, whole: int) -> float:
    return part / whole if whole else math.nan
