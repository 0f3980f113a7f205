"""What the scan shows inside and around a label."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from abdomenct.core.connected_components import largest_component
from abdomenct.core.volume import Array
from abdomenct.screening.component_checks import FAT_HU
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import Feature, ml_text

_LEAST_RANGE_HU = 8.0


class Tissue:
    """An organ's attenuation, learnt from a part of it that is not in doubt."""

    def __init__(self, crop: Crop, known: Array) -> None:
        self._crop = crop
        core = ndimage.binary_erosion(known)
        core_hu = crop.hu[core if core.any() else known]
        if (core_hu > FAT_HU).any():  # Fat that the label takes in must not come to look like the organ.
            core_hu = core_hu[core_hu > FAT_HU]
        low_hu, self.median_hu, high_hu = np.percentile(core_hu, (10, 50, 90)).tolist()
        self._below_hu = max(self.median_hu - low_hu, _LEAST_RANGE_HU)
        self._above_hu = max(high_hu - self.median_hu, _LEAST_RANGE_HU)

    @cached_property
    def unlikeness(self) -> Array:
        """For each voxel: 0 at the organ's median, and 1 at the end of its usual range."""
        apart_hu = self._crop.hu - self.median_hu
        return np.asarray(np.maximum(apart_hu / self._above_hu, -apart_hu / self._below_hu))


def tissue_traits(crop: Crop, mask: Array, unlabelled: Array, tissue: Tissue, name: str) -> dict[str, Feature]:
    traits = {}
    # A dark organ's own edge, blurred with the fat around it, comes out below FAT_HU.
    foreign = mask & ((crop.hu < min(FAT_HU, tissue.median_hu - 95)) | (crop.hu > tissue.median_hu + 250))
    share = np.count_nonzero(foreign) / np.count_nonzero(mask)
    reason = f"The {name}'s label takes in {ml_text(crop.ml(foreign))} of fat, gas or bone."
    place = crop.interior_point(largest_component(foreign)) if foreign.any() else None
    traits["foreign tissue"] = Feature(float(np.log(share + 0.004)), reason, place)

    near = ndimage.binary_dilation(mask)
    shell = near & ~mask
    alike = unlabelled & (tissue.unlikeness < 1.2)
    open_border = shell & alike & ndimage.binary_dilation(ndimage.binary_erosion(alike))
    share = np.count_nonzero(open_border) / max(1, int(np.count_nonzero(shell)))
    reason = f"Along {share:.0%} of its border, tissue like the {name}'s goes on outside the label."
    place = crop.interior_point(largest_component(open_border)) if open_border.any() else None
    traits["open border"] = Feature(float(np.log(share + 0.02)), reason, place)
    return traits
