"""Holes in an organ's label, and islands beside it."""

import math

import numpy as np
from scipy import ndimage

from abdomenct.core.connected_components import components_by_size
from abdomenct.core.scheme import Organ
from abdomenct.core.volume import Array
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import SUSPECT, CheckResult, ml_text

FAT_HU = -20  # Below it lie fat and gas, which no organ's label should hold and a hole rightly may.
_PLAIN_HOLE_ML = 0.3
_PLAIN_ISLAND_ML = 0.3
_MOST_PIECES = 6
_SPLIT_SHARE = 0.1


def hole_sign(crop: Crop, mask: Array, organ: Organ) -> CheckResult | None:
    outside, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    enclosed = ((outside > 0) & (outside != outside[0, 0, 0]))[1:-1, 1:-1, 1:-1] & (crop.hu > FAT_HU)
    if not enclosed.any():
        return None
    pieces, order = components_by_size(enclosed)
    hole = pieces == order[0]
    # A liver's label often leaves out a bit of a vein.
    strength = SUSPECT + math.log2(crop.ml(hole) / (_PLAIN_HOLE_ML + crop.ml(mask) / 2000))
    return CheckResult(
        "hole", strength, f"The {organ.name} has a hole of {ml_text(crop.ml(hole))}.", crop.interior_point(hole)
    )


def island_sign(crop: Crop, mask: Array, organ: Organ) -> CheckResult | None:
    pieces, order = components_by_size(mask, touching_at_corners=True)
    if len(order) <= organ.count:
        return None
    body = np.isin(pieces, order[: organ.count])
    apart_mm, signs = crop.depth_mm(~body), []
    for number in order[organ.count : _MOST_PIECES]:
        island = pieces == number
        gap_mm = float(apart_mm[island].min())
        if crop.touches_scan_edge(island) and crop.touches_scan_edge(body) and gap_mm < 60:
            continue  # They may join beyond the scan.
        strength = SUSPECT - 1 + 0.6 * math.log2(crop.ml(island) / _PLAIN_ISLAND_ML) + 1.5 * math.log2(gap_mm / 15)
        reason = f"An island of {ml_text(crop.ml(island))} lies {gap_mm:.0f} mm from the rest of the {organ.name}."
        # So much, so near, is the organ's own: what is wrong is the gap.
        is_split = gap_mm < 40 and crop.ml(island) > _SPLIT_SHARE * crop.ml(mask) / organ.count
        gap = apart_mm + crop.depth_mm(~island) <= gap_mm + crop.spacing_mm.min() / 2 if is_split else island
        place = crop.interior_point(gap & ~mask if is_split and (gap & ~mask).any() else island)
        signs.append(CheckResult("split" if is_split else "island", strength, reason, place))
    return max(signs, key=lambda sign: sign.strength, default=None)
