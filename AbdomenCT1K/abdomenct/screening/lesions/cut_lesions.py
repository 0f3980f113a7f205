"""A border that runs through a lesion, so that the label holds only a part of it."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from abdomenct.core.volume import Array
from abdomenct.screening.crops import Crop
from abdomenct.screening.lesions.lattice import Lattice
from abdomenct.screening.lesions.lesion import CUT_LESION, MOST_OF_A_KIND, Lesion
from abdomenct.screening.morphology import dilated, eroded

SOLID_HU, UNLIKE_HU = 10, 20
_MOST_MOTTLE_HU, _BRIGHTEST_HU = 40, 250
_SIDE_MM, _CURVE_MM, _BEYOND_MM, _AROUND_MM = 5.0, 8.0, 10.0, 14.0
_NEAR_MM, _SIGHT_MM = 25.0, 40.0
_USUAL_EVIDENCE = 0.09


def cut_lesions(crop: Crop, mask: Array, unlabelled: Array, name: str) -> Iterator[Lesion]:
    inside, solid = eroded(mask) & (crop.hu > SOLID_HU), unlabelled & (crop.hu > SOLID_HU)
    if not inside.any():
        return
    border = _Border(crop, mask, inside, solid)
    excess = border.evidence() / _USUAL_EVIDENCE
    for _ in range(MOST_OF_A_KIND):
        peak = np.unravel_index(excess.argmax(), mask.shape)
        if excess[peak] <= 1:
            return
        apart_mm = crop.distance_mm(peak)
        components, _count = ndimage.label(border.continuing_from(peak) & (apart_mm < _NEAR_MM))
        region = components == components[peak]
        reason = f"The {name}'s border seems to run through a lesion: is a part of it left out?"
        position_ras = crop.interior_point(region & (apart_mm < _AROUND_MM))
        yield Lesion(CUT_LESION, float(excess[peak]), reason, position_ras, region)
        excess[apart_mm < _SIGHT_MM] = 0


class _Border:
    """The tissue on each side of a label's border. Its fields lie on a lattice."""

    def __init__(self, crop: Crop, mask: Array, inside: Array, solid: Array) -> None:
        self._lattice, self._mask, self._solid = Lattice(crop), mask, solid
        self._outside, hu = eroded(solid), crop.hu.clip(max=_BRIGHTEST_HU)
        is_unlike = np.abs(crop.hu - np.median(crop.hu[inside])) > UNLIKE_HU
        mottle_hu = np.abs(crop.hu - crop.smoothed(crop.hu, 3)).clip(max=_MOST_MOTTLE_HU)
        self._unlike, self._inner_hu, inner_mottle_hu = self._means_in(inside, _SIDE_MM, is_unlike, hu, mottle_hu)
        self._outer_hu, outer_mottle_hu = self._means_in(self._outside, _SIDE_MM, hu, mottle_hu)
        self._mottle_hu = np.sqrt(inner_mottle_hu * outer_mottle_hu)
        self._tolerance_hu = 10 + 2 * (inner_mottle_hu + outer_mottle_hu)

    def evidence(self) -> Array:
        """Around each solid voxel, how much border has tissue unlike the organ inside it, and more of that outside."""
        lattice, mask = self._lattice, self._mask
        # The heart or the stomach may touch a lesion, but has another attenuation.
        alike = np.exp(-(((self._inner_hu - self._outer_hu) / self._tolerance_hu) ** 2))
        # A vessel or the diaphragm is thin, or has fat beside it.
        (outer_share,) = self._means_in(~mask, _BEYOND_MM, self._outside)
        bulky = ((outer_share - 0.4) / 0.4).clip(0, 1) ** 2
        # Against the ribs the border is convex, whereas a network that loses its way in a lesion leaves it ragged.
        concave = ((lattice.smoothed(lattice.means(mask), _CURVE_MM) - 0.35) / 0.15).clip(0, 1)
        border = lattice.means(dilated(mask) & self._solid)
        weights = border * self._unlike * self._mottle_hu * alike * bulky * concave
        return np.asarray(lattice.on_crop(lattice.smoothed(weights, _AROUND_MM) * (alike > 0.5)) * self._solid)

    def continuing_from(self, voxel_kji: tuple[np.intp, ...]) -> Array:
        """The solid voxels that resemble the label's tissue next to one voxel."""
        cell = self._lattice.cell_of(voxel_kji)
        alike = np.abs(self._outer_hu - self._inner_hu[cell]) < self._tolerance_hu[cell]
        return np.asarray(self._solid & self._lattice.on_crop(alike))

    def _means_in(self, region: Array, sigma_mm: float, *fields: Array) -> list[Array]:
        """Around each cell, of the region's voxels only."""
        lattice = self._lattice
        share = lattice.smoothed(lattice.means(region), sigma_mm) + 1e-3
        return [lattice.smoothed(lattice.means(region * field), sigma_mm) / share for field in fields]
