"""Labels that were drawn on some slices only, whichever way their file marks the others."""

import numpy as np

from abdomenct.core.scheme import NOT_ANNOTATED, is_sparse
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.sparse import plane_axis

_MOST_DRAWN_SHARE = 0.7


def as_sparse(labels: Volume) -> Volume | None:
    """With 255 on every slice that was not annotated, or None if the labels are whole but for small parts."""
    axis = plane_axis(labels, "axial")
    slices = np.moveaxis(labels.voxels_kji, axis, 0)
    if is_sparse(slices):
        return labels if (slices.min(axis=(1, 2)) != NOT_ANNOTATED).mean() <= _MOST_DRAWN_SHARE else None
    is_drawn = slices.any(axis=(1, 2))
    drawn = np.flatnonzero(is_drawn)
    if not drawn.size:
        return None
    # Whole organs fill a run of slices. Drawn ones stand apart, and an empty slice may then be one that nobody saw.
    runs = 1 + np.count_nonzero(np.diff(drawn) > 1)
    if runs < len(drawn) and (runs < 3 or len(drawn) > _MOST_DRAWN_SHARE * (np.ptp(drawn) + 1)):
        return None
    sparse_kji = labels.voxels_kji.copy()
    np.moveaxis(sparse_kji, axis, 0)[~is_drawn] = NOT_ANNOTATED
    return labels.with_voxels(sparse_kji)
