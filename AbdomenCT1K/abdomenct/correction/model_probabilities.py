"""A model's probabilities on the scan's grid, around each organ that it finds."""

import numpy as np

from abdomenct.core.patches import Patch
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.probabilities import SURE, Probabilities
from abdomenct.inference.predictor import Predictor

_AROUND_MM = 10.0


def model_probabilities(predictor: Predictor, scan: Volume, progress: Progress = NO_LISTENER) -> Probabilities:
    """Its labels are those of ``predictor.predict``."""
    labels, grid, margins = predictor.predict_with_margins(scan, progress)
    log_odds = {}
    model = predictor.model
    by_organ = {
        side: margin
        for organ, margin in zip(model.organs, margins, strict=True)
        for side in model.pairs.get(organ, (organ,))
    }
    for organ, margin in by_organ.items():
        mask_kji = labels.voxels_kji == organ.value
        if box := bounding_box(mask_kji):
            box = grown_box(box, _AROUND_MM / scan.spacing_kji_mm, mask_kji.shape)
            # Exactly 0 is what no tile covered.
            values = grid.in_scan(np.where(margin == 0, -SURE, margin), box).clip(-SURE, SURE)
            values[(values > 0) & (labels.voxels_kji[box] == 0)] = -SURE  # A component that post-processing removed.
            log_odds[organ.value] = Patch(box, values)
    return Probabilities(labels, log_odds)
