"""Solid tissue in an indentation of a label, as where a tumour was left out. It needs no model."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from abdomenct.core.connected_components import components_by_size
from abdomenct.core.volume import Array
from abdomenct.screening.checks import FAT_HU
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import PointRas, ml_text
from abdomenct.screening.places.place import Place, Repair, extent

_BALL_MM = 40.0  # An indentation is what a ball of this radius cannot enter.
_CORE_MM = 7.0  # Thinner tissue is a vessel, a ligament or the diaphragm.
# The vena cava, the porta hepatis and the gallbladder's neck each fill an indentation of up to about 1% of a liver.
_USUAL_SHARE, _LEAST_USUAL_ML, _MOST_USUAL_ML = 0.011, 4.0, 18.0
_FLUID_HU = 30, 50  # Its upper limit beside an unenhanced organ, and beside an enhanced one.
_FLUID_WEIGHT = 0.25  # Fluid is more often the gallbladder or the renal pelvis than a cyst.
_MOST = 3
_MOST_ARMS, _LEAST_ARM_MM = 4, 15.0
_LATTICE_MM, _GROWTH_MM = 4.8, 7.5


def filled_indentations(crop: Crop, mask: Array, unlabelled: Array, name: str) -> Iterator[Place]:
    solid = unlabelled & (crop.hu > FAT_HU) & _closed(mask, crop.spacing_mm)
    cores, order = components_by_size(thick_cores(crop, solid))
    usual_ml = float(np.clip(_USUAL_SHARE * crop.ml(mask), _LEAST_USUAL_ML, _MOST_USUAL_ML))
    fluid_hu = np.clip(np.median(crop.hu[mask]) - 30, *_FLUID_HU)
    for core in (cores == number for number in order[:_MOST]):
        region = grown_core(crop, core, solid)
        counted_ml = crop.ml(region) - (1 - _FLUID_WEIGHT) * crop.ml(region & (crop.hu < fluid_hu))
        if chance := float(np.interp(counted_ml / usual_ml, (1, 3), (0, 0.9))):
            size = ml_text(crop.ml(region))
            reason = f"At least {size} of soft tissue indents the {name}: a lesion left out?"
            where = extent(crop, region, middle_ras := crop.interior_point(region))
            stroke_ras = _stroke(crop, middle_ras, core, region)
            yield Place(name, "indentation", reason, *where, chance * crop.ml(region), Repair.ADD, "", stroke_ras)


def thick_cores(crop: Crop, tissue: Array) -> Array:
    # Depths run between voxels' centres, so a single thick slice would pass for a core.
    return np.asarray(ndimage.binary_erosion(tissue, border_value=1) & (crop.depth_mm(tissue) > _CORE_MM))


def grown_core(crop: Crop, core: Array, tissue: Array) -> Array:
    return np.asarray(ndimage.binary_dilation(core, _diamond(crop.spacing_mm)) & tissue)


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


def _closed(mask: Array, spacing_mm: Array) -> Array:
    """The morphological closing, on a coarser lattice."""
    steps = np.maximum(1, np.rint(_LATTICE_MM / spacing_mm)).astype(int)
    lattice_mm = steps * spacing_mm
    margins = np.ceil(_BALL_MM / lattice_mm).astype(int)
    coarse = np.pad(mask[*(slice(None, None, step) for step in steps)], np.transpose([margins, margins]))
    dilated = ndimage.distance_transform_edt(~coarse, lattice_mm) <= _BALL_MM
    closed = ndimage.distance_transform_edt(dilated, lattice_mm) > _BALL_MM - _LATTICE_MM / 2
    indices = (np.arange(size) // step + margin for size, step, margin in zip(mask.shape, steps, margins, strict=True))
    return np.asarray(closed[np.ix_(*indices)])


def _diamond(spacing_mm: Array) -> Array:
    """Grows a core back to about its region, whatever the slices' thickness."""
    offsets_mm = (np.abs(np.arange(-size, size + 1)) * mm for mm in spacing_mm for size in [int(_GROWTH_MM / mm)])
    return np.asarray(sum(np.ix_(*offsets_mm)) <= _GROWTH_MM)
