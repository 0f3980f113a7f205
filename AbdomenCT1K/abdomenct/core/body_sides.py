"""Splitting the mask of a paired organ into the patient's left and right."""

from collections.abc import Callable

import numpy as np

from abdomenct.core.anatomy import ANATOMY, NEIGHBOURS
from abdomenct.core.deferred import ndimage
from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.resampling import bounding_box
from abdomenct.core.scheme import SIDE_CODES, LabelScheme
from abdomenct.core.volume import Array, Volume

# The case's CT or, as uint8, other labels of it in the scheme. A function is called only if a single organ needs it.
Guide = Volume | Callable[[], Volume | None] | None

_BODY_HU = -500
_PAIR_APART_MM = 60.0  # No two parts of one kidney have their centres this far apart.
WIDEST_SINGLE_MM = 110.0
_SUBSTANTIAL_SHARE = 0.2
_ISTHMUS_REACH_MM = 20.0
# How far right of the midline an organ's median lies. The liver's is not its centroid, which the left lobe pulls left.
_OFFSETS_MM = {
    "liver": 75, "aorta": -10, "inferior vena cava": 25, "stomach": NEIGHBOURS["stomach"].right_mm,
    **{name: ANATOMY[name].right_mm for name in ("spleen", "pancreas")},
    **{f"{side} kidney": ANATOMY["kidney"].on_side(side).right_mm for side in SIDE_CODES},
}  # fmt: skip


class UnknownSideError(AbdomenCTError):
    """One organ of a pair, with nothing to show where the midline is."""


def split_by_side(mask: Array, labels: Volume, scheme: LabelScheme, scan: Guide = None) -> tuple[Array, Array]:
    """The left and the right part of a mask on the grid of ``labels``, which hold the case's other organs.

    A connected component goes whole to the side of its centre. A horseshoe kidney is cut at its isthmus.
    """
    right = np.zeros(mask.shape, bool)
    if box := bounding_box(mask):
        components = ndimage.label(mask[box], np.ones((3, 3, 3)))[0][mask[box]] - 1
        places_kji = np.argwhere(mask[box]) + [part.start for part in box]
        x_mm = _rightwards_mm(places_kji, labels)
        sizes = np.bincount(components)
        centres_mm = np.bincount(components, x_mm) / sizes
        main_mm = centres_mm[sizes >= _SUBSTANTIAL_SHARE * sizes.max()]
        midline_mm = _midline_mm(x_mm, main_mm, labels, scheme, scan)
        is_right = (centres_mm > midline_mm)[components]
        largest = components == sizes.argmax()
        share = np.mean(x_mm[largest] > midline_mm)
        if np.ptp(x_mm[largest]) > WIDEST_SINGLE_MM and _SUBSTANTIAL_SHARE < share < 1 - _SUBSTANTIAL_SHARE:
            is_right[largest] = x_mm[largest] > _isthmus_mm(x_mm[largest], midline_mm, labels)
        right[tuple(places_kji[is_right].T)] = True
    return mask & ~right, right


def _midline_mm(x_mm: Array, centres_mm: Array, labels: Volume, scheme: LabelScheme, scan: Guide) -> float:
    """From the pair itself if both are there, which holds even in a scan that is cropped to one side."""
    if np.ptp(centres_mm) > _PAIR_APART_MM:
        return float(centres_mm.min() + centres_mm.max()) / 2
    guide = scan() if callable(scan) else scan
    is_ct = guide and guide.voxels_kji.dtype != np.uint8
    if guide and is_ct and (body_mm := _centre_mm(guide.voxels_kji[::4, ::4, ::4] > _BODY_HU, guide, 4)) is not None:
        return body_mm
    estimates_mm = [
        centre_mm - offset_mm
        for landmarks in ([labels, guide] if guide and not is_ct else [labels])
        for name, offset_mm in _OFFSETS_MM.items()
        if (organ := scheme.find(name)) and not organ.paired
        if (centre_mm := _centre_mm(organ.mask_in(landmarks.voxels_kji[::2, ::2, ::2]), landmarks, 2)) is not None
    ]
    if estimates_mm:
        return float(np.median(estimates_mm))
    if np.ptp(x_mm) > WIDEST_SINGLE_MM:
        return float(x_mm.min() + x_mm.max()) / 2
    raise UnknownSideError("Neither a scan nor another organ shows on which side a single organ lies; give the scan.")


def _centre_mm(sample: Array, grid: Volume, step: int) -> float | None:
    return float(np.median(_rightwards_mm(np.argwhere(sample) * step, grid))) if sample.any() else None


def _rightwards_mm(places_kji: Array, grid: Volume) -> Array:
    return np.asarray(places_kji @ grid.ijk_to_ras[0, 2::-1] + grid.ijk_to_ras[0, 3])


def _isthmus_mm(x_mm: Array, midline_mm: float, grid: Volume) -> float:
    """The thinnest sagittal section near the midline; of several as thin, the nearest."""
    step_mm = np.abs(grid.ijk_to_ras[0, :3]).max()
    steps = np.rint((x_mm - x_mm.min()) / step_mm).astype(int)
    areas = np.bincount(steps)
    off_mm = x_mm.min() + np.arange(len(areas)) * step_mm - midline_mm
    near = np.abs(off_mm) <= max(_ISTHMUS_REACH_MM, step_mm)
    thinnest_mm = off_mm[near & (areas <= 1.1 * areas[near].min())]
    return midline_mm + float(thinnest_mm[np.abs(thinnest_mm).argmin()] + step_mm / 2)
