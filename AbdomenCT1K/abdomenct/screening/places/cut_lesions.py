"""A border that runs through a lesion, so that the label holds only a part of it. It needs no model."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from abdomenct.core.connected_components import components_by_size
from abdomenct.core.volume import Array
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import ml_text
from abdomenct.screening.places.indentations import grown_core, thick_cores
from abdomenct.screening.places.place import SERIOUS_ML, Place, extent

_SOLID_HU, _UNLIKE_HU, _MOST_MOTTLE_HU = 10, 20, 40
_SIDE_MM, _AROUND_MM, _SIGHT_MM = 5.0, 14.0, 40.0
_USUAL_CUT, _PLAIN_CUT = 0.3, 0.45
_PLAIN_ML = 1.2 * SERIOUS_ML  # How far the lesion goes on is unknown, so a place of known size comes first.
_NEAR_MM = 25.0
_MOST = 3
_LEAST_ADDED_ML, _LEAST_REST_ML = 1.0, 5.0


def cut_lesions(crop: Crop, mask: Array, unlabelled: Array, name: str) -> Iterator[Place]:
    """Inside the border, the tissue is unlike the organ. It is mottled on both sides, with no fat between them."""
    solid = unlabelled & (crop.hu > _SOLID_HU)
    inside, outside = ndimage.binary_erosion(mask) & (crop.hu > _SOLID_HU), ndimage.binary_erosion(solid)
    if not inside.any():
        return
    is_unlike = np.abs(crop.hu - np.median(crop.hu[inside])) > _UNLIKE_HU
    mottle_hu = np.abs(crop.hu - crop.smoothed(crop.hu, 3)).clip(max=_MOST_MOTTLE_HU)
    unlike, inner_hu = _means_in(crop, inside, is_unlike, mottle_hu)
    (outer_hu,), (solid_share,) = _means_in(crop, outside, mottle_hu), _means_in(crop, ~mask, solid)
    # Against the ribs the border is convex, whereas a network that loses its way in a lesion leaves it ragged.
    is_open = (solid_share > 0.7) & (crop.smoothed(mask, 8) > 0.4)
    border = ndimage.binary_dilation(mask) & solid & is_open
    cut = crop.smoothed(border * unlike * np.minimum(inner_hu, outer_hu), _AROUND_MM) * solid
    for _ in range(_MOST):
        peak = np.unravel_index(cut.argmax(), mask.shape)
        if not (expected_ml := float(np.interp(cut[peak], (_USUAL_CUT, _PLAIN_CUT), (0, _PLAIN_ML)))):
            return
        apart_mm = crop.distance_mm(peak)
        components, _count = ndimage.label(solid & (apart_mm < _NEAR_MM))
        region = components == components[peak]
        reason = f"The {name}'s border seems to run through a lesion: is a part of it left out?"
        yield Place(name, "cut lesion", reason, *extent(crop, region, crop.interior_point(region)), expected_ml)
        cut[apart_mm < _SIGHT_MM] = 0


def rests_of_lesions(crop: Crop, added: Array, unlabelled: Array, name: str) -> Iterator[Place]:
    """``added`` is what the organ has gained at serious places. They stay serious while such tissue goes on outside."""
    if crop.ml(added) < _LEAST_ADDED_ML:
        return
    low_hu, high_hu = np.percentile(crop.hu[added], (5, 95)) + np.array([-_UNLIKE_HU, _UNLIKE_HU])
    apart_mm = crop.depth_mm(~added)
    alike = unlabelled & (crop.hu > max(low_hu, _SOLID_HU)) & (crop.hu < high_hu) & (apart_mm < _SIGHT_MM)
    cores, order = components_by_size(thick_cores(crop, alike))
    for region in (grown_core(crop, cores == number, alike) for number in order[: 3 * _MOST]):
        if crop.ml(region) >= _LEAST_REST_ML and apart_mm[region].min() <= 1.5 * crop.spacing_mm.max():
            reason = f"At least {ml_text(crop.ml(region))} of tissue like that added to the {name} is still outside it."
            where = extent(crop, region, crop.interior_point(region & (apart_mm < _AROUND_MM)))
            yield Place(name, "rest of a lesion", reason, *where, max(SERIOUS_ML, crop.ml(region)))


def _means_in(crop: Crop, region: Array, *fields: Array) -> list[Array]:
    """Around each voxel, of the region's voxels only."""
    share = crop.smoothed(region, _SIDE_MM) + 1e-3
    return [crop.smoothed(region * field, _SIDE_MM) / share for field in fields]
