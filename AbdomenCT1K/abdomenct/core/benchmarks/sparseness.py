"""Labels that were drawn on some slices only, whichever way their file marks the others."""

import numpy as np

from abdomenct.core.completion.sparse import plane_axis
from abdomenct.core.scheme import NOT_ANNOTATED
from abdomenct.core.volume import Volume


def as_sparse(labels: Volume) -> Volume | None:
    """With 255 wherever nothing was annotated, or None if the labels are whole."""
    if labels.voxels_kji.max() == NOT_ANNOTATED:
        return labels
    axis = plane_axis(labels, "axial")
    is_drawn = np.moveaxis(labels.voxels_kji, axis, 0).any(axis=(1, 2))
    # Whole organs fill a run of slices. Drawn ones stand alone, and an empty slice may then be one that nobody saw.
    pieces = np.count_nonzero(np.diff(is_drawn.astype(int), prepend=0) == 1)
    if 2 * pieces <= np.count_nonzero(is_drawn) or not pieces:
        return None
    sparse_kji = labels.voxels_kji.copy()
    np.moveaxis(sparse_kji, axis, 0)[~is_drawn] = NOT_ANNOTATED
    return labels.with_voxels(sparse_kji)
