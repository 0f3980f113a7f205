"""The regions in which a model's draft is likeliest to be wrong, from its log-odds and the scan."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage, special

from abdomenct.core.files.uncertainty import CERTAIN_LOG_ODDS
from abdomenct.core.volume import Array
from abdomenct.screening.checks import FAT_HU
from abdomenct.screening.crops import Crop
from abdomenct.screening.places.place import Place, extent
from abdomenct.screening.tissue_features import Tissue

_AROUND_MM, _RIM_MM = 8.0, 3.0
_SIGHT_MM = 25.0  # One look covers this much around a position.
_REGIONS = 4
_OVERRULED_LOG_ODDS, _OVERRULED_SHARE = 0.5, 0.3


def uncertain_regions(
    crop: Crop, mask: Array, unlabelled: Array, strays: Array, log_odds: Array, name: str
) -> Iterator[Place]:
    """``strays`` are the mask's components that have a place already."""
    # Where the labels are no longer the model's, a person or the post-processing has decided.
    overruled = (np.where(mask, -log_odds, log_odds) > _OVERRULED_LOG_ODDS) & (mask | unlabelled)
    decided = ndimage.maximum_filter(crop.smoothed(overruled, _RIM_MM) > _OVERRULED_SHARE, 5)
    wrong = _chance_of_error(crop, mask, log_odds) * ~(decided | overruled | ndimage.maximum_filter(strays, 9))
    sides = {True: wrong * mask, False: wrong * (unlabelled & (crop.hu > FAT_HU))}
    # Smoothing suppresses the thin rim in which any model is unsure.
    weights = np.add(*(chances * crop.smoothed(chances**2, _AROUND_MM) for chances in sides.values()))
    thickness = {is_labelled: crop.smoothed(chances, _RIM_MM) * (chances > 0) for is_labelled, chances in sides.items()}
    for _ in range(_REGIONS):
        peak = np.unravel_index(weights.argmax(), mask.shape)
        if not weights[peak]:
            return
        is_labelled, apart_mm = bool(mask[peak]), crop.distance_mm(peak)
        is_thick = thickness[is_labelled] >= 0.6 * thickness[is_labelled][peak]
        components, _count = ndimage.label(is_thick & (apart_mm < _SIGHT_MM))
        region = components == components[peak]
        expected_ml = float(wrong[region].sum()) * crop.scan.voxel_ml
        # Which way the border is wrong is a guess, and a click made on that guess mostly does harm.
        reason = f"The model is unsure of the {name}'s border here."
        yield Place(name, "unsure", reason, *extent(crop, region, crop.point_at(peak)), expected_ml)
        weights[apart_mm < _SIGHT_MM] = 0


def _chance_of_error(crop: Crop, mask: Array, log_odds: Array) -> Array:
    """For each voxel. The weights are those of a logistic regression on the starter's drafts, mostly of unseen scans.

    A network is too sure of its own errors. So it also counts that a voxel looks unlike the organ, that the label
    protrudes or is indented there, and that the model is unsure all round it.
    """
    sureness, unlike = np.abs(log_odds), Tissue(crop, mask).dissimilarity.clip(0, 4)
    surrounded = crop.smoothed(mask, _AROUND_MM)
    unsure_around = crop.smoothed(2 * special.expit(-sureness / 1.5), _AROUND_MM)
    taken_in = -0.8 - 0.42 * sureness + 0.38 * unlike - 3.0 * surrounded + 10.3 * unsure_around
    left_out = -0.1 - 0.44 * sureness - 0.55 * unlike + 1.8 * surrounded + 0.5 * unsure_around
    return np.asarray(special.expit(np.where(mask, taken_in, left_out)) * (sureness < CERTAIN_LOG_ODDS - 0.5))
