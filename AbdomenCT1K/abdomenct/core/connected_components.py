"""The connected pieces of a mask."""

import numpy as np
from scipy import ndimage

from abdomenct.core.volume import Array


def pieces_by_size(mask: Array, touching_at_corners: bool = False) -> tuple[Array, Array]:
    """The mask's pieces numbered from 1, and those numbers from the largest piece down."""
    pieces, _ = ndimage.label(mask, np.ones((3,) * mask.ndim) if touching_at_corners else None)
    return pieces, np.argsort(-np.bincount(pieces[mask], minlength=1)[1:], kind="stable") + 1


def largest_component(mask: Array) -> Array:
    pieces, order = pieces_by_size(mask)
    return np.asarray(pieces == order[0]) if len(order) else mask
