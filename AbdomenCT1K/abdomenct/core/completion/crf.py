"""A fully connected CRF (Krähenbühl and Koltun, 2011): mean field, Potts penalties, symmetric normalisation.

Only uncertain voxels are updated. The others keep their label, and still speak to all the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from abdomenct.core.completion.gaussian import blurred, cell_numbers, pooled
from abdomenct.core.completion.tuning import T
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.volume import Array

Widths = float | tuple[float, float, float]  # One for all axes, or one for each of the array's.

_SMOOTHNESS_CELL_WIDTHS = 0.45
_BILATERAL_CELL_WIDTHS = 1.0


@dataclass(frozen=True)
class CrfSettings:
    smoothness_weight: float
    smoothness_mm: Widths
    bilateral_weight: float
    bilateral_mm: Widths
    bilateral_hu: float
    window_hu: tuple[float, float]
    iterations: int

    @property
    def certain_lead(self) -> float:
        """Neighbours can add no more than the two weights to a label, so one that leads by more always wins."""
        return self.smoothness_weight + self.bilateral_weight


def paper_settings(spacing_mm: Array) -> CrfSettings:
    """The AbdomenCT-1K paper's, whose widths are 5 voxels and 5 of 255 grey levels."""
    first, second, third = (5 * float(mm) for mm in spacing_mm)
    return CrfSettings(2.0, (first, second, third), 3.0, (first, second, third), 5 * 400 / 255, (-160.0, 240.0), 5)


def mean_field(
    log_odds: Array,
    scan_hu: Array,
    spacing_mm: Array,
    settings: CrfSettings,
    progress: Progress = SILENT,
    sway: Array | None = None,
) -> None:
    """Updates ``log_odds`` in place: for each organ along its first axis, the odds against the background.

    The array is C-contiguous float32, and its other axes are those of ``scan_hu`` and ``spacing_mm``.
    """
    flat = log_odds.reshape(len(log_odds), -1)
    labels, uncertain = _leaders(flat, settings.certain_lead if sway is None else settings.certain_lead * sway.ravel())
    if not uncertain.size:
        return
    kernels = [
        _Kernel(*_smoothness_grid(scan_hu.shape, spacing_mm, settings), settings.smoothness_weight),
        _Kernel(*_bilateral_grid(scan_hu, spacing_mm, settings), settings.bilateral_weight),
    ]
    unary = flat[:, uncertain]
    labels[uncertain] = 0
    for kernel in kernels:
        kernel.hold(labels, len(flat), uncertain)
    current, swayed = unary, 1.0 if sway is None else sway.ravel()[uncertain]
    for iteration in range(settings.iterations):
        progress.update("Fitting the outlines to the scan", iteration / settings.iterations)
        beliefs = organ_probabilities(current)
        current = unary + swayed * (kernels[0].support(beliefs) + kernels[1].support(beliefs))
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


class _Kernel:
    def __init__(self, cells: Array, grid_shape: tuple[int, ...], widths: Sequence[float], weight: float) -> None:
        self._cells, self._shape, self._widths, self._weight = cells.ravel(), grid_shape, widths, weight

    def hold(self, labels: Array, organ_count: int, uncertain: Array) -> None:
        """Pools the certain voxels once. ``labels`` is 0 wherever it is uncertain."""
        counts = pooled(self._cells, None, self._shape)
        self._scale = 1 / np.sqrt(np.maximum(blurred(counts, self._widths), 1))
        self._certain = [pooled(self._cells[labels == 1 + organ], None, self._shape) for organ in range(organ_count)]
        self._cells = self._cells[uncertain]
        self._gain = self._weight * self._scale.take(self._cells)
        self._from_all = self._heard(counts)

    def support(self, beliefs: Array) -> Array:
        """How much more all voxels speak for each organ than for the background, at the uncertain ones."""
        for_organs = np.stack(
            [
                self._heard(certain + pooled(self._cells, belief, self._shape))
                for certain, belief in zip(self._certain, beliefs, strict=True)
            ]
        )
        return np.asarray(for_organs - (self._from_all - for_organs.sum(axis=0)))

    def _heard(self, sums: Array) -> Array:
        return np.asarray(self._gain * blurred(sums * self._scale, self._widths).take(self._cells))


_Grid = tuple[Array, tuple[int, ...], list[float]]  # Each voxel's cell, the grid's shape, and the widths in cells.


def _smoothness_grid(shape: tuple[int, ...], spacing_mm: Array, settings: CrfSettings) -> _Grid:
    return _spatial_grid(shape, np.divide(settings.smoothness_mm, spacing_mm), T.cell, 1)


def _bilateral_grid(scan_hu: Array, spacing_mm: Array, settings: CrfSettings) -> _Grid:
    low, high = settings.window_hu
    bin_hu = _BILATERAL_CELL_WIDTHS * settings.bilateral_hu
    bins = int((high - low) / bin_hu) + 1
    widths_voxels = np.divide(settings.bilateral_mm, spacing_mm)
    cells, shape, widths = _spatial_grid(scan_hu.shape, widths_voxels, _BILATERAL_CELL_WIDTHS, bins)
    levels = scan_hu.astype(np.float32).clip(low, high)
    levels -= low
    levels /= bin_hu
    cells += levels.astype(np.uint16).clip(max=bins - 1)
    return cells, (*shape, bins), [*widths, float(np.sqrt(_BILATERAL_CELL_WIDTHS**-2 - 1 / 6))]


def _spatial_grid(shape: tuple[int, ...], widths_voxels: Array, cell_widths: float, stride: int) -> _Grid:
    cell_voxels = np.maximum(1, np.rint(widths_voxels * cell_widths)).astype(int)
    # Pooling and reading back each blur by the variance of a place within its cell.
    variances = np.maximum(widths_voxels**2 - (cell_voxels**2 - 1) / 6, 0)
    return *cell_numbers(shape, cell_voxels.tolist(), stride), (np.sqrt(variances) / cell_voxels).tolist()
