"""Gaussian sums between all pairs of voxels, in time that grows only with their number.

Voxels are pooled into the cells of a coarse grid, which is blurred: the bilateral grid of Paris and Durand.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from abdomenct.core.volume import Array

REACH_WIDTHS = 3.5
_BLOCK = 32


def blurred(values: Array, widths: Sequence[float] | Array) -> Array:
    """The Gaussian sum over the last axes of a float32 array, with widths in cells.

    As products with blocks of a band matrix, it is several times quicker than scipy's filter.
    """
    shape = values.shape
    for axis, width in enumerate(widths, values.ndim - len(widths)):
        size, reach = shape[axis], int(REACH_WIDTHS * width)
        if reach == 0:
            continue
        rows = values.reshape(math.prod(shape[:axis]), size, -1)
        values, band = np.empty(rows.shape, np.float32), _band(width, reach)
        for start in range(0, size, _BLOCK):
            stop = min(size, start + _BLOCK)
            first, last = max(0, start - reach), min(size, stop + reach)
            weights = band[: stop - start, first - start + reach : last - start + reach]
            if rows.shape[2] == 1:
                np.matmul(rows[:, first:last, 0], weights.T, out=values[:, start:stop, 0])
            else:
                np.matmul(weights, rows[:, first:last], out=values[:, start:stop])
    return values.reshape(shape)


def smoothed(values: Array, widths: Sequence[float] | Array) -> Array:
    """The Gaussian mean over the last axes."""
    totals = blurred(np.ones(values.shape[-len(widths) :], np.float32), widths)
    return np.asarray(blurred(values.astype(np.float32, copy=False), widths) / totals)


def cell_numbers(shape: tuple[int, ...], cell_voxels: Sequence[int], stride: int = 1) -> tuple[Array, tuple[int, ...]]:
    """For each voxel, ``stride`` times the number of its cell; and the shape of the grid of cells."""
    grid_shape = tuple(-(-size // cell) for size, cell in zip(shape, cell_voxels, strict=True))
    steps = [stride * (math.prod(grid_shape[axis + 1 :])) for axis in range(len(shape))]
    along_axes = [np.arange(size) // cell * step for size, cell, step in zip(shape, cell_voxels, steps, strict=True)]
    return functools.reduce(np.add.outer, along_axes), grid_shape


def pooled(cells: Array, weights: Array | None, grid_shape: tuple[int, ...]) -> Array:
    sums = np.bincount(cells.ravel(), None if weights is None else weights.ravel(), (math.prod(grid_shape)))
    return sums.astype(np.float32).reshape(grid_shape)


@functools.lru_cache(maxsize=32)
def _band(width: float, reach: int) -> Array:
    """The weights of a block of cells on itself and on ``reach`` cells to either side."""
    offsets = np.arange(-reach, _BLOCK + reach) - np.arange(_BLOCK)[:, None]
    # Cut off, because numbers too small for single precision slow a processor down many times over.
    return np.asarray(np.exp(-0.5 * (offsets / width) ** 2) * (np.abs(offsets) <= reach), np.float32)
