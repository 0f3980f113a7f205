"""nnU-Net's resampling for training, one axis at a time: the same voxels, sooner."""

from typing import Any

import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager

from abdomenct.core.resampling import axis_weights, bounding_box, resample, source_box, target_box, whole_box
from abdomenct.core.volume import Array
from abdomenct.models.nnunet.plans import interpolation


class QuickConfiguration(ConfigurationManager):
    """Arrays have nnU-Net's leading channel axis."""

    def resampling_fn_data(self, scan: Array, shape: Any, *spacings_mm: Any) -> Array:
        weights, box = self._weights("data", scan, shape, *spacings_mm), whole_box(tuple(shape))
        return np.asarray(resample(scan[0][source_box(weights, box)], weights, box).clip(scan.min(), scan.max())[None])

    def resampling_fn_seg(self, classes: Array, shape: Any, *spacings_mm: Any) -> Array:
        weights, lowest = self._weights("seg", classes, shape, *spacings_mm), int(classes.min())
        resampled = np.zeros(shape, classes.dtype)
        # The background only has to be drawn over nnU-Net's -1, which marks what lies outside the body.
        for value in range(lowest or 1, int(classes.max()) + 1):
            if (held := bounding_box(classes[0] == value)) and (box := target_box(weights, held)):
                resampled[box][resample(classes[0][source_box(weights, box)] == value, weights, box) >= 0.5] = value
        return resampled[None]

    def _weights(self, kind: str, voxels: Array, shape: Any, from_mm: Any, to_mm: Any) -> list[Array]:
        orders = interpolation(self.configuration, f"resampling_fn_{kind}").orders(np.array(from_mm), np.array(to_mm))
        return [axis_weights(*sizes) for sizes in zip(voxels.shape[1:], map(int, shape), orders, strict=True)]
