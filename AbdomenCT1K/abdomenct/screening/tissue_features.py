"""Features of the tissue in and around a label, and in the regions where a prediction differs from it."""

import math

import numpy as np
from scipy import ndimage

from abdomenct.core.connected_components import components_by_size, largest_component
from abdomenct.core.volume import Array
from abdomenct.screening.checks import FAT_HU
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import Feature, PointRas, ml_text
from abdomenct.screening.morphology import dilated, eroded

_CONFIDENT_LOG_ODDS = 4.0
_RIM_MM = 3.0
_UNSHARED_WEIGHT = 0.15
_CLEAR_EDGE_HU, _EDGE_FLOOR, _LEAST_WEIGHT = 40.0, 0.1, 0.4  # The first is per voxel.
_SHARE_FLOOR, _THICKNESS_FLOOR_ML = 0.002, 0.5
_LEFT_OUT = "The model predicts {ml} of {name} that the label leaves out."
_TAKEN_IN = "The label includes {ml} that the model does not predict as {name}."
_LEAST_RANGE_HU = 8.0


def disagreement_features(crop: Crop, label: Array, predicted: Array, log_odds: Array, name: str) -> dict[str, Feature]:
    """``log_odds`` is the model's for the organ, against the likeliest other class."""
    agreed, size = label & predicted, max(np.count_nonzero(label), np.count_nonzero(predicted))
    tissue = Tissue(crop, agreed if np.count_nonzero(agreed) > size / 10 else predicted if predicted.any() else label)
    confidence = (np.abs(log_odds) / _CONFIDENT_LOG_ODDS).clip(max=1)
    similarity = (2 - tissue.dissimilarity).clip(0, 1)
    edges = ndimage.gaussian_gradient_magnitude(crop.hu, 0.6).clip(max=_CLEAR_EDGE_HU) / _CLEAR_EDGE_HU
    label_border, predicted_border = _border(label), _border(predicted)
    features = {}
    for kind, differing, support, reason in (
        ("left out", predicted & ~label, similarity, _LEFT_OUT),
        ("taken in", label & ~predicted, 1 - similarity, _TAKEN_IN),
    ):
        evidence = differing * confidence
        # Smoothing suppresses the thin rim by which any two contours differ.
        thickness = ndimage.gaussian_filter(evidence, _RIM_MM / crop.spacing_mm)
        # A contour that follows the scan's edges is likelier right than one that runs through uniform tissue.
        label_edges, model_edges = (
            _mean(edges[own], thickness[own] ** 2)
            for own in (label_border & ~predicted_border, predicted_border & ~label_border)
        )
        evidence = evidence * np.clip((model_edges + _EDGE_FLOOR) / (label_edges + _EDGE_FLOOR), _LEAST_WEIGHT, 1) ** 3
        # A whole unshared component is most often the model's error. The checks find those of the label anyway.
        evidence = np.where(_in_unshared_components(differing | agreed, agreed), _UNSHARED_WEIGHT * evidence, evidence)
        supported = evidence * thickness * (0.1 + 0.9 * support)
        # Attenuation supports the label where it omits a tumour or spills into muscle. So the volume of the region's
        # thick core is a second feature, which ignores attenuation.
        bulk = evidence * (2 * thickness - 1).clip(min=0)
        for title, weights, value in (
            (kind, supported, float(supported.sum()) / size + _SHARE_FLOOR),
            (f"bulk {kind}", bulk, float(bulk.sum()) * crop.scan.voxel_ml + _THICKNESS_FLOOR_ML),
        ):
            place_ras, volume_ml = _heaviest_region(crop, differing, weights, thickness)
            features[title] = Feature(math.log(value), reason.format(ml=ml_text(volume_ml), name=name), place_ras)
    return features


def _in_unshared_components(mask: Array, agreed: Array) -> Array:
    components, count = ndimage.label(mask)
    shared, sizes = (np.bincount(components[within], minlength=count + 1) for within in (agreed, mask))
    return np.asarray((shared < 0.1 * sizes)[components])


def _border(mask: Array) -> Array:
    """One voxel to either side of the contour. The scan's own edge is no border."""
    return np.asarray(dilated(mask) & ~eroded(mask, from_edge=False))


def _mean(values: Array, weights: Array) -> float:
    return float(values @ weights / max(float(weights.sum()), 1e-6))


def _heaviest_region(crop: Crop, differing: Array, weights: Array, thickness: Array) -> tuple[PointRas | None, float]:
    if not weights.any():
        return None, 0.0
    components, _ = components_by_size(weights >= 0.25 * weights.max())
    heaviest = components == np.bincount(components[components > 0], weights[components > 0]).argmax()
    thick, _ = components_by_size(differing & (thickness >= 0.5 * thickness[heaviest].mean()))
    whole = heaviest | np.isin(thick, np.unique(thick[heaviest & (thick > 0)]))
    return crop.interior_point(heaviest), crop.ml(differing & dilated(whole))


class Tissue:
    """An organ's attenuation, estimated from the interior of a mask."""

    def __init__(self, crop: Crop, known: Array) -> None:
        core = eroded(known)
        core_hu = crop.hu[core if core.any() else known]
        if (core_hu > FAT_HU).any():  # Fat inside the label must not count as the organ's attenuation.
            core_hu = core_hu[core_hu > FAT_HU]
        low_hu, self.median_hu, high_hu = np.percentile(core_hu, (10, 50, 90)).tolist()
        below_hu, above_hu = np.maximum([self.median_hu - low_hu, high_hu - self.median_hu], _LEAST_RANGE_HU).tolist()
        # For each voxel: 0 at the organ's median, and 1 at its 10th or 90th percentile.
        self.dissimilarity = np.maximum((crop.hu - self.median_hu) / above_hu, (self.median_hu - crop.hu) / below_hu)


def tissue_features(
    crop: Crop, mask: Array, parenchyma: Array, unlabelled: Array, tissue: Tissue, name: str
) -> dict[str, Feature]:
    def feature(region: Array, share: float, reason: str) -> Feature:
        place_ras = crop.interior_point(largest_component(region)) if region.any() else None
        return Feature(float(np.log(share)), reason, place_ras)

    # A dark organ's own edge, blurred with the fat around it, comes out below FAT_HU.
    foreign = parenchyma & ((crop.hu < min(FAT_HU, tissue.median_hu - 95)) | (crop.hu > tissue.median_hu + 250))
    foreign_share = np.count_nonzero(foreign) / np.count_nonzero(mask)
    includes = f"The {name} label includes {ml_text(crop.ml(foreign))} of fat, gas or bone."

    shell, similar = dilated(mask) & ~mask, unlabelled & (tissue.dissimilarity < 1.2)
    border = shell & dilated(eroded(similar))
    border_share = np.count_nonzero(border) / max(1, int(np.count_nonzero(shell)))
    continues = f"Tissue similar to the {name} continues outside the label along {border_share:.0%} of its border."
    return {
        "foreign tissue": feature(foreign, foreign_share + 0.004, includes),
        "open border": feature(border, border_share + 0.02, continues),
    }
