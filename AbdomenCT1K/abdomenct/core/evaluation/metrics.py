"""DSC, NSD, HD95, ASSD and volumes of one organ, as the AbdomenCT-1K paper's scorer defines them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from abdomenct.core.deferred import ndimage
from abdomenct.core.evaluation.surfaces import surface_distances
from abdomenct.core.resampling import Box, bounding_box, grown_box, whole_box
from abdomenct.core.scheme import NOT_ANNOTATED, Organ, is_sparse
from abdomenct.core.volume import Array, Volume

PAPER_TOLERANCE_MM = 1.0
METRICS = ("dsc", "nsd", "hd95_mm", "assd_mm")
_ONE_VOXEL = np.ones(3)
_CORNER = whole_box((1, 1, 1))  # Stands for an empty box.


@dataclass(frozen=True, slots=True)
class Metrics:
    """What is undefined is NaN."""

    dsc: float = math.nan
    nsd: float = math.nan
    hd95_mm: float = math.nan
    assd_mm: float = math.nan
    reference_ml: float = math.nan
    predicted_ml: float = math.nan


def compare_labels(
    reference: Volume, prediction: Volume, tolerances_mm: Mapping[Organ, float], distances: bool = True
) -> dict[str, Metrics]:
    """The metrics of each organ in ``tolerances_mm``, by name. Raises GeometryError if the grids differ."""
    reference_kji, predicted_kji = reference.voxels_kji, prediction.aligned_to(reference).voxels_kji
    spacing_kji_mm, is_partial = header_spacing_kji_mm(reference), is_sparse(reference_kji)
    if not is_partial:  # Otherwise annotated voxels beyond the organs decide whether there are surfaces.
        rows = (_box_around(reference_kji, predicted_kji) or _CORNER)[:2]  # Whole rows are the fastest to compare.
        reference_kji, predicted_kji = reference_kji[rows], np.ascontiguousarray(predicted_kji)[rows]
    annotated_kji, metrics = reference_kji != NOT_ANNOTATED if is_partial else None, {}
    for organ, tolerance_mm in tolerances_mm.items():
        box = whole_box(reference_kji.shape) if is_partial else organ_box(organ, reference_kji, predicted_kji)
        masks = scored_masks(reference_kji[box], predicted_kji[box], organ)
        metrics[organ.name] = compare_masks(*masks, spacing_kji_mm, tolerance_mm, distances, annotated_kji)
    return metrics


def scored_masks(reference_kji: Array, predicted_kji: Array, organ: Organ) -> tuple[Array, Array]:
    """An organ with its lesions. Of a lesion, the reference's uncertain ones count neither way.

    So a predicted component that meets only those is left out whole. Its rim would otherwise be a false positive.
    """
    reference, predicted = organ.mask_in(reference_kji), organ.mask_in(predicted_kji)
    if organ.lesion_of and organ.part_values and (uncertain := reference & (reference_kji != organ.value)).any():
        reference &= ~uncertain
        if box := bounding_box(predicted):
            components, _ = ndimage.label(predicted[box], np.ones((3, 3, 3)))
            excused = np.setdiff1d(components[uncertain[box]], components[reference[box]])
            predicted[box] &= ~(uncertain[box] | np.isin(components, excused))
    return reference, predicted


def compare_masks(
    reference_kji: Array,
    predicted_kji: Array,
    spacing_kji_mm: ArrayLike,
    tolerance_mm: float = PAPER_TOLERANCE_MM,
    distances: bool = True,
    annotated_kji: Array | None = None,
) -> Metrics:
    """Compares two boolean masks, in the annotated voxels only. Without ``distances``, HD95 and ASSD are skipped."""
    spacing = np.asarray(spacing_kji_mm, np.float64)
    masks = [mask for mask in (reference_kji, predicted_kji, annotated_kji) if mask is not None]
    if any(mask.dtype != bool or mask.ndim != 3 or mask.shape != reference_kji.shape for mask in masks):
        raise ValueError("the masks are not boolean 3D arrays of one shape")
    if spacing.shape != (3,) or not all(0 < mm < math.inf for mm in (*spacing, tolerance_mm)):
        raise ValueError("the three spacings and the tolerance are not all positive numbers")
    has_surfaces = annotated_kji is None or _holds_a_block(annotated_kji)
    if annotated_kji is not None:
        reference_kji, predicted_kji = reference_kji & annotated_kji, predicted_kji & annotated_kji
    box = _box_around(reference_kji, predicted_kji)
    if box is None:
        return Metrics(1.0, 1.0 if has_surfaces else math.nan, reference_ml=0.0, predicted_ml=0.0)

    reference_kji, predicted_kji = reference_kji[box], predicted_kji[box]
    in_reference, in_prediction = int(np.count_nonzero(reference_kji)), int(np.count_nonzero(predicted_kji))
    in_both = sum(int(np.count_nonzero(own & other)) for own, other in zip(reference_kji, predicted_kji, strict=True))
    dsc = 2 * in_both / (in_reference + in_prediction)
    if not has_surfaces:
        nsd, hd95_mm, assd_mm = math.nan, math.nan, math.nan
    elif not (in_reference and in_prediction):
        nsd, hd95_mm, assd_mm = 0.0, math.nan, math.nan
    else:
        annotated_kji = None if annotated_kji is None else annotated_kji[box]
        nsd, hd95_mm, assd_mm = _surface_metrics(
            reference_kji, predicted_kji, spacing, tolerance_mm, distances, annotated_kji
        )
    voxel_ml = float(spacing.prod()) / 1000
    return Metrics(dsc, nsd, hd95_mm, assd_mm, in_reference * voxel_ml, in_prediction * voxel_ml)


def dice(first: Array, second: Array) -> float:
    """The DSC of two masks, or of two label maps over all their labels together. It is 1 if both are empty."""
    agreed = first & second if first.dtype == second.dtype == bool else (first == second) & (first != 0)
    total = int(np.count_nonzero(first)) + int(np.count_nonzero(second))
    return 2 * int(np.count_nonzero(agreed)) / total if total else 1.0


def header_spacing_kji_mm(volume: Volume) -> Array:
    """The spacing in single precision, as the paper's scorer reads it from a NIfTI header.

    NSD jumps where a distance equals the tolerance, so 1.0000002 mm for 1 mm would change it in the second decimal.
    """
    spacing_mm, micrometres = volume.spacing_kji_mm, volume.spacing_kji_mm.round(3)
    # Only along an oblique axis does the matrix give the spacing with the rounding error of its direction.
    oblique = np.count_nonzero(volume.directions_ras, axis=0)[::-1] > 1
    spacing_mm = np.where(oblique & np.isclose(spacing_mm, micrometres, rtol=2e-6, atol=0), micrometres, spacing_mm)
    return spacing_mm.astype(np.float32).astype(np.float64)


def worst_slice(reference_kji: Array, predicted_kji: Array, organ: Organ) -> int:
    """The k at which the most annotated voxels disagree about the organ; among equals, where it is largest."""
    box, counts = organ_box(organ, reference_kji, predicted_kji), [(0, 0)] * len(reference_kji)
    masks = scored_masks(reference_kji[box], predicted_kji[box], organ)
    for k, (reference, own, other) in enumerate(zip(reference_kji[box], *masks, strict=True), box[0].start):
        counts[k] = int(np.count_nonzero((own != other) & (reference != NOT_ANNOTATED))), int(np.count_nonzero(own))
    return counts.index(max(counts))


def organ_box(organ: Organ, first_kji: Array, second_kji: Array) -> Box:
    """Holds the organ of both, or else one voxel. It looks slice by slice, which stays in the cache."""
    slices, in_plane = [], np.zeros(first_kji.shape[1:], bool)
    for k, (first, second) in enumerate(zip(first_kji, second_kji, strict=True)):
        if (either := organ.mask_in(first) | organ.mask_in(second)).any():
            slices.append(k)
            in_plane |= either
    return (slice(slices[0], slices[-1] + 1), *box) if (box := bounding_box(in_plane)) else _CORNER


def _surface_metrics(
    reference_kji: Array,
    predicted_kji: Array,
    spacing_kji_mm: Array,
    tolerance_mm: float,
    distances: bool,
    annotated_kji: Array | None,
) -> tuple[float, float, float]:
    limit_mm = math.inf if distances else tolerance_mm
    sides = surface_distances(reference_kji, predicted_kji, spacing_kji_mm, limit_mm, annotated_kji)
    if not (area_mm2 := sum(side.areas_mm2.sum() for side in sides)):
        return math.nan, math.nan, math.nan
    nsd = float(sum(side.areas_mm2[side.distances_mm <= tolerance_mm].sum() for side in sides) / area_mm2)
    if not distances or not all(side.areas_mm2.size for side in sides):
        return nsd, math.nan, math.nan
    assd_mm = float(sum((side.areas_mm2 * side.distances_mm).sum() for side in sides) / area_mm2)
    return nsd, max(side.percentile_mm(95) for side in sides), assd_mm


def _box_around(first_kji: Array, second_kji: Array) -> Box | None:
    """Holds all that is not zero in either, and the voxels next to that."""
    # From projections, because one more array of the scan's size would cost as much as the metrics.
    along_k = bounding_box(first_kji.max(axis=(1, 2)) | second_kji.max(axis=(1, 2)))
    in_plane = along_k and bounding_box(first_kji[along_k].max(axis=0) | second_kji[along_k].max(axis=0))
    return grown_box(along_k + in_plane, _ONE_VOXEL, first_kji.shape) if along_k and in_plane else None


def _holds_a_block(mask_kji: Array) -> bool:
    """Whether 2 x 2 x 2 voxels lie together anywhere, as they do not in single annotated slices."""
    blocks = mask_kji[1:] & mask_kji[:-1]
    blocks = blocks[:, 1:] & blocks[:, :-1]
    return bool((blocks[..., 1:] & blocks[..., :-1]).any())
