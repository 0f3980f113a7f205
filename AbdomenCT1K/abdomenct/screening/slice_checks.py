"""Checks for the errors of drawing slice by slice: skipped slices, and a label that ends before its organ does."""

import math

import numpy as np

from abdomenct.core.connected_components import largest_component
from abdomenct.core.volume import Array
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import SUSPECT, CheckResult, point_at

_PLANES = ("axial", "coronal", "sagittal")
_DROP = 0.3  # From one slice to the next. Only at its ends does an organ shrink so fast.
_LONGEST_GAP_MM = 40.0
_LEAST_FACE_MM2 = 60.0
_BEYOND_MM = 4.0


def check_slices(crop: Crop, mask: Array, name: str) -> list[CheckResult]:
    """For one organ, or one of a pair."""
    stacks = (_SliceStack(crop, mask, axis, name) for axis in range(3))
    return [result for stack in stacks for result in (stack.skipped(), stack.cut(+1), stack.cut(-1)) if result]


class _SliceStack:
    def __init__(self, crop: Crop, mask: Array, axis: int, name: str) -> None:
        self._crop, self._axis, self._name = crop, axis, name
        self._slices = np.moveaxis(mask, axis, 0)
        self._hu = np.moveaxis(crop.scan.voxels_kji[crop.box], axis, 0)
        self._thickness_mm = float(crop.spacing_mm[axis])
        self._pixel_mm2 = float(crop.spacing_mm.prod()) / self._thickness_mm
        self._areas_mm2 = np.count_nonzero(self._slices, axis=(1, 2)) * self._pixel_mm2

    def skipped(self) -> CheckResult | None:
        areas_mm2, gaps = self._areas_mm2, []
        for before in np.flatnonzero(areas_mm2[1:] < _DROP * areas_mm2[:-1]):
            reach = areas_mm2[before + 1 : before + 2 + round(_LONGEST_GAP_MM / self._thickness_mm)]
            if (rises := np.flatnonzero(_DROP * reach[1:] > reach[:-1])).size:
                after = before + 2 + rises[0]
                between = self._slices[before] & self._slices[after] & ~self._slices[(before + after) // 2]
                gaps.append((np.count_nonzero(between) * self._pixel_mm2, before, after, between))
        if not gaps:
            return None
        area_mm2, before, after, between = max(gaps, key=lambda gap: gap[0])
        if area_mm2 < _LEAST_FACE_MM2 / 2:
            return None
        count = sum(after - before - 1 for mm2, before, after, _ in gaps if mm2 >= _LEAST_FACE_MM2 / 2)
        reason = f"The {self._name} is skipped on {count} {_PLANES[self._axis]} slice{'s' if count > 1 else ''}."
        strength = SUSPECT + 1.5 * math.log2(area_mm2 / _LEAST_FACE_MM2)
        return self._result("skipped slices", strength, reason, (before + after) // 2, between)

    def cut(self, direction: int) -> CheckResult | None:
        """An organ's true last slice is small, and has other tissue beyond it."""
        filled = np.flatnonzero(self._areas_mm2)
        last = int(filled[-1] if direction > 0 else filled[0])
        beyond = last + direction * max(1, round(_BEYOND_MM / self._thickness_mm))
        if not 0 <= beyond < len(self._slices) or self._areas_mm2[last] < _LEAST_FACE_MM2:
            return None  # The scan itself ends there.
        within = filled[np.abs(filled - (2 * last - beyond)).argmin()]
        face, inner_hu = self._slices[last], self._hu[within][self._slices[within]]
        low_hu, high_hu = np.percentile(inner_hu, (10, 90))
        continues = face & (self._hu[beyond] >= low_hu - 5) & (self._hu[beyond] <= high_hu + 5)
        largest_mm2 = float(self._areas_mm2.max())
        # A sphere's last slice can be this large.
        natural_mm2 = 2 * math.pi * math.sqrt(largest_mm2 / math.pi) * self._thickness_mm
        ratio = np.count_nonzero(continues) * self._pixel_mm2 / (natural_mm2 + 0.06 * largest_mm2 + _LEAST_FACE_MM2)
        if ratio < 0.2:
            return None
        reason = f"The {self._name} ends flat in the {_PLANES[self._axis]} plane, though similar tissue continues."
        strength = SUSPECT + 2.5 * math.log2(ratio / 0.6)
        return self._result("cut flat", strength, reason, last + direction, continues)

    def _result(self, kind: str, strength: float, reason: str, index: int, area: Array) -> CheckResult:
        pixels = np.argwhere(largest_component(area))
        central = pixels[np.linalg.norm(pixels - pixels.mean(axis=0), axis=1).argmin()]
        voxel_kji = np.insert(central, self._axis, index) + [part.start for part in self._crop.box]
        return CheckResult(kind, strength, reason, point_at(self._crop.scan, voxel_kji))
