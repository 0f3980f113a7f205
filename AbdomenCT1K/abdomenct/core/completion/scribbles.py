"""Scribbles: loose strokes that say what the voxels under them are."""

import numpy as np
from scipy import ndimage

from abdomenct.core.completion.gaussian import blurred
from abdomenct.core.volume import Array

REACH_MM = 20.0
_WIDTH_MM = 6.0
_WIDTH_HU = 30.0
_CERTAIN = 8.0


def follow_scribbles(log_odds: Array, strokes: Array, scan_hu: Array, spacing_mm: Array) -> None:
    """Works in place. ``strokes`` is 1 on the organ, -1 off it and 0 where nothing was scribbled.

    A stroke that contradicts the odds also turns the voxels that are near it and of about its HU.
    """
    contradicts = strokes * log_odds < 0
    if contradicts.any():
        apart_mm, nearest = ndimage.distance_transform_edt(strokes == 0, spacing_mm, return_indices=True)
        nearest = tuple(nearest)
        widths = 2 / spacing_mm
        mean_hu = blurred(scan_hu * contradicts, widths) / np.maximum(
            blurred(contradicts.astype(np.float32), widths), 1e-6
        )
        squares = (apart_mm / _WIDTH_MM) ** 2 + ((scan_hu - mean_hu[nearest]) / _WIDTH_HU) ** 2
        share = np.exp(-0.5 * squares) * contradicts[nearest] * (apart_mm < REACH_MM)
        turned = share > 0.05
        held = log_odds[turned].clip(-_CERTAIN / 2, _CERTAIN / 2)
        log_odds[turned] = held + share[turned] * (_CERTAIN * strokes[nearest][turned] - held)
    log_odds[strokes != 0] = 4 * _CERTAIN * strokes[strokes != 0]
