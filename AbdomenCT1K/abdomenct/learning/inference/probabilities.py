"""A model's probabilities on the scan's grid, around each organ that it finds."""

import numpy as np

from abdomenct.core.completion.patches import Patch
from abdomenct.core.completion.probabilities import SURE, Probabilities
from abdomenct.core.models.catalogue import NO_LOCATOR
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.volume import Volume
from abdomenct.learning.devices import choose_device
from abdomenct.learning.inference.predictor import Predictor
from abdomenct.learning.model import Model
from abdomenct.learning.models import load_model
from abdomenct.learning.segmenting import usual_locator

_AROUND_MM = 10.0


def model_probabilities(model: Model, scan: Volume, device: str = "auto", progress: Progress = SILENT) -> Probabilities:
    """Its labels are those of ``abdomenct segment``."""
    locator = usual_locator(model)
    locating = None if locator == NO_LOCATOR else load_model(locator, progress.part(0, 0.02))
    predictor = Predictor(model, choose_device(device, progress), locating)
    labels, grid, margins = predictor.predict_with_margins(scan, progress)
    log_odds = {}
    for organ, margin in zip(model.organs, margins, strict=True):
        mask_kji = labels.voxels_kji == organ.value
        if box := bounding_box(mask_kji):
            box = grown_box(box, _AROUND_MM / scan.spacing_kji_mm, mask_kji.shape)
            # Exactly 0 is what no tile covered.
            values = grid.in_scan(np.where(margin == 0, -SURE, margin), box).clip(-SURE, SURE)
            values[(values > 0) & (labels.voxels_kji[box] == 0)] = -SURE  # An island that was removed.
            log_odds[organ.value] = Patch(box, values)
    return Probabilities(labels, log_odds)
