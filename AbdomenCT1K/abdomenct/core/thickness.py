"""Which organs are thin, and so need more care than their volume would get them."""

import numpy as np

from abdomenct.core.resampling import bounding_box
from abdomenct.core.volume import Array

THIN_MM = 5.0  # Volume over the voxels' surface. A pancreas has 3 to 4, and a kidney or a spleen about 6.


def is_thin(mask: Array, spacing_mm: Array) -> bool:
    """False for an empty mask. The spacing is in the order of its axes."""
    if not (box := bounding_box(mask)):
        return False
    mask = np.pad(mask[box], 1)
    face_counts = [np.count_nonzero(np.diff(mask, axis=axis)) for axis in range(3)]
    return bool(np.count_nonzero(mask) / (face_counts / spacing_mm).sum() < THIN_MM)
