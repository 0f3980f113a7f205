"""Where a label and a prediction differ, and whether the scan sides with the prediction."""

import math

import numpy as np
from scipy import ndimage

from abdomenct.core.screening.signs import Place, Trait, ml_text
from abdomenct.core.screening.tissue import Tissue
from abdomenct.core.screening.views import Crop, pieces_by_size
from abdomenct.core.volume import Array

_SURE_LOG_ODDS = 4.0
_RIM_MM = 3.0
_SHARE_FLOOR, _THICKNESS_FLOOR_ML = 0.002, 0.5
_LEFT_OUT = "The model finds {ml} of {name} that the label leaves out."
_TAKEN_IN = "The label has {ml} that the model does not take for {name}."


def disagreement_traits(crop: Crop, label: Array, predicted: Array, log_odds: Array, name: str) -> dict[str, Trait]:
    """``log_odds`` is the model's for the organ, against whatever else it thinks likeliest."""
    agreed, size = label & predicted, max(np.count_nonzero(label), np.count_nonzero(predicted))
    tissue = Tissue(crop, agreed if np.count_nonzero(agreed) > size / 10 else predicted if predicted.any() else label)
    sureness = (np.abs(log_odds) / _SURE_LOG_ODDS).clip(max=1)
    alike = (2 - tissue.unlikeness).clip(0, 1)
    traits = {}
    for kind, differing, support, words in (
        ("left out", predicted & ~label, alike, _LEFT_OUT),
        ("taken in", label & ~predicted, 1 - alike, _TAKEN_IN),
    ):
        sure = differing * sureness
        # Blurring leaves little of a thin rim, which is where any two outlines differ.
        thickness = ndimage.gaussian_filter(sure, _RIM_MM / crop.spacing_mm)
        supported = sure * thickness * (0.1 + 0.9 * support)
        # A tumour left out looks unlike its organ, and a spill into muscle like it. There only bulk can speak.
        bulk = sure * (2 * thickness - 1).clip(min=0)
        for title, weights, value in (
            (kind, supported, float(supported.sum()) / size + _SHARE_FLOOR),
            (f"bulk {kind}", bulk, float(bulk.sum()) * crop.scan.voxel_ml + _THICKNESS_FLOOR_ML),
        ):
            place, volume_ml = _heaviest_region(crop, differing, weights, thickness)
            traits[title] = Trait(math.log(value), words.format(ml=ml_text(volume_ml), name=name), place)
    return traits


def _heaviest_region(crop: Crop, differing: Array, weights: Array, thickness: Array) -> tuple[Place | None, float]:
    if not weights.any():
        return None, 0.0
    pieces, _ = pieces_by_size(weights >= 0.25 * weights.max())
    heaviest = pieces == np.bincount(pieces[pieces > 0], weights[pieces > 0]).argmax()
    thick, _ = pieces_by_size(differing & (thickness >= 0.5 * thickness[heaviest].mean()))
    whole = heaviest | np.isin(thick, np.unique(thick[heaviest & (thick > 0)]))
    return crop.heart_of(heaviest), crop.ml(differing & ndimage.binary_dilation(whole))
