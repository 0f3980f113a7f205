"""Blurring and resampling as one matrix product for each axis, which on small arrays is far quicker than scipy."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from abdomenct.core.volume import Array

_THIN_SLICES = 2  # To one slice of the output.


def transform(voxels: Array, matrices: Sequence[Array]) -> Array:
    """Applies an (output size, input size) matrix along each of the three axes."""
    along_k, along_j, along_i = matrices
    if along_k.shape[1] >= _THIN_SLICES * len(along_k):
        return _in_plane(_merged_slices(voxels, along_k), along_j, along_i)
    planes = _in_plane(np.ascontiguousarray(voxels, np.float32), along_j, along_i)
    return np.asarray((along_k @ planes.reshape(len(planes), -1)).reshape(-1, *planes.shape[1:]))


def _in_plane(voxels: Array, along_j: Array, along_i: Array) -> Array:
    return np.asarray(along_j @ (voxels.reshape(-1, voxels.shape[2]) @ along_i.T).reshape(*voxels.shape[:2], -1))


def _merged_slices(voxels: Array, along_k: Array) -> Array:
    """Each output slice reads only the few that it is made of, which stay in the processor's cache."""
    merged = np.empty((len(along_k), *voxels.shape[1:]), np.float32)
    for weights, plane in zip(along_k, merged, strict=True):
        used = np.flatnonzero(weights)
        band = slice(used[0], used[-1] + 1)
        plane.reshape(-1)[:] = weights[band] @ np.ascontiguousarray(voxels[band], np.float32).reshape(-1, plane.size)
    return merged


def interpolation(positions: Array, size: int, width: float = 1.0) -> Array:
    """The matrix that samples an axis at ``positions``, linearly. A ``width`` over 1 averages, against aliasing."""
    distances = np.abs(np.clip(positions, 0, size - 1)[:, None] - np.arange(size))
    return _normalised(np.clip((width + 1) / 2 - distances, 0, 1))


def blur(voxels: Array, sigma_voxels: float | Array) -> Array:
    sigmas = np.broadcast_to(sigma_voxels, 3)
    return transform(voxels, [_gaussian(n, round(float(s), 1)) for n, s in zip(voxels.shape, sigmas, strict=True)])


@lru_cache(maxsize=256)
def _gaussian(size: int, sigma: float) -> Array:
    sigmas_apart = np.abs(np.arange(size)[:, None] - np.arange(size)) / max(sigma, 0.01)
    # Cut off, because products of the far tails are denormal numbers, which are slow.
    return _normalised(np.where(sigmas_apart < 4, np.exp(-0.5 * np.minimum(sigmas_apart, 4) ** 2), 0))


def _normalised(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
