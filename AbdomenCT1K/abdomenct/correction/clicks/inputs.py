"""What the network is given. Training and use share this file."""

from dataclasses import dataclass, replace

import numpy as np

from abdomenct.core.volume import Array
from abdomenct.correction.clicks.separable import blur

PATCH = 48  # Voxels along each axis.
HU_LIMITS = (-1000, 1500)
CHANNELS, MASK_CHANNEL, CONTEXT = 8, 1, 4


@dataclass(frozen=True)
class Patch:
    """A box of the scan, indexed [superior, anterior, right]. Masks hold the share of each voxel that they fill."""

    hu: Array
    mask: Array
    others: Array  # Every other structure.
    clicked: Array  # The part of the mask that earlier clicks added. It is less sure than a draft.
    spacing_mm: Array
    marks: Array  # 1 where the user has said inside, -1 where outside.
    newest: Array  # True on the newest click or stroke. A pass along the border has none.
    inside: bool

    def with_mask(self, mask: Array) -> "Patch":
        """After a click that leaves this mask."""
        clicked = (self.clicked + mask - self.mask).clip(0, 1)
        return replace(self, mask=mask, others=np.minimum(self.others, 1 - mask), clicked=clicked)

    def inputs(self) -> tuple[Array, Array]:
        """The image, with its channels first, and the context: the click's direction and the spacing."""
        image = np.zeros((CHANNELS, *self.hu.shape), np.float32)
        image[0] = np.tanh(self.hu / 500) + np.tanh((self.hu - 60) / 120)
        image[MASK_CHANNEL], image[2] = 2 * self.mask - 1, self.others - self.clicked
        if self.marks.any():
            image[3] = (blur(self.marks, 1.2) * 100).clip(-4, 4)
        sign = 0 if not self.newest.any() else 1 if self.inside else -1
        smooth_hu = blur(self.hu, 0.7)
        if (sampled := self.newest if sign else self.mask > 0.5).any():
            difference_hu = smooth_hu - np.median(smooth_hu[sampled])
            image[4] = np.tanh(difference_hu / 40)
            image[5] = 2 / (1 + (difference_hu / 30) ** 2)
        if sign:
            halo = blur(self.newest, 5)
            image[6] = halo * (2 * sign / halo.max())
            image[7] = 3 * sign * np.exp(-_geodesic_distance(smooth_hu, self.newest))
        return image, np.array([sign, *np.log(self.spacing_mm / 2.5)], np.float32).reshape(CONTEXT, 1, 1, 1)


def _geodesic_distance(hu: Array, seeds: Array) -> Array:
    """The cost of the cheapest path from a seed, where crossing an edge in the image is expensive.

    With it, the network learns far sooner to stop at borders. Paths are found by two rounds of sweeps along the axes.
    """
    contrast = np.tanh((hu - np.median(hu[seeds])) / 150) * 150
    distance = np.where(seeds, np.float32(0), np.float32(50))
    costs = []
    for axis in range(3):
        steps_hu = np.abs(np.diff(np.ascontiguousarray(np.moveaxis(contrast, axis, 0)), axis=0))
        costs.append(0.025 + np.maximum(steps_hu - 4, 0) / 40)
    for axis in (2, 1, 0) * 2:
        planes = np.ascontiguousarray(np.moveaxis(distance, axis, 0))
        for index, cost in enumerate(costs[axis]):
            np.minimum(planes[index + 1], planes[index] + cost, out=planes[index + 1])
        for index in reversed(range(len(planes) - 1)):
            np.minimum(planes[index], planes[index + 1] + costs[axis][index], out=planes[index])
        distance = np.moveaxis(planes, 0, axis)
    return distance
