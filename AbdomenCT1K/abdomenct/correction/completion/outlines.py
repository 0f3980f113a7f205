"""An organ on one slice, as each pixel's depth: its distance from the outline, positive inside."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from abdomenct.core.patches import Patch
from abdomenct.core.resampling import Box, grown_box
from abdomenct.core.volume import Array

FAR_MM = 25.0  # Depths outside the organ stop here.


class Outline:
    """``mask`` is None on a slice that is empty of the organ."""

    def __init__(self, mask: Patch | None, plane_shape: tuple[int, ...], spacing_mm: Array) -> None:
        self.mask = mask
        self.key = mask.digest() if mask else b""
        self._plane_shape, self._spacing_mm = plane_shape, spacing_mm

    @property
    def box(self) -> Box | None:
        return self.mask.box if self.mask else None

    def emptied(self) -> "Outline":
        return Outline(None, self._plane_shape, self._spacing_mm)

    def depth_mm(self, box: Box) -> Array:
        return self._depth_mm.within(box, -FAR_MM)

    def depth_facing(self, other: "Outline", box: Box, taper_mm: float) -> Array:
        """The depth, raised under each component of ``other`` that ends before it gets here.

        Such a component then narrows to a tip. Measured to some far component instead, it would be cut off flat.
        """
        depth_mm = self.depth_mm(box)
        for component, radius_mm in other._components:
            if not (
                self.mask
                and (self.mask.within(component._depth_mm.box, False) & (component._depth_mm.values > 0)).any()
            ):
                lowered_mm = component.depth_mm(box) - (radius_mm + taper_mm)
                depth_mm = np.maximum(depth_mm, lowered_mm)
        return depth_mm

    @property
    def radius_mm(self) -> float:
        """Of the largest disc inside."""
        return float(self._depth_mm.values.max())

    @cached_property
    def _depth_mm(self) -> Patch:
        if self.mask is None:
            return Patch((slice(0, 1), slice(0, 1)), np.full((1, 1), -FAR_MM, np.float32))
        box = grown_box(self.mask.box, FAR_MM / self._spacing_mm, self._plane_shape)
        return Patch(box, plane_depth_mm(self.mask.within(box, False), self._spacing_mm))

    @cached_property
    def _components(self) -> list[tuple["Outline", float]]:
        if self.mask is None:
            return []
        numbers, count = ndimage.label(self.mask.values, np.ones((3, 3)))
        if count == 1:
            return [(self, self.radius_mm)]
        masks = [Patch(self.mask.box, numbers == number).trimmed() for number in range(1, count + 1)]
        components = [Outline(mask, self._plane_shape, self._spacing_mm) for mask in masks]
        return [(component, component.radius_mm) for component in components]


def plane_depth_mm(mask: Array, spacing_mm: Array) -> Array:
    """The depth in a 2D mask, by one distance transform from the pixels on both sides of the outline."""
    rim = np.zeros(mask.shape, bool)
    for steps, marks in ((mask[1:] != mask[:-1], rim), ((mask[:, 1:] != mask[:, :-1]).T, rim.T)):
        marks[1:] |= steps
        marks[:-1] |= steps
    if not rim.any():
        return np.full(mask.shape, FAR_MM if mask.any() else -FAR_MM, np.float32)
    nearest = ndimage.distance_transform_edt(~rim, spacing_mm, return_distances=False, return_indices=True)
    rows_mm = (nearest[0] - np.arange(len(mask))[:, None]).astype(np.float32) * np.float32(spacing_mm[0])
    columns_mm = (nearest[1] - np.arange(mask.shape[1])).astype(np.float32) * np.float32(spacing_mm[1])
    distance_mm = np.sqrt(rows_mm**2 + columns_mm**2) + np.float32(spacing_mm.min() / 2)
    return np.asarray(np.where(mask, distance_mm, -np.minimum(distance_mm, np.float32(FAR_MM))))
