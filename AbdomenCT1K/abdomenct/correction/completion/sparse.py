"""Sparse labels from full ones, as in the paper's weakly supervised benchmark."""

import numpy as np

from abdomenct.core.errors import UsageError
from abdomenct.core.images import Image, as_labels, like
from abdomenct.core.scheme import NOT_ANNOTATED, is_sparse
from abdomenct.core.volume import Volume

_TOWARDS = {"axial": "SI", "coronal": "AP", "sagittal": "RL"}
_MOST_DRAWN_SHARE = 0.7


def plane_axis(volume: Volume, plane: str) -> int:
    """The axis of ``voxels_kji`` that axial, coronal or sagittal slices are stacked along."""
    if plane not in _TOWARDS:
        raise UsageError(f"'{plane}' is not a plane; choose from {', '.join(_TOWARDS)}.")
    return next(axis for axis, side in enumerate(volume.orientation[::-1]) if side in _TOWARDS[plane])


def make_sparse(labels: Image, rate: float, plane: str = "axial", offset: float = 0.5) -> Image:
    """Keeps that share of the scan's slices, evenly spaced, and fills the others with 255.

    The scan is cut into equal runs of slices, and ``offset`` is how far into each run the kept one lies.
    """
    if not (0 < rate <= 1 and 0 <= offset < 1):
        raise UsageError(f"A rate of {rate:g} or an offset of {offset:g} is out of range; give shares such as 0.15.")
    whole = as_labels(labels, None, "The label map")
    axis = plane_axis(whole, plane)
    size = whole.voxels_kji.shape[axis]
    count = max(1, round(rate * size))
    kept = ((np.arange(count) + offset) * size / count).astype(int)
    sparse_kji = np.full(whole.voxels_kji.shape, NOT_ANNOTATED, np.uint8)
    np.moveaxis(sparse_kji, axis, 0)[kept] = np.moveaxis(whole.voxels_kji, axis, 0)[kept]
    return like(labels, whole.with_voxels(sparse_kji))


def as_sparse(labels: Volume) -> Volume | None:
    """With 255 on every slice that was not annotated, or None if the labels are whole but for small parts."""
    axis = plane_axis(labels, "axial")
    slices = np.moveaxis(labels.voxels_kji, axis, 0)
    if is_sparse(slices):
        return labels if (slices.min(axis=(1, 2)) != NOT_ANNOTATED).mean() <= _MOST_DRAWN_SHARE else None
    is_drawn = slices.any(axis=(1, 2))
    drawn = np.flatnonzero(is_drawn)
    if not drawn.size:
        return None
    # Whole organs fill a run of slices. Drawn ones stand apart, and an empty slice may then be one that nobody saw.
    runs = 1 + np.count_nonzero(np.diff(drawn) > 1)
    if runs < len(drawn) and (runs < 3 or len(drawn) > _MOST_DRAWN_SHARE * (np.ptp(drawn) + 1)):
        return None
    sparse_kji = labels.voxels_kji.copy()
    np.moveaxis(sparse_kji, axis, 0)[~is_drawn] = NOT_ANNOTATED
    return labels.with_voxels(sparse_kji)
