"""Whether a structure lies inside an organ, as a tumour, a cyst or a duct does, whatever it is called."""

import numpy as np
from scipy import ndimage

from abdomenct.core.anatomy import solid_organ
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme, Organ, is_lesion, load_scheme
from abdomenct.core.volume import Array, Volume

# A connected component is enclosed if one organ touches the first share of its surface. A structure is enclosed if
# such components make up the second share of its volume: a stray island or a vessel's branch is not enough.
_ANY_STRUCTURE = 0.4, 0.3  # The liver touches up to 0.35 of a real portal vein.
_SOLID_ORGAN = 0.35, 0.6  # It touches up to 0.2 of a real kidney.
_NEIGHBOUR = 0.9, 0.6  # The gallbladder, the vena cava and an adrenal gland can lie deep in its grooves.
_SPECKLE_VOXELS = 4


def enclosing_organ(name: str, mask: Array, labels: Volume, scheme: LabelScheme) -> Organ | None:
    """The organ in which a structure leaves a hole. ``labels`` are 0 in the mask, except where an organ includes it."""
    if not (box := bounding_box(mask)):
        return None
    box = grown_box(box, np.ones(3), mask.shape)
    around = labels.voxels_kji[box]
    if not around.any():
        return None
    is_neighbour = load_scheme("flare22").find(name) and not is_lesion(name)
    contact, share = _SOLID_ORGAN if solid_organ(name) else _NEIGHBOUR if is_neighbour else _ANY_STRUCTURE
    components, count = ndimage.label(mask[box] & (around == 0))
    sizes = np.bincount(components[components > 0], minlength=count + 1)
    if not count or sizes.sum() < _SPECKLE_VOXELS * count:
        return None
    areas = _contact_areas(components, count, around, labels.spacing_kji_mm)
    with_organs = areas[:, [organ.value for organ in scheme.organs]]
    enclosed = sizes * (with_organs.max(axis=1) > contact * areas[:, :NOT_ANNOTATED].sum(axis=1))
    if enclosed.sum() < share * np.count_nonzero(mask[box]):
        return None
    host = scheme.organs[int(with_organs[enclosed.argmax()].argmax())]
    # Of two organs that touch widely, only the smaller is inside the other.
    is_larger = solid_organ(name) and sizes.sum() > np.count_nonzero(labels.voxels_kji == host.value)
    return None if is_larger else host


def _contact_areas(components: Array, count: int, labels_kji: Array, spacing_kji_mm: Array) -> Array:
    """The relative area that each component, by row, shares with each label value, by column."""
    areas = np.zeros((count + 1, NOT_ANNOTATED + 1))
    for axis, spacing_mm in enumerate(spacing_kji_mm):
        inner, outer = np.moveaxis(components, axis, 0), np.moveaxis(labels_kji, axis, 0)
        for here, there in ((slice(1, None), slice(-1)), (slice(-1), slice(1, None))):
            faces = (inner[here] > 0) & (inner[there] == 0)
            np.add.at(areas, (inner[here][faces], outer[there][faces]), 1 / spacing_mm)
    return areas
