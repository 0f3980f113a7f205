"""Resampling a box out of a grid, one axis at a time.

Each axis is a matrix, so a box is a few rows of it: its voxels are exactly those that resampling the whole would give.
"""

import functools

import numpy as np
from numpy.typing import ArrayLike

from abdomenct.core.deferred import ndimage
from abdomenct.core.memory import HOST, Held, Memory
from abdomenct.core.volume import Array

Box = tuple[slice, ...]

_NEGLIGIBLE_WEIGHT = 1e-6
_IMPULSE_PERIOD = 64
_SLAB_SLICES = 16
_THIN_SLICES = 1.5  # Source slices for each of the target's.


@functools.lru_cache(16)  # A scan's two in-plane axes share one, and so do the scans of one site.
def axis_weights(source_size: int, target_size: int, order: int) -> Array:
    """The [target, source] matrix of spline interpolation between two grids whose outer edges coincide.

    Callers share it, and must not change it.
    """
    if source_size == target_size:
        return np.eye(source_size, dtype=np.float32)
    places = (np.arange(target_size) + 0.5) * (source_size / target_size) - 0.5
    # An impulse's response dies away within a few voxels, so impulses that lie far apart share one interpolation.
    sources = np.arange(source_size)
    combs = (sources % _IMPULSE_PERIOD == np.arange(min(source_size, _IMPULSE_PERIOD))[:, None]).astype(np.float32)
    responses = np.stack([ndimage.map_coordinates(comb, [places], order=order, mode="nearest") for comb in combs], 1)
    weights = responses.take(sources % _IMPULSE_PERIOD, 1)
    weights[np.abs(places[:, None] - sources) >= _IMPULSE_PERIOD / 2] = 0
    weights[np.abs(weights) < _NEGLIGIBLE_WEIGHT] = 0
    return weights


def source_box(weights: list[Array], box: Box) -> Box:
    """The source voxels that a box of the target is made from."""
    return tuple(_span(matrix[rows].any(axis=0)) for matrix, rows in zip(weights, box, strict=True))


def target_box(weights: list[Array], box: Box) -> Box:
    """The target voxels that a box of the source has a part in."""
    return source_box([matrix.T for matrix in weights], box)


def resample(
    source: Held, weights: list[Array], box: Box, memory: Memory = HOST, limits: tuple[float, float] | None = None
) -> Held:
    """One box of the target, from the voxels of its ``source_box``, which are first clipped to ``limits``."""
    parts = zip(box, source_box(weights, box), strict=True)
    first, *others = (matrix[part] for matrix, part in zip(weights, parts, strict=True))
    second, third = map(memory.floats, others)

    def across(matrix: Array, slab: Held) -> Held:
        flat = memory.floats(matrix) @ slab.reshape(len(slab), slab.shape[1] * slab.shape[2])
        return flat.reshape(len(matrix), *slab.shape[1:])

    # Most of the work is in plane, so that is done on the side that has fewer slices.
    merges_first = len(source) >= _THIN_SLICES * len(first)
    in_plane = memory.zeros((len(first) if merges_first else len(source), len(second), len(third)))
    slabs = [slice(start, start + _SLAB_SLICES) for start in range(0, len(in_plane), _SLAB_SLICES)]
    if not merges_first:
        for slab in slabs:
            slices = memory.floats(source[slab])
            in_plane[slab] = second @ ((slices.clip(*limits) if limits else slices) @ third.T)
        return across(first, in_plane)
    # A slab's thin slices can take hundreds of megabytes, so all slabs share one array, and no step copies it.
    uses = [np.flatnonzero(first[slab].any(axis=0)).tolist() for slab in slabs]
    thin = memory.zeros((max(map(len, uses), default=0), *source.shape[1:]))
    for slab, used in zip(slabs, uses, strict=True):
        for plane, index in zip(thin, used, strict=False):
            memory.store(plane, source[index])
            if limits:
                memory.library.clip(plane, *limits, out=plane)
        in_plane[slab] = second @ (across(first[slab][:, used], thin[: len(used)]) @ third.T)
    return in_plane


def bounding_box(mask: Array) -> Box | None:
    """The box of everything but zeros."""
    holds_any = np.max if mask.dtype == np.uint8 and mask.size else np.any  # On labels, it is ten times as fast.
    first = _span(holds_any(mask, axis=tuple(range(1, mask.ndim))))
    if first.start == first.stop:
        return None
    rest = bounding_box(np.asarray(holds_any(mask[first], axis=0))) if mask.ndim > 1 else None
    return (first, *(rest or ()))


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
