"""Where a label and a prediction differ, and whether the scan sides with the prediction."""

import math

import numpy as np
from scipy import ndimage

from abdomenct.core.connected_components import components_by_size
from abdomenct.core.volume import Array
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import Feature, Place, ml_text
from abdomenct.screening.tissue_features import Tissue

_SURE_LOG_ODDS = 4.0
_RIM_MM = 3.0
_WHOLE_PIECE_TRUST = 0.15
_PLAIN_EDGE_HU, _EDGE_FLOOR, _LEAST_TRUST = 40.0, 0.1, 0.4  # The first is per voxel.
_SHARE_FLOOR, _THICKNESS_FLOOR_ML = 0.002, 0.5
_LEFT_OUT = "The model finds {ml} of {name} that the label leaves out."
_TAKEN_IN = "The label has {ml} that the model does not take for {name}."


def disagreement_traits(crop: Crop, label: Array, predicted: Array, log_odds: Array, name: str) -> dict[str, Feature]:
    """``log_odds`` is the model's for the organ, against whatever else it thinks likeliest."""
    agreed, size = label & predicted, max(np.count_nonzero(label), np.count_nonzero(predicted))
    tissue = Tissue(crop, agreed if np.count_nonzero(agreed) > size / 10 else predicted if predicted.any() else label)
    sureness = (np.abs(log_odds) / _SURE_LOG_ODDS).clip(max=1)
    alike = (2 - tissue.unlikeness).clip(0, 1)
    edges = ndimage.gaussian_gradient_magnitude(crop.hu, 0.6).clip(max=_PLAIN_EDGE_HU) / _PLAIN_EDGE_HU
    label_border, predicted_border = _border(label), _border(predicted)
    traits = {}
    for kind, differing, support, words in (
        ("left out", predicted & ~label, alike, _LEFT_OUT),
        ("taken in", label & ~predicted, 1 - alike, _TAKEN_IN),
    ):
        sure = differing * sureness
        # Blurring leaves little of a thin rim, which is where any two outlines differ.
        thickness = ndimage.gaussian_filter(sure, _RIM_MM / crop.spacing_mm)
        # An outline that follows the scan's edges is likelier right than one that runs through even tissue.
        ours, theirs = (
            _mean(edges[own], thickness[own] ** 2)
            for own in (label_border & ~predicted_border, predicted_border & ~label_border)
        )
        sure = sure * np.clip((theirs + _EDGE_FLOOR) / (ours + _EDGE_FLOOR), _LEAST_TRUST, 1) ** 3
        # A whole piece is most often the model's slip. If it is the label's, the checks find it with no model.
        sure = np.where(_in_unshared_pieces(differing | agreed, agreed), _WHOLE_PIECE_TRUST * sure, sure)
        supported = sure * thickness * (0.1 + 0.9 * support)
        # A tumour left out looks unlike its organ, and a spill into muscle like it. There only bulk can speak.
        bulk = sure * (2 * thickness - 1).clip(min=0)
        for title, weights, value in (
            (kind, supported, float(supported.sum()) / size + _SHARE_FLOOR),
            (f"bulk {kind}", bulk, float(bulk.sum()) * crop.scan.voxel_ml + _THICKNESS_FLOOR_ML),
        ):
            place, volume_ml = _heaviest_region(crop, differing, weights, thickness)
            traits[title] = Feature(math.log(value), words.format(ml=ml_text(volume_ml), name=name), place)
    return traits


def _in_unshared_pieces(mask: Array, agreed: Array) -> Array:
    pieces, count = ndimage.label(mask)
    shared, sizes = (np.bincount(pieces[within], minlength=count + 1) for within in (agreed, mask))
    return np.asarray((shared < 0.1 * sizes)[pieces])


def _border(mask: Array) -> Array:
    """A voxel to either side. The scan's own edge is none."""
    return np.asarray(ndimage.binary_dilation(mask) & ~ndimage.binary_erosion(mask, border_value=1))


def _mean(values: Array, weights: Array) -> float:
    return float(values @ weights / max(float(weights.sum()), 1e-6))


def _heaviest_region(crop: Crop, differing: Array, weights: Array, thickness: Array) -> tuple[Place | None, float]:
    if not weights.any():
        return None, 0.0
    pieces, _ = components_by_size(weights >= 0.25 * weights.max())
    heaviest = pieces == np.bincount(pieces[pieces > 0], weights[pieces > 0]).argmax()
    thick, _ = components_by_size(differing & (thickness >= 0.5 * thickness[heaviest].mean()))
    whole = heaviest | np.isin(thick, np.unique(thick[heaviest & (thick > 0)]))
    return crop.interior_point(heaviest), crop.ml(differing & ndimage.binary_dilation(whole))
