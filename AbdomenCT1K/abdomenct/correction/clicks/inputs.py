"""What the network is given. Training and use share this file."""

from dataclasses import dataclass

import numpy as np

from abdomenct.core.volume import Array
from abdomenct.correction.clicks.separable import blur

PATCH = 48  # Voxels along each axis.
CHANNELS, MASK_CHANNEL, CONTEXT = 8, 3, 4


@dataclass(frozen=True)
class Patch:
    """A box of the scan, indexed [superior, anterior, right]. Masks hold the share of each voxel that they fill."""

    hu: Array
    mask: Array
    others: Array  # Every other structure.
    spacing_mm: Array
    marks: Array  # 1 where the user has said inside, -1 where outside.
    newest: Array  # True on the newest click or stroke. A pass along the border has none.
    inside: bool

    def inputs(self) -> tuple[Array, Array]:
        """The image, with its channels first, and the context: the click's direction and the spacing."""
        image = np.zeros((CHANNELS, *self.hu.shape), np.float32)
        image[0] = np.tanh(self.hu / 500) * 2
        image[1] = np.tanh((self.hu - 60) / 120) * 1.5
        image[MASK_CHANNEL], image[4] = self.mask, self.others
        image[5], image[6] = _spots(self.marks > 0), _spots(self.marks < 0)
        sign = 0
        smooth_hu = blur(self.hu, 0.7)
        if self.newest.any():
            sign = 1 if self.inside else -1
            halo = blur(self.newest, 5)
            image[7] = halo * (2 * sign / halo.max())
            image[2] = np.tanh((self.hu - smooth_hu[self.newest].mean()) / 40)
        elif (body := self.mask > 0.5).any():
            image[2] = np.tanh((self.hu - np.median(smooth_hu[body])) / 40)
        return image, np.array([sign, *np.log(self.spacing_mm / 2.5)], np.float32).reshape(CONTEXT, 1, 1, 1)


def _spots(marked: Array) -> Array | float:
    return np.minimum(blur(marked, 1.2) * 100, 4) if marked.any() else 0.0
