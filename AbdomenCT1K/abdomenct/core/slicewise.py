"""Labels and masks of a whole scan that take memory only in the slices where they are not zero.

The system provides the pages of ``np.zeros`` as they are written. On a long scan, that takes longer than the work.
"""

from collections.abc import Callable

import numpy as np

from abdomenct.core.patches import Patch
from abdomenct.core.volume import Array


def by_slice(function: Callable[..., Array], *arrays_kji: Array) -> Array:
    """``function(*arrays_kji)`` in C order, for a function that treats each voxel by itself."""
    result_kji = np.zeros(arrays_kji[0].shape, function(*(array[0] for array in arrays_kji)).dtype)
    for result, *planes in zip(result_kji, *arrays_kji, strict=True):
        if np.count_nonzero(values := function(*planes)):
            result[:] = values
    return result_kji


def copy_of_labels(labels_kji: Array) -> Array:
    """As uint8."""
    return by_slice(lambda plane: np.ascontiguousarray(plane, np.uint8), labels_kji)


def looked_up(table: Array, labels_kji: Array) -> Array:
    """``table[labels_kji]``."""
    return by_slice(lambda plane: table[plane] if np.count_nonzero(plane) else table[:1], labels_kji)


def in_zeros(patch: Patch | None, shape_kji: tuple[int, ...]) -> Array:
    """No patch gives an empty mask."""
    whole_kji = np.zeros(shape_kji, patch.values.dtype if patch else bool)
    if patch:
        whole_kji[patch.box] = patch.values
    return whole_kji
