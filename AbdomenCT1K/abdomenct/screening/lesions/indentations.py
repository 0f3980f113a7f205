"""Solid tissue in an indentation of a label, as where a whole lesion was left out."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from abdomenct.core.connected_components import components_by_size
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.volume import Array
from abdomenct.screening.checks import FAT_HU
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import ml_text
from abdomenct.screening.lesions.lattice import Lattice
from abdomenct.screening.lesions.lesion import INDENTATION, MOST_OF_A_KIND, Lesion
from abdomenct.screening.morphology import eroded

_BALL_MM = 40.0  # An indentation is what a ball of this radius cannot enter.
_CORE_MM = 7.0  # Thinner tissue is a vessel, a ligament or the diaphragm.
# The vena cava, the porta hepatis and the gallbladder's neck each fill an indentation of up to about 1% of a liver.
_USUAL_SHARE, _LEAST_USUAL_ML, _MOST_USUAL_ML = 0.011, 4.0, 18.0
_FLUID_HU = 30, 50  # Its upper limit beside an unenhanced organ, and beside an enhanced one.
_FLUID_WEIGHT = 0.25  # Fluid is more often the gallbladder or the renal pelvis than a cyst.
_GROWTH_MM = 7.5


def filled_indentations(crop: Crop, mask: Array, unlabelled: Array, name: str) -> Iterator[Lesion]:
    solid = unlabelled & (crop.hu > FAT_HU) & Lattice(crop).closed(mask, _BALL_MM)
    cores, order = components_by_size(thick_cores(crop, solid))
    usual_ml = float(np.clip(_USUAL_SHARE * crop.ml(mask), _LEAST_USUAL_ML, _MOST_USUAL_ML))
    fluid_hu = np.clip(np.median(crop.hu[mask]) - 30, *_FLUID_HU)
    for core in (cores == number for number in order[:MOST_OF_A_KIND]):
        region = grown_core(crop, core, solid)
        counted_ml = crop.ml(region) - (1 - _FLUID_WEIGHT) * crop.ml(region & (crop.hu < fluid_hu))
        if counted_ml > usual_ml:
            reason = f"At least {ml_text(crop.ml(region))} of soft tissue indents the {name}: a lesion left out?"
            yield Lesion(INDENTATION, counted_ml / usual_ml, reason, crop.interior_point(region), region, core)


def thick_cores(crop: Crop, tissue: Array) -> Array:
    # Distances run between voxels' centres, so without the first erosion one thick slice would pass for a core.
    inner = eroded(tissue, from_edge=False)
    ball = sum(offsets_mm**2 for offsets_mm in _offsets_mm(crop, _CORE_MM)) <= _CORE_MM**2
    return np.asarray(inner & ndimage.binary_erosion(tissue, ball, mask=inner, border_value=1))


def grown_core(crop: Crop, core: Array, tissue: Array) -> Array:
    """Back to about its region, whatever the slices' thickness."""
    box, grown = bounding_box(core), np.zeros_like(core)
    assert box
    box = grown_box(box, _GROWTH_MM / crop.spacing_mm, core.shape)
    grown[box] = ndimage.binary_dilation(core[box], sum(_offsets_mm(crop, _GROWTH_MM)) <= _GROWTH_MM) & tissue[box]
    return grown


def _offsets_mm(crop: Crop, reach_mm: float) -> tuple[Array, ...]:
    """From a structuring element's centre, along each axis."""
    return np.ix_(*(np.abs(np.arange(-size, size + 1)) * mm for mm in crop.spacing_mm for size in [int(reach_mm / mm)]))
