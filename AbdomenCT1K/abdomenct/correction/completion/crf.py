"""A fully connected CRF (Krähenbühl and Koltun, 2011): mean field, Potts penalties, symmetric normalisation.

Only uncertain voxels are updated. The others keep their label, and still speak to all the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from abdomenct.core.patches import union
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.volume import Array, Volume
from abdomenct.correction.completion.gaussian import REACH_WIDTHS, blurred, cell_numbers, pooled
from abdomenct.correction.completion.probabilities import CERTAIN, Probabilities

Widths = float | tuple[float, float, float]  # One for all axes, or one for each of the array's.
Reader = Callable[[Array], Array]  # From the cells of a grid to the uncertain voxels.

# The size of a grid's cells, in widths of its kernel.
_SMOOTHNESS_CELL, _PRECISE_SMOOTHNESS_CELL = 1.0, 0.45
_BILATERAL_CELL, _PRECISE_BILATERAL_CELL = 1.2, 1.0
_NEGLIGIBLE_VOXELS = 1e-3
_MARGIN_WIDTHS = 2.0


@dataclass(frozen=True)
class CrfSettings:
    smoothness_weight: float
    smoothness_mm: Widths
    bilateral_weight: float
    bilateral_mm: Widths
    bilateral_hu: float
    window_hu: tuple[float, float]
    iterations: int
    precise: bool = False  # Finer sums, in about twice the time.

    @property
    def certain_lead(self) -> float:
        """Neighbours can add about the two weights to a label, so one that leads by more always wins."""
        return self.smoothness_weight + self.bilateral_weight


BAND_SETTINGS = CrfSettings(3.5, 1.5, 2.5, 5.0, 30.0, (-160.0, 300.0), iterations=3)


def paper_settings(spacing_mm: Array) -> CrfSettings:
    """The AbdomenCT-1K paper's, whose widths are 5 voxels and 5 of 255 grey levels."""
    first, second, third = (5 * float(mm) for mm in spacing_mm)
    widths_mm = (first, second, third)
    return CrfSettings(2.0, widths_mm, 3.0, widths_mm, 5 * 400 / 255, (-160.0, 240.0), iterations=5, precise=True)


def mean_field(
    log_odds: Array,
    scan_hu: Array,
    spacing_mm: Array,
    settings: CrfSettings,
    progress: Progress = NO_LISTENER,
    sway: Array | None = None,
) -> None:
    """Updates ``log_odds`` in place: for each organ along its first axis, the odds against the background.

    The array is C-contiguous float32, and its other axes are those of ``scan_hu`` and ``spacing_mm``.
    ``sway`` scales, from 0 to 1, what each voxel hears from the others.
    """
    flat = log_odds.reshape(len(log_odds), -1)
    labels, uncertain = _leaders(flat, settings.certain_lead if sway is None else settings.certain_lead * sway.ravel())
    if not uncertain.size:
        return
    unary = flat[:, uncertain]
    labels[uncertain] = 0
    grid = _smoothness_grid(scan_hu.shape, spacing_mm, settings)
    read = _nearest_reader(grid, uncertain)
    smoothness = _Kernel(grid, settings.smoothness_weight, labels, len(flat), uncertain, read)
    grid = _bilateral_grid(scan_hu, spacing_mm, settings)
    read = _linear_reader(grid, uncertain, scan_hu.shape) if settings.precise else _nearest_reader(grid, uncertain)
    bilateral = _Kernel(grid, settings.bilateral_weight, labels, len(flat), uncertain, read)
    current, swayed = unary, 1.0 if sway is None else sway.ravel()[uncertain]
    for iteration in range(settings.iterations):
        progress.update("Fitting the outlines to the scan", iteration / settings.iterations)
        beliefs = organ_probabilities(current)
        current = unary + swayed * (smoothness.support(beliefs) + bilateral.support(beliefs))
    flat[:, uncertain] = current


def organ_probabilities(log_odds: Array) -> Array:
    odds = np.exp(log_odds.clip(-20, 60))
    return np.asarray(odds / (1 + odds.sum(axis=0)))


def _leaders(log_odds: Array, certain_lead: float | Array) -> tuple[Array, Array]:
    """Each voxel's likeliest label, with 0 for the background; and the voxels where the CRF could change it."""
    if len(log_odds) == 1:
        return (log_odds[0] > 0).view(np.uint8), np.flatnonzero(np.abs(log_odds[0]) < certain_lead)
    labels = np.zeros(log_odds.shape[1], np.uint8)
    best, second = np.zeros(len(labels), np.float32), np.full(len(labels), -np.inf, np.float32)
    for label, organ in enumerate(log_odds, 1):
        labels[organ > best] = label
        np.maximum(second, np.minimum(best, organ), out=second)
        np.maximum(best, organ, out=best)
    return labels, np.flatnonzero(best - second < certain_lead)


@dataclass(frozen=True)
class _Grid:
    cells: Array  # Each voxel's, flat.
    shape: tuple[int, ...]
    widths: list[float]  # In cells.
    cell_voxels: list[int]


class _Kernel:
    """Pools the certain voxels once. ``labels`` is 0 wherever it is uncertain."""

    def __init__(
        self, grid: _Grid, weight: float, labels: Array, organ_count: int, uncertain: Array, read: Reader
    ) -> None:
        self._shape, self._widths, self._cells, self._read = grid.shape, grid.widths, grid.cells[uncertain], read
        counts = pooled(grid.cells, None, grid.shape)
        density = np.maximum(blurred(counts, grid.widths), 1)
        self._scale, self._gain = 1 / np.sqrt(density), weight / np.sqrt(read(density))
        self._certain = [pooled(grid.cells[labels == 1 + organ], None, grid.shape) for organ in range(organ_count)]
        self._from_all = self._heard(counts)

    def support(self, beliefs: Array) -> Array:
        """How much more all voxels speak for each organ than for the background, at the uncertain ones."""
        for_organs = np.empty_like(beliefs)
        for heard, certain, belief in zip(for_organs, self._certain, beliefs, strict=True):
            sums = certain.copy()
            np.add.at(sums.reshape(-1), self._cells, belief)
            heard[:] = self._heard(sums) if len(beliefs) == 1 else self._heard_nearby(sums)
        return np.asarray(for_organs - (self._from_all - for_organs.sum(axis=0)))

    def _heard(self, sums: Array) -> Array:
        sums *= self._scale
        return np.asarray(self._gain * self._read(blurred(sums, self._widths)))

    def _heard_nearby(self, sums: Array) -> Array:
        """The same for one of several organs, which leaves most of the grid empty."""
        if box := bounding_box(sums > _NEGLIGIBLE_VOXELS):
            box = grown_box(box, REACH_WIDTHS * np.array(self._widths), self._shape)
            sums[box] = blurred(sums[box] * self._scale[box], self._widths)
        return np.asarray(self._gain * self._read(sums))


def _smoothness_grid(shape: tuple[int, ...], spacing_mm: Array, settings: CrfSettings) -> _Grid:
    widths_voxels = np.divide(settings.smoothness_mm, spacing_mm)
    return _spatial_grid(
        shape, widths_voxels, _PRECISE_SMOOTHNESS_CELL if settings.precise else _SMOOTHNESS_CELL, 1, False
    )


def _bilateral_grid(scan_hu: Array, spacing_mm: Array, settings: CrfSettings) -> _Grid:
    low, high = settings.window_hu
    cell_widths = _PRECISE_BILATERAL_CELL if settings.precise else _BILATERAL_CELL
    bin_hu = cell_widths * settings.bilateral_hu
    bins = int((high - low) / bin_hu) + 1
    grid = _spatial_grid(
        scan_hu.shape, np.divide(settings.bilateral_mm, spacing_mm), cell_widths, bins, settings.precise
    )
    levels = scan_hu.clip(low, high, dtype=np.float32)
    levels -= low
    levels /= bin_hu
    np.add(grid.cells, np.minimum(levels.astype(np.uint16), bins - 1).ravel(), out=grid.cells)
    return replace(grid, shape=(*grid.shape, bins), widths=[*grid.widths, math.sqrt(cell_widths**-2 - 1 / 6)])


def _spatial_grid(shape: tuple[int, ...], widths_voxels: Array, cell_widths: float, stride: int, linear: bool) -> _Grid:
    cell_voxels = np.maximum(1, np.rint(widths_voxels * cell_widths)).astype(int)
    # Pooling and reading back each blur by the variance of a place in its cell; reading linearly, by twice that.
    variances = np.maximum(widths_voxels**2 - (cell_voxels**2 - 1) * (3 if linear else 2) / 12, 0)
    cells, grid_shape = cell_numbers(shape, cell_voxels.tolist(), stride)
    return _Grid(cells.ravel(), grid_shape, (np.sqrt(variances) / cell_voxels).tolist(), cell_voxels.tolist())


def _nearest_reader(grid: _Grid, voxels: Array) -> Reader:
    cells = grid.cells[voxels]
    return lambda values: values.take(cells)


def _linear_reader(grid: _Grid, voxels: Array, shape: tuple[int, ...]) -> Reader:
    """Interpolates between the eight cells around each voxel."""
    corners, weights = [grid.cells[voxels].astype(np.int32)], [np.ones(len(voxels), np.float32)]
    for axis, indices in enumerate(np.unravel_index(voxels, shape)):
        own, within = np.divmod(np.arange(shape[axis]), grid.cell_voxels[axis])
        off_centre = (within + 0.5) / grid.cell_voxels[axis] - 0.5
        steps = (own + np.sign(off_centre)).clip(0, grid.shape[axis] - 1) - own
        step = (steps * math.prod(grid.shape[axis + 1 :])).astype(np.int32)[indices]
        share = np.abs(off_centre).astype(np.float32)[indices]
        corners += [corner + step for corner in corners]
        weights = [weight * part for part in (1 - share, share) for weight in weights]
    rows = np.arange(0, 8 * len(voxels) + 1, 8, dtype=np.int32)
    entries = np.stack(weights, axis=1).ravel(), np.stack(corners, axis=1).ravel(), rows
    matrix = sparse.csr_array(entries, shape=(len(voxels), math.prod(grid.shape)))
    return lambda values: matrix @ values.ravel()


def whole_scan_crf(
    scan: Volume, probabilities: Probabilities, settings: CrfSettings, progress: Progress = NO_LISTENER
) -> Volume:
    """All organs at once, as the paper ran it. The background far from every organ could change nothing."""
    labels_kji = np.zeros(scan.voxels_kji.shape, np.uint8)
    if box := union(patch.box for patch in probabilities.log_odds.values()):
        widths_voxels = np.maximum(settings.smoothness_mm, settings.bilateral_mm) / scan.spacing_kji_mm
        box = grown_box(box, _MARGIN_WIDTHS * widths_voxels, labels_kji.shape)
        log_odds = np.stack([patch.within(box, -CERTAIN) for patch in probabilities.log_odds.values()])
        mean_field(log_odds, scan.voxels_kji[box], scan.spacing_kji_mm, settings, progress)
        best = np.zeros(log_odds.shape[1:], np.float32)
        for value, organ in zip(probabilities.log_odds, log_odds, strict=True):
            labels_kji[box][organ > best] = value
            np.maximum(best, organ, out=best)
    return scan.with_voxels(labels_kji)
