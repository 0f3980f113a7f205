"""Removing a prediction's stray islands. In doubt a piece stays: a reader sees an extra piece, but not a lost one."""

import numpy as np
from scipy import ndimage

from abdomenct.core.patches import absolute
from abdomenct.core.resampling import Box, bounding_box
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.core.volume import Array

_LARGE_SHARE = 0.25  # Of the organ's largest piece. A piece this large stays wherever it is.
_SMALL_SHARE = 0.01  # A piece this large stays if it is near one that does.
_NEAR_MM = 20.0


def remove_islands(labels: Array, spacing_mm: Array, scheme: LabelScheme) -> None:
    """Works in place. ``spacing_mm`` is in the array's axis order."""
    labelled = bounding_box(labels)  # A long scan is passed over once, not once for each organ.
    if labelled is None:
        return
    for organ in scheme.organs:
        if inner := bounding_box(labels[labelled] == organ.value):
            box = absolute(inner, labelled)
            mask = labels[box] == organ.value
            labels[box][mask & ~_kept(mask, box, labels.shape, spacing_mm, organ)] = 0


def count_whole_organs(labels: Array, spacing_mm: Array, organ: Organ) -> int:
    """How many of the organ there are pieces large enough for: at most one, or two of a paired organ."""
    box = bounding_box(labels == organ.value)
    if box is None:
        return 0
    _, volumes_ml = _pieces(labels[box] == organ.value, spacing_mm)
    # A small piece beside one kidney is more likely a stray than the other kidney.
    least_ml = max(organ.smallest_ml, _LARGE_SHARE * volumes_ml.max())
    return min(organ.count, int(np.count_nonzero(volumes_ml[1:] >= least_ml)))


def _pieces(mask: Array, spacing_mm: Array) -> tuple[Array, Array]:
    """The mask's pieces numbered from 1, and the volume of each number."""
    pieces, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    return pieces, np.bincount(pieces[mask]) * np.prod(spacing_mm) / 1000


def _kept(mask: Array, box: Box, scan_shape: tuple[int, ...], spacing_mm: Array, organ: Organ) -> Array:
    pieces, volumes_ml = _pieces(mask, spacing_mm)
    large_enough = volumes_ml >= organ.smallest_ml
    # The scan's edge can leave any sliver of a real organ.
    for axis, (part, size) in enumerate(zip(box, scan_shape, strict=True)):
        for index, at_edge in ((0, part.start == 0), (-1, part.stop == size)):
            if at_edge:
                large_enough[pieces.take(index, axis)] = True
    large_enough[0] = False
    by_size = [piece for piece in np.argsort(-volumes_ml) if large_enough[piece]]
    keep = large_enough & (volumes_ml >= _LARGE_SHARE * volumes_ml.max())
    keep[by_size[: organ.count]] = True
    doubtful = ~keep & (volumes_ml >= _SMALL_SHARE * volumes_ml.max())
    if doubtful.any():
        near = ndimage.maximum_filter(keep[pieces], 2 * np.ceil(_NEAR_MM / spacing_mm).astype(int) + 1)
        keep |= doubtful & (np.bincount(pieces[near], minlength=len(keep)) > 0)
    return np.asarray(keep[pieces])
