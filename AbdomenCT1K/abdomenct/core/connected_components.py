"""The connected components of a mask."""

import numpy as np
from scipy import ndimage

from abdomenct.core.volume import Array


def components_by_size(mask: Array, touching_at_corners: bool = False) -> tuple[Array, Array]:
    """The mask's connected components numbered from 1, and those numbers from the largest down."""
    components, _ = ndimage.label(mask, np.ones((3,) * mask.ndim) if touching_at_corners else None)
    return components, np.argsort(-np.bincount(components[mask], minlength=1)[1:], kind="stable") + 1


def largest_component(mask: Array) -> Array:
    components, order = components_by_size(mask)
    return np.asarray(components == order[0]) if len(order) else mask
