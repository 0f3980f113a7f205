"""Where a label and a prediction differ, and whether the scan sides with the prediction."""

import math

import numpy as np
from scipy import ndimage

from abdomenct.core.screening.signs import Trait, ml_text
from abdomenct.core.screening.tissue import Tissue
from abdomenct.core.screening.views import Crop, pieces_by_size
from abdomenct.core.volume import Array

_SURE_LOG_ODDS = 4.0
_MOST_REGIONS = 4
_FLOOR = 0.002


def disagreement_traits(crop: Crop, label: Array, predicted: Array, log_odds: Array, name: str) -> dict[str, Trait]:
    """``log_odds`` is the model's for the organ, against whatever else it thinks likeliest."""
    agreed, size = label & predicted, max(np.count_nonzero(label), np.count_nonzero(predicted))
    tissue = Tissue(crop, agreed if np.count_nonzero(agreed) > size / 10 else predicted if predicted.any() else label)
    sureness = (np.abs(log_odds) / _SURE_LOG_ODDS).clip(max=1)
    alike = (2 - tissue.unlikeness).clip(0, 1)
    traits = {}
    for kind, differing, support, words in (
        ("left out", predicted & ~label, alike, "The model finds {ml} of {name} that the label leaves out."),
        ("taken in", label & ~predicted, 1 - alike, "The label has {ml} that the model does not take for {name}."),
    ):
        weights = differing * sureness * (0.15 + 0.85 * support)
        # Blurring leaves little of a thin rim, which is where any two outlines differ.
        weights *= ndimage.gaussian_filter(weights, 3 / crop.spacing_mm)
        place, volume_ml = None, 0.0
        if weights.any():
            pieces, _ = pieces_by_size(differing & (weights >= 0.25 * weights.max()))
            region = pieces == np.bincount(pieces[pieces > 0], weights[pieces > 0]).argmax()
            place, volume_ml = crop.heart_of(region), crop.ml(differing & ndimage.binary_dilation(region))
        reason = words.format(ml=ml_text(volume_ml), name=name)
        traits[kind] = Trait(math.log(float(weights.sum()) / size + _FLOOR), reason, place)
    return traits
