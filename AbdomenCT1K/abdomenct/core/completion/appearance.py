"""What an organ looks like beside its surroundings, learnt from drawn slices and separately for each place on them.

The liver borders on fat here and on heart there, so one histogram for the whole organ would say little.
"""

import numpy as np

from abdomenct.core.completion.gaussian import blurred, cell_numbers, pooled, smoothed
from abdomenct.core.completion.tuning import T
from abdomenct.core.volume import Array

_LOWEST_HU, _BIN_HU, _BINS = -200, 10, 60


def denoised(slices_hu: Array, plane_spacing_mm: Array) -> Array:
    return smoothed(slices_hu.clip(-400, 600), T.denoise / plane_spacing_mm)


def appearance(slices_hu: Array, drawn_hu: Array, drawn_depths_mm: Array, plane_spacing_mm: Array) -> Array:
    """The log-likelihood ratio of each voxel in ``slices_hu``. All arrays are stacks of slices of one size."""
    cell_pixels = np.maximum(1, np.rint(0.6 * T.look_mm / plane_spacing_mm)).astype(int)
    places, places_shape = cell_numbers(slices_hu.shape[1:], cell_pixels.tolist(), _BINS)
    cells = places + _bins(drawn_hu)
    weights = np.exp(-np.abs(drawn_depths_mm) / T.look_band)
    inside = drawn_depths_mm > 0
    widths = [*(T.look_mm / plane_spacing_mm / cell_pixels), T.look_hu / _BIN_HU]
    organ, surroundings = (
        _densities(blurred(pooled(cells, weights * side, (*places_shape, _BINS)), widths)) for side in (inside, ~inside)
    )
    ratios = np.log((organ + T.look_floor / _BINS) / (surroundings + T.look_floor / _BINS))
    ratios = ratios.clip(-T.look_clip, T.look_clip * T.look_pos) * T.look
    return np.asarray(ratios.take(places + _bins(slices_hu)))


def _densities(counts: Array) -> Array:
    """Where a place has few voxels of a kind, those of the whole slice stand in."""
    overall = counts.sum(axis=(0, 1))
    counts = counts + overall * (T.look_global * counts.sum(axis=2).max() / max(overall.sum(), 1e-6))
    return np.asarray(counts / np.maximum(counts.sum(axis=2, keepdims=True), 1e-6))


def _bins(values_hu: Array) -> Array:
    return np.asarray(((values_hu - _LOWEST_HU) / _BIN_HU).clip(0, _BINS - 1).astype(np.uint8))
