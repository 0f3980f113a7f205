"""Features of the attenuation inside and around a label."""

import numpy as np
from scipy import ndimage

from abdomenct.core.connected_components import largest_component
from abdomenct.core.volume import Array
from abdomenct.screening.component_checks import FAT_HU
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import Feature, ml_text

_LEAST_RANGE_HU = 8.0


class Tissue:
    """An organ's attenuation, estimated from the interior of a mask."""

    def __init__(self, crop: Crop, known: Array) -> None:
        core = ndimage.binary_erosion(known)
        core_hu = crop.hu[core if core.any() else known]
        if (core_hu > FAT_HU).any():  # Fat inside the label must not count as the organ's attenuation.
            core_hu = core_hu[core_hu > FAT_HU]
        low_hu, self.median_hu, high_hu = np.percentile(core_hu, (10, 50, 90)).tolist()
        below_hu, above_hu = np.maximum([self.median_hu - low_hu, high_hu - self.median_hu], _LEAST_RANGE_HU).tolist()
        # For each voxel: 0 at the organ's median, and 1 at its 10th or 90th percentile.
        self.dissimilarity = np.maximum((crop.hu - self.median_hu) / above_hu, (self.median_hu - crop.hu) / below_hu)


def tissue_features(crop: Crop, mask: Array, unlabelled: Array, tissue: Tissue, name: str) -> dict[str, Feature]:
    def feature(region: Array, share: float, reason: str) -> Feature:
        place_ras = crop.interior_point(largest_component(region)) if region.any() else None
        return Feature(float(np.log(share)), reason, place_ras)

    # A dark organ's own edge, blurred with the fat around it, comes out below FAT_HU.
    foreign = mask & ((crop.hu < min(FAT_HU, tissue.median_hu - 95)) | (crop.hu > tissue.median_hu + 250))
    foreign_share = np.count_nonzero(foreign) / np.count_nonzero(mask)
    includes = f"The {name} label includes {ml_text(crop.ml(foreign))} of fat, gas or bone."

    shell, similar = ndimage.binary_dilation(mask) & ~mask, unlabelled & (tissue.dissimilarity < 1.2)
    border = shell & ndimage.binary_opening(similar)
    border_share = np.count_nonzero(border) / max(1, int(np.count_nonzero(shell)))
    continues = f"Tissue similar to the {name} continues outside the label along {border_share:.0%} of its border."
    return {
        "foreign tissue": feature(foreign, foreign_share + 0.004, includes),
        "open border": feature(border, border_share + 0.02, continues),
    }
