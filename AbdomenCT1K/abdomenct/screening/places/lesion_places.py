"""The places for lesions that a label leaves out, and for what an edit has left of one."""

from collections.abc import Iterator

import numpy as np

from abdomenct.core.connected_components import components_by_size
from abdomenct.core.volume import Array
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import PointRas, ml_text
from abdomenct.screening.lesions.cut_lesions import SOLID_HU, UNLIKE_HU
from abdomenct.screening.lesions.indentations import grown_core, thick_cores
from abdomenct.screening.lesions.lesion import MOST_OF_A_KIND, Lesion
from abdomenct.screening.places.place import SERIOUS_ML, Place, Repair, extent

_PLAIN_CUT_ML = 1.2 * SERIOUS_ML  # How far the lesion goes on is unknown, so a place of known size comes first.
_MOST_ARMS, _LEAST_ARM_MM = 4, 15.0
_AROUND_MM, _SIGHT_MM = 14.0, 40.0
_LEAST_ADDED_ML, _LEAST_REST_ML = 1.0, 5.0


def lesion_place(crop: Crop, lesion: Lesion, name: str) -> Place:
    where = extent(crop, lesion.region, lesion.position_ras)
    if lesion.core is None:
        expected_ml = float(np.interp(lesion.excess, (1, 2), (0, _PLAIN_CUT_ML)))
        return Place(name, lesion.kind, lesion.reason, *where, expected_ml)
    expected_ml = float(np.interp(lesion.excess, (1, 3), (0, 0.9))) * crop.ml(lesion.region)
    stroke_ras = _stroke(crop, lesion.position_ras, lesion.core, lesion.region)
    return Place(name, lesion.kind, lesion.reason, *where, expected_ml, Repair.ADD, "", stroke_ras)


def rests_of_lesions(crop: Crop, added: Array, unlabelled: Array, name: str) -> Iterator[Place]:
    """``added`` is what the organ has gained at serious places. They stay serious while such tissue goes on outside."""
    if crop.ml(added) < _LEAST_ADDED_ML:
        return
    low_hu, high_hu = np.percentile(crop.hu[added], (5, 95)) + np.array([-UNLIKE_HU, UNLIKE_HU])
    apart_mm = crop.depth_mm(~added)
    alike = unlabelled & (crop.hu > max(low_hu, SOLID_HU)) & (crop.hu < high_hu) & (apart_mm < _SIGHT_MM)
    cores, order = components_by_size(thick_cores(crop, alike))
    for region in (grown_core(crop, cores == number, alike) for number in order[: 3 * MOST_OF_A_KIND]):
        if crop.ml(region) >= _LEAST_REST_ML and apart_mm[region].min() <= 1.5 * crop.spacing_mm.max():
            reason = f"At least {ml_text(crop.ml(region))} of tissue like that added to the {name} is still outside it."
            where = extent(crop, region, crop.interior_point(region & (apart_mm < _AROUND_MM)))
            yield Place(name, "rest of a lesion", reason, *where, max(SERIOUS_ML, crop.ml(region)))


def _stroke(crop: Crop, middle_ras: PointRas, core: Array, region: Array) -> tuple[PointRas, ...]:
    """From the middle, halfway to each of the core's far ends and back.

    One click takes only a part of a mottled lesion, and a stroke to the very ends spills into the organ's neighbours.
    """
    middle_kji = np.rint(crop.voxel_at(middle_ras))
    ends_kji = np.vstack([middle_kji, np.argwhere(core)])
    lines_kji = np.rint(np.linspace(middle_kji, ends_kji, 32)).astype(int)
    ends_kji = ends_kji[region[*lines_kji.T].all(axis=1)]  # Whatever a stroke crosses is added.
    stroke_ras, apart_mm = [middle_ras], np.linalg.norm((ends_kji - middle_kji) * crop.spacing_mm, axis=1)
    while len(stroke_ras) < 2 * _MOST_ARMS and apart_mm.max() > _LEAST_ARM_MM:
        end_kji = ends_kji[apart_mm.argmax()]
        stroke_ras += crop.point_at((middle_kji + end_kji) / 2), middle_ras
        apart_mm = np.minimum(apart_mm, np.linalg.norm((ends_kji - end_kji) * crop.spacing_mm, axis=1))
    return tuple(stroke_ras)
