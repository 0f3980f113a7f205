"""The checks on one label: holes, stray components, skipped slices, and an end before the organ's own."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from abdomenct.core.connected_components import components_by_size, largest_component
from abdomenct.core.resampling import bounding_box
from abdomenct.core.scheme import Organ
from abdomenct.core.volume import Array
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import SUSPECT, CheckResult, ml_text, point_at

FAT_HU = -20  # Below it lie fat and gas, which do not belong in an organ's label, and may fill a true hole.
_SUSPECT_HOLE_ML, _SUSPECT_STRAY_ML = 0.3, 0.3
_MOST_COMPONENTS = 6
_SPLIT_SHARE = 0.1
_PLANES = ("axial", "coronal", "sagittal")
_DROP = 0.3  # From one slice to the next. Only at its ends does an organ shrink so fast.
_LONGEST_GAP_MM = 40.0
_LEAST_FACE_MM2 = 60.0
_BEYOND_MM = 4.0
_MARGIN_HU, _VALLEY_SHARE = 5.0, 1 / 3


def check_holes(crop: Crop, mask: Array, organ: Organ) -> CheckResult | None:
    return next((result for result, _ in holes(crop, mask, organ)), None)


def holes(crop: Crop, mask: Array, organ: Organ) -> Iterator[tuple[CheckResult, Array]]:
    """From the largest down, each with its voxels."""
    if not (enclosed := enclosed_by(mask) & (crop.hu > FAT_HU)).any():
        return
    components, order = components_by_size(enclosed)
    for hole in (components == number for number in order):
        # A liver's label often leaves out part of a vein.
        strength = SUSPECT + math.log2(crop.ml(hole) / (_SUSPECT_HOLE_ML + crop.ml(mask) / 2000))
        reason = f"The {organ.name} has a hole of {ml_text(crop.ml(hole))}."
        yield CheckResult("hole", strength, reason, crop.interior_point(hole)), hole


def enclosed_by(mask: Array) -> Array:
    enclosed = np.zeros(mask.shape, bool)
    if box := bounding_box(mask):
        outside, _ = ndimage.label(np.pad(~mask[box], 1, constant_values=True))
        enclosed[box] = outside[1:-1, 1:-1, 1:-1] > 1  # The first component holds the corner.
    return enclosed


def check_components(crop: Crop, mask: Array, organ: Organ) -> CheckResult | None:
    results = (result for result, _ in stray_components(crop, mask, organ))
    return max(results, key=lambda result: result.strength, default=None)


def stray_components(crop: Crop, mask: Array, organ: Organ) -> Iterator[tuple[CheckResult, Array]]:
    """From the largest down, each with its voxels."""
    components, order = components_by_size(mask, touching_at_corners=True)
    if len(order) <= organ.count:
        return
    body = np.isin(components, order[: organ.count])
    apart_mm = crop.depth_mm(~body)
    for number in order[organ.count : _MOST_COMPONENTS]:
        stray = components == number
        stray_ml, gap_mm = crop.ml(stray), float(apart_mm[stray].min())
        if crop.touches_scan_edge(stray) and crop.touches_scan_edge(body) and gap_mm < 60:
            continue  # They may join beyond the scan.
        strength = SUSPECT - 1 + 0.6 * math.log2(stray_ml / _SUSPECT_STRAY_ML) + 1.5 * math.log2(gap_mm / 15)
        reason = f"A separate component of {ml_text(stray_ml)} lies {gap_mm:.0f} mm from the rest of the {organ.name}."
        kind, shown = "island", stray
        # A large component this close is part of the organ, so the error is the gap between them.
        if gap_mm < 40 and stray_ml > _SPLIT_SHARE * crop.ml(mask) / organ.count:
            gap = ~mask & (apart_mm + crop.depth_mm(~stray) <= gap_mm + crop.spacing_mm.min() / 2)
            kind, shown = "split", gap if gap.any() else stray
        yield CheckResult(kind, strength, reason, crop.interior_point(shown)), stray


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
        self._areas_mm2 = _voxel_counts(mask, axis) * self._pixel_mm2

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
        continues = face.copy()
        continues[face] = _is_same_tissue(self._hu[beyond][face], inner_hu)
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


def _voxel_counts(mask: Array, axis: int) -> Array:
    """In each slice across an axis. Adding whole planes in a narrow type is several times as fast as counting."""
    first, second = (other for other in range(3) if other != axis)
    return np.asarray(mask.view(np.uint8).sum(first, np.min_scalar_type(mask.shape[first])).sum(second - 1, np.int64))


def _is_same_tissue(values_hu: Array, organ_hu: Array) -> Array:
    """Within the organ's range, and not in a valley between two of its tissues, such as a cyst and the cortex."""
    values_hu, organ_hu = values_hu.astype(float), np.sort(organ_hu).astype(float)
    low_hu, high_hu = np.percentile(organ_hu, (10, 90))
    reach_hu = max(_MARGIN_HU, (high_hu - low_hu) / 10)

    def count_near(hu: Array) -> Array:
        return np.asarray(np.searchsorted(organ_hu, hu + reach_hu, "right") - np.searchsorted(organ_hu, hu - reach_hu))

    counts, index = count_near(organ_hu), np.searchsorted(organ_hu, values_hu).clip(max=len(organ_hu) - 1)
    peak_below = np.maximum.accumulate(counts)[(index - 1).clip(min=0)]
    peak_above = np.maximum.accumulate(counts[::-1])[::-1][index]
    is_common = count_near(values_hu) >= _VALLEY_SHARE * np.minimum(peak_below, peak_above)
    return np.asarray(is_common & (values_hu >= low_hu - _MARGIN_HU) & (values_hu <= high_hu + _MARGIN_HU))
