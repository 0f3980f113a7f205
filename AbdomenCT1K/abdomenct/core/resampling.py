"""Resampling a box out of a grid, one axis at a time.

Each axis is a matrix, so a box is a few rows of it: its voxels are exactly those that resampling the whole would give.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from abdomenct.core.volume import Array

Box = tuple[slice, ...]

_NEGLIGIBLE_WEIGHT = 1e-6
_SLAB_SLICES = 16


def axis_weights(source_size: int, target_size: int, order: int) -> Array:
    """The [target, source] matrix of spline interpolation between two grids whose outer edges coincide."""
    if source_size == target_size:
        return np.eye(source_size, dtype=np.float32)
    places = (np.arange(target_size) + 0.5) * (source_size / target_size) - 0.5
    impulses = np.eye(source_size, dtype=np.float32)
    weights = np.stack([ndimage.map_coordinates(row, [places], order=order, mode="nearest") for row in impulses], 1)
    weights[np.abs(weights) < _NEGLIGIBLE_WEIGHT] = 0
    return weights


def source_box(weights: list[Array], box: Box) -> Box:
    """The source voxels that a box of the target is made from."""
    return tuple(_span(matrix[rows].any(axis=0)) for matrix, rows in zip(weights, box, strict=True))


def target_box(weights: list[Array], box: Box) -> Box:
    """The target voxels that a box of the source has a part in."""
    return source_box([matrix.T for matrix in weights], box)


def resample(source: Array, weights: list[Array], box: Box) -> Array:
    """One box of the target, from the voxels of its ``source_box``."""
    first, second, third = (
        matrix[part] for matrix, part in zip(weights, zip(box, source_box(weights, box), strict=True), strict=True)
    )
    in_plane = np.empty((len(source), len(second), len(third)), np.float32)
    for start in range(0, len(source), _SLAB_SLICES):
        slab = np.ascontiguousarray(source[start : start + _SLAB_SLICES], np.float32)
        in_plane[start : start + _SLAB_SLICES] = second @ (slab @ third.T)
    return np.tensordot(first, in_plane, 1)


def bounding_box(mask: Array) -> Box | None:
    if not mask.any():
        return None
    axes = range(mask.ndim)
    return tuple(_span(mask.any(axis=tuple(other for other in axes if other != axis))) for axis in axes)


def grown_box(box: Box, margins: Array, shape: tuple[int, ...]) -> Box:
    return tuple(
        slice(max(0, part.start - int(margin)), min(size, part.stop + int(margin)))
        for part, margin, size in zip(box, np.ceil(margins), shape, strict=True)
    )


def whole_box(shape: tuple[int, ...]) -> Box:
    return tuple(slice(0, size) for size in shape)


def _span(present: ArrayLike) -> slice:
    found = np.flatnonzero(present)
    return slice(int(found[0]), int(found[-1]) + 1) if found.size else slice(0, 0)
