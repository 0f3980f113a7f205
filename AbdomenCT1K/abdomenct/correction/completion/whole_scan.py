"""The CRF on all organs of a scan at once, as the paper ran it."""

import numpy as np

from abdomenct.core.patches import union
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.resampling import grown_box
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.crf import CrfSettings, mean_field
from abdomenct.correction.completion.probabilities import CERTAIN, Probabilities

_MARGIN_WIDTHS = 2.0


def whole_scan_crf(
    scan: Volume, probabilities: Probabilities, settings: CrfSettings, progress: Progress = NO_LISTENER
) -> Volume:
    """Labels on the scan's grid. The background far from every organ is left out, since it could change nothing."""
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
