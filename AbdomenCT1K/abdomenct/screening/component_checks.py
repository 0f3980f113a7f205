"""Checks on a label's connected components: holes in the organ, and stray components beside it."""

import math

import numpy as np
from scipy import ndimage

from abdomenct.core.connected_components import components_by_size
from abdomenct.core.scheme import Organ
from abdomenct.core.volume import Array
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import SUSPECT, CheckResult, ml_text

FAT_HU = -20  # Below it lie fat and gas, which do not belong in an organ's label, and may fill a true hole.
_SUSPECT_HOLE_ML, _SUSPECT_STRAY_ML = 0.3, 0.3
_MOST_COMPONENTS = 6
_SPLIT_SHARE = 0.1


def check_holes(crop: Crop, mask: Array, organ: Organ) -> CheckResult | None:
    outside, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    enclosed = ((outside > 0) & (outside != outside[0, 0, 0]))[1:-1, 1:-1, 1:-1] & (crop.hu > FAT_HU)
    if not enclosed.any():
        return None
    components, order = components_by_size(enclosed)
    hole = components == order[0]
    # A liver's label often leaves out part of a vein.
    strength = SUSPECT + math.log2(crop.ml(hole) / (_SUSPECT_HOLE_ML + crop.ml(mask) / 2000))
    reason = f"The {organ.name} has a hole of {ml_text(crop.ml(hole))}."
    return CheckResult("hole", strength, reason, crop.interior_point(hole))


def check_components(crop: Crop, mask: Array, organ: Organ) -> CheckResult | None:
    components, order = components_by_size(mask, touching_at_corners=True)
    if len(order) <= organ.count:
        return None
    body = np.isin(components, order[: organ.count])
    apart_mm, results = crop.depth_mm(~body), []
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
        results.append(CheckResult(kind, strength, reason, crop.interior_point(shown)))
    return max(results, key=lambda result: result.strength, default=None)
