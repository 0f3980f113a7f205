"""Voxel sizes that no CT of a person has."""

import numpy as np

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.volume import Volume

_LARGEST_MM = (1500, 1500, 3000)  # Resampling a larger scan for a network could take all the memory.
# A smaller field of view with finer voxels is a body's in centimetres, inches or metres.
_NARROWEST_MM, _FINEST_MM = 70.0, 0.45


def check_length_unit(volume: Volume, name: object) -> None:
    size_mm = np.sort(volume.spacing_kji_mm * volume.voxels_kji.shape)
    if (size_mm > _LARGEST_MM).any():
        stated, limit = (" x ".join(f"{mm / 1000:.3g}" for mm in sizes) for sizes in (size_mm, _LARGEST_MM))
        raise AbdomenCTError(f"{name} claims to span {stated} m, over the limit of {limit} m; correct its voxel size.")
    if size_mm[1] < _NARROWEST_MM and volume.spacing_ijk_mm.min() < _FINEST_MM:
        raise AbdomenCTError(
            f"{name} claims to be {size_mm[1]:.2g} mm wide, which no body is, so its voxel size is in centimetres or "
            "metres; state it in millimetres."
        )


def placeholder_spacing(volume: Volume) -> str:
    """A sentence if the spacing is what programs write where they know none."""
    if not np.allclose(volume.spacing_ijk_mm, 1, rtol=0, atol=1e-5):
        return ""
    return (
        "Its spacing is exactly 1 x 1 x 1 mm; unless it was resampled to that, correct the header, or volumes and "
        "distances will be wrong."
    )
