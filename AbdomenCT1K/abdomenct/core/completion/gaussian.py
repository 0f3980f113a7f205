"""Gaussian sums between all pairs of voxels, in time that grows only with their number.

Voxels are pooled into the cells of a coarse grid, which is blurred: the bilateral grid of Paris and Durand.
"""

import functools
from collections.abc import Sequence

import numpy as np

from abdomenct.core.volume import Array

_REACH_WIDTHS = 3.5


def blurred(values: Array, widths: Sequence[float]) -> Array:
    """The Gaussian sum over the last axes, with widths in cells. As matrix products, it beats any filter of scipy's."""
    shape = values.shape
    for axis, width in enumerate(widths, values.ndim - len(widths)):
        weights = _weights(shape[axis], float(width))
        if axis == len(shape) - 1:
            values = values.reshape(-1, shape[axis]) @ weights
        else:
            values = weights @ values.reshape(int(np.prod(shape[:axis])), shape[axis], -1)
    return values.reshape(shape)


def smoothed(values: Array, widths: Sequence[float]) -> Array:
    """The Gaussian mean over the last axes."""
    totals = [
        _weights(size, float(width)).sum(0) for size, width in zip(values.shape[-len(widths) :], widths, strict=True)
    ]
    return np.asarray(
        blurred(values.astype(np.float32, copy=False), widths) / functools.reduce(np.multiply.outer, totals)
    )


def cell_numbers(shape: tuple[int, ...], cell_voxels: Sequence[int], stride: int = 1) -> tuple[Array, tuple[int, ...]]:
    """For each voxel, ``stride`` times the number of its cell; and the shape of the grid of cells."""
    grid_shape = tuple(-(-size // cell) for size, cell in zip(shape, cell_voxels, strict=True))
    steps = [stride * int(np.prod(grid_shape[axis + 1 :])) for axis in range(len(shape))]
    along_axes = [np.arange(size) // cell * step for size, cell, step in zip(shape, cell_voxels, steps, strict=True)]
    return functools.reduce(np.add.outer, along_axes), grid_shape


def pooled(cells: Array, weights: Array | None, grid_shape: tuple[int, ...]) -> Array:
    sums = np.bincount(cells.ravel(), None if weights is None else weights.ravel(), int(np.prod(grid_shape)))
    return sums.astype(np.float32).reshape(grid_shape)


def _weights(size: int, width: float) -> Array:
    offsets = np.arange(1 - size, size, dtype=np.float32) / np.float32(max(width, 1e-3))
    # Cut off, because numbers too small for single precision slow the processor down a hundredfold.
    bell = np.exp(-0.5 * np.minimum(offsets**2, 50)) * (np.abs(offsets) <= _REACH_WIDTHS)
    return np.ndarray((size, size), np.float32, bell, (size - 1) * 4, (-4, 4)).copy()
