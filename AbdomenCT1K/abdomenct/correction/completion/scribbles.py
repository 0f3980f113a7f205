"""Scribbles: loose strokes that say what the voxels under them are."""

import numpy as np
from scipy import ndimage

from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.volume import Array
from abdomenct.correction.completion.gaussian import blurred
from abdomenct.correction.completion.probabilities import CERTAIN

REACH_MM = 20.0
_WIDTH_MM = 8.0
_WIDTH_HU = 25.0
_SAMPLE_MM = 2.0  # A stroke's HU is its mean over about this length.
_STROKE_LOG_ODDS = 6.0
_HELD_LOG_ODDS = 4.0  # The most that a contradicted draft is believed.
_NEGLIGIBLE_SHARE = 0.1


def follow_scribbles(log_odds: Array, sway: Array, strokes: Array, scan_hu: Array, spacing_mm: Array) -> None:
    """A stroke that contradicts the odds turns the voxels near it that have about its HU, and gives the CRF sway there.

    Works in place. ``strokes`` is 1 on the organ, -1 off it and 0 where nothing was scribbled.
    """
    if box := bounding_box(strokes * log_odds < 0):
        box = grown_box(box, REACH_MM / spacing_mm, strokes.shape)
        share, sign = _influence(strokes[box] * log_odds[box] < 0, strokes[box], scan_hu[box], spacing_mm)
        turned = (share > _NEGLIGIBLE_SHARE) & (sign * log_odds[box] < 0)
        held = log_odds[box][turned].clip(-_HELD_LOG_ODDS, _HELD_LOG_ODDS)
        log_odds[box][turned] = held + share[turned] * (_STROKE_LOG_ODDS * sign[turned] - held)
        sway[box][turned] = 1
    log_odds[strokes != 0] = CERTAIN * strokes[strokes != 0]


def _influence(contradicts: Array, strokes: Array, scan_hu: Array, spacing_mm: Array) -> tuple[Array, Array]:
    """How far, from 0 to 1, each voxel follows the nearest stroke, and that stroke's sign."""
    apart_mm, indices = ndimage.distance_transform_edt(strokes == 0, spacing_mm, return_indices=True)
    nearest, widths = tuple(indices), _SAMPLE_MM / spacing_mm
    weights = contradicts.astype(np.float32)
    stroke_hu = blurred(scan_hu * weights, widths) / np.maximum(blurred(weights, widths), 1e-6)
    squares = (apart_mm / _WIDTH_MM) ** 2 + ((scan_hu - stroke_hu[nearest]) / _WIDTH_HU) ** 2
    return np.exp(-0.5 * squares) * contradicts[nearest], strokes[nearest]
