"""Telling a CT from the things that get passed for one. A network would label those too."""

import numpy as np

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.volume import Volume

AIR_HU = -1024
_SAMPLED_SLICES = 16


def checked_ct(volume: Volume, name: str) -> Volume:
    """The volume with NaN padding turned to air, or an error if it is not a CT in Hounsfield units."""
    voxels_kji = volume.voxels_kji
    if min(voxels_kji.shape) < 2:
        raise AbdomenCTError(f"{name} is a single slice; give the whole CT volume.")
    if voxels_kji.dtype.kind == "f" and not np.isfinite(voxels_kji).all():
        voxels_kji = np.nan_to_num(voxels_kji, nan=AIR_HU, posinf=AIR_HU, neginf=AIR_HU)
    sample = voxels_kji[:: max(1, len(voxels_kji) // _SAMPLED_SLICES)]
    lowest, highest = voxels_kji.min(), voxels_kji.max()
    if lowest == highest:
        raise AbdomenCTError(f"{name} is blank (every voxel is {lowest:g}); give the CT scan.")
    flat_share = np.mean(sample[..., 1:] == sample[..., :-1])
    if lowest >= 0 and flat_share > 0.8 and len(np.unique(sample)) < 200:
        raise AbdomenCTError(f"{name} is a label map, not a scan; give the CT that it belongs to.")
    # Even a tight crop of a CT holds gas or fat, which are well below water, and soft tissue, which is near it.
    has_gas_or_fat = np.mean(sample < -500) > 0.001 or np.mean(sample < -70) > 0.02
    has_soft_tissue = np.mean(np.abs(sample.astype(np.float32)) < 150) > 0.005
    if not (has_gas_or_fat and has_soft_tissue):
        raise AbdomenCTError(
            f"{name} is not in Hounsfield units (its values run from {lowest:g} to {highest:g}), so it is an MR or a "
            "rescaled image; give the original CT."
        )
    return volume.with_voxels(voxels_kji)
