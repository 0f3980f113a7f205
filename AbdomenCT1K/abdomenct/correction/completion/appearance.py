"""What an organ looks like beside its surroundings, learnt from drawn slices and separately for each place on them.

The liver borders on fat here and on heart there, so one histogram for the whole organ would say little.
"""

import numpy as np

from abdomenct.core.volume import Array
from abdomenct.correction.completion.gaussian import blurred, cell_numbers, pooled, smoothed

_LOWEST_HU, _BIN_HU, _BINS = -200, 10, 60
_DENOISING_MM = 1.0
_PLACE_MM, _PLACE_HU = 5.0, 12.0  # The widths over which a drawn voxel counts as an example.
_CELL_MM = 3.0
_NEAR_OUTLINE_MM = 4.5  # Voxels by the outline show where this person draws the line, so they count most.
_WHOLE_SLICE_SHARE = 0.17
_UNSEEN_DENSITY = 0.02 / _BINS
_MOST_LOG_RATIO = 6.0


def denoised(slices_hu: Array, plane_spacing_mm: Array) -> Array:
    return smoothed(slices_hu.clip(-400, 600), _DENOISING_MM / plane_spacing_mm)


def appearance(slices_hu: Array, drawn_hu: Array, drawn_depths_mm: Array, plane_spacing_mm: Array) -> Array:
    """The log-likelihood ratio of each voxel in ``slices_hu``. All arrays are stacks of slices of one size."""
    cell_pixels = np.maximum(1, np.rint(_CELL_MM / plane_spacing_mm)).astype(int)
    places, places_shape = cell_numbers(slices_hu.shape[1:], cell_pixels.tolist(), _BINS)
    cells = places + _bins(drawn_hu)
    weights = np.exp(-np.abs(drawn_depths_mm) / _NEAR_OUTLINE_MM)
    inside = drawn_depths_mm > 0
    widths = [*(_PLACE_MM / plane_spacing_mm / cell_pixels), _PLACE_HU / _BIN_HU]
    organ, surroundings = (
        _densities(blurred(pooled(cells, weights * side, (*places_shape, _BINS)), widths)) for side in (inside, ~inside)
    )
    ratios = np.log((organ + _UNSEEN_DENSITY) / (surroundings + _UNSEEN_DENSITY))
    ratios = ratios.clip(-_MOST_LOG_RATIO, _MOST_LOG_RATIO)
    return np.asarray(ratios.take(places + _bins(slices_hu)))


def _densities(counts: Array) -> Array:
    """Where a place has few voxels of a kind, those of the whole slice stand in."""
    overall = counts.sum(axis=(0, 1))
    counts = counts + overall * (_WHOLE_SLICE_SHARE * counts.sum(axis=2).max() / max(overall.sum(), 1e-6))
    return np.asarray(counts / np.maximum(counts.sum(axis=2, keepdims=True), 1e-6))


def _bins(values_hu: Array) -> Array:
    return np.asarray(((values_hu - _LOWEST_HU) / _BIN_HU).clip(0, _BINS - 1).astype(np.uint8))
