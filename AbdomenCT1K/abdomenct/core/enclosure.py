"""Whether a structure lies in an organ or at its edge, as a tumour, a cyst or a duct does, whatever it is called."""

import math

import numpy as np

from abdomenct.core.anatomy import solid_organ
from abdomenct.core.deferred import ndimage
from abdomenct.core.plausibility.atlas import Moments
from abdomenct.core.plausibility.organs import ENOUGH_ORGANS, LabelledOrgans
from abdomenct.core.plausibility.sampling import sampled
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme, Organ, is_lesion, is_sparse, load_scheme
from abdomenct.core.volume import Array, Volume

# A connected component is enclosed if one organ touches the first share of its surface. A structure is enclosed if
# such components make up the second share of its volume: a stray island or a vessel's branch is not enough.
_ANY_STRUCTURE = 0.4, 0.3  # The liver touches up to 0.35 of a real portal vein.
_SOLID_ORGAN = 0.35, 0.6  # It touches up to 0.2 of a real kidney.
_NEIGHBOUR = 0.9, 0.6  # The gallbladder, the vena cava and an adrenal gland can lie deep in its grooves.
_SPECKLE_VOXELS = 4
# A tumour at an organ's edge touches it no more than a neighbour does, so its shape and place must tell.
_EDGE_CONTACT = 0.09  # The tail of a pancreas hangs on 0.1 of its surface.
_MOST_CONTACT_OF_ORGANS = 0.22  # Of a kidney, a spleen or a stomach with another organ.
_LUMP = 0.15  # Its share of a ball as long as itself. Vessels, ribs and bowel fill far less.
_LEAST_LUMP_ML = 1.5
_LEAST_LIVER_ML = 100.0  # Of less, a lump can be a part only if it is far smaller.


def enclosing_organ(name: str, mask: Array, labels: Volume, scheme: LabelScheme) -> Organ | None:
    """The organ in which a structure leaves a hole. ``labels`` are 0 in the mask, except where an organ includes it."""
    if not (box := bounding_box(mask)):
        return None
    box = grown_box(box, np.ones(3), mask.shape)
    around = scheme.lesions_as_organs(labels.voxels_kji[box])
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
    contacts = with_organs.max(axis=1) / areas[:, :NOT_ANNOTATED].sum(axis=1).clip(1e-9)
    hosts = [scheme.organs[index] for index in with_organs.argmax(axis=1)]
    enclosed = sizes * (contacts > contact)
    # Of two organs that touch widely, only the smaller is inside the other.
    if solid_organ(name) and sizes.sum() > np.count_nonzero(hosts[enclosed.argmax()].mask_in(labels.voxels_kji)):
        enclosed[:] = 0
    for number in np.flatnonzero((contacts > _EDGE_CONTACT) & (sizes * labels.voxel_ml > _LEAST_LUMP_ML)):
        host = solid_organ(hosts[number].name)
        if enclosed[number] or not host:
            continue
        if _is_beside_liver_alone(sizes.sum(), hosts[number], labels) if solid_organ(name) else not is_neighbour:
            component = np.zeros(mask.shape, np.uint8)
            component[box] = components == number
            if _is_mass(labels.with_voxels(component), host, contacts[number], labels, scheme):
                enclosed[number] = sizes[number]
    return hosts[enclosed.argmax()] if enclosed.sum() >= share * np.count_nonzero(mask[box]) else None


def free_standing_values(labels: Volume, scheme: LabelScheme) -> set[int]:
    """Solid organs in which ``enclosing_organ`` would find nothing. Sound labels pass here in a tenth of its time.

    Enclosed components have at most the surface that the organ's contacts allow, and that limits their volume: its
    square is at most the product of their three shadows (the Loomis-Whitney inequality).
    """
    labels_kji, spacing_kji_mm = labels.voxels_kji, labels.spacing_kji_mm
    if not (box := bounding_box(labels_kji)) or is_sparse(labels_kji):
        return set()
    padded = np.pad(labels_kji[box], (0, 1))
    values, contact_areas = padded.ravel(), np.zeros(NOT_ANNOTATED)
    for axis, spacing_mm in enumerate(spacing_kji_mm):
        step = math.prod(padded.shape[axis + 1 :])
        touching = np.flatnonzero((values[:-step] != values[step:]) & (np.minimum(values[:-step], values[step:]) > 0))
        contact_areas += np.bincount(values[np.append(touching, touching + step)], minlength=NOT_ANNOTATED) / spacing_mm
    kinds = {organ.value: kind for organ in scheme.organs if not organ.lesion_of and (kind := solid_organ(organ.name))}
    sizes = {value: size for value in kinds if (size := np.count_nonzero(values == value))}
    edges = [np.moveaxis(labels_kji, axis, 0)[[0, -1]] for axis in range(3)]
    free, (contact, share) = set(), _SOLID_ORGAN
    for value, size in sizes.items():
        # A line through it crosses its surface twice, except at the scan's edge.
        crossings = [(value not in first) + (value not in last) for first, last in edges]
        shadows = (contact_areas[value] / contact / 3) ** 3 * spacing_kji_mm.prod()
        is_beside_liver_alone = all(kinds[other] == "liver" for other in sizes if other != value)
        if shadows < (share * size) ** 2 * math.prod(crossings) and not is_beside_liver_alone:
            free.add(value)
    return free


def _is_beside_liver_alone(size: int, host: Organ, labels: Volume) -> bool:
    """Data sets of one organ and its tumours number it 1, as the liver is here. Other labels are merely poor."""
    labels_kji = labels.voxels_kji
    labelled = np.count_nonzero(labels_kji) - np.count_nonzero(labels_kji == NOT_ANNOTATED)
    is_alone = solid_organ(host.name) == "liver" and labelled == np.count_nonzero(host.mask_in(labels_kji))
    return bool(is_alone and labelled > min(2 * size, _LEAST_LIVER_ML / labels.voxel_ml))


def _is_mass(component: Volume, host: str, contact: float, labels: Volume, scheme: LabelScheme) -> bool:
    """Whether it is a lump that is unlike any organ that might lie there."""
    moments = Moments.of(coarse := sampled(component), 1)
    if moments is None:
        return False
    radius_cm = np.sqrt(5 * np.linalg.eigvalsh(moments.covariance_mm2)[-1]) / 10
    if moments.volume_ml < _LUMP * 4 / 3 * np.pi * radius_cm**3:
        return False
    organs = LabelledOrgans(sampled(labels), scheme)
    # Beside the liver alone, a tumour in its tip cannot be told from the gallbladder.
    names = ["gallbladder"] * (host == "liver" and len(organs.moments) >= ENOUGH_ORGANS)
    if contact <= _MOST_CONTACT_OF_ORGANS:
        if coarse.voxels_kji[-1].any():  # It may be the lower end of the heart or a lung.
            return False
        names += ["stomach", "left kidney", "right kidney", "spleen", "pancreas"]
    return bool(organs.moments) and not any(organs.is_like(moments, name) for name in names)


def _contact_areas(components: Array, count: int, labels_kji: Array, spacing_kji_mm: Array) -> Array:
    """The relative area that each component, by row, shares with each label value, by column."""
    areas = np.zeros((count + 1, NOT_ANNOTATED + 1))
    is_inside, numbers, values = components > 0, components.ravel(), labels_kji.ravel()
    for axis, spacing_mm in enumerate(spacing_kji_mm):
        before = np.flatnonzero(np.diff(is_inside, axis=axis, append=is_inside.take([-1], axis)))
        after = before + math.prod(components.shape[axis + 1 :])
        outer = np.where(numbers[before] > 0, after, before)
        np.add.at(areas, (numbers[before] + numbers[after], values[outer]), 1 / spacing_mm)
    return areas
