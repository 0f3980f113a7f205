"""nnU-Net's resampling for training, one axis at a time: the same voxels, sooner where slices are thin."""

from typing import Any

import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager

from abdomenct.core.resampling import axis_weights, resample, source_box, whole_box
from abdomenct.core.volume import Array
from abdomenct.learning.nnunet.plans import interpolation


class QuickConfiguration(ConfigurationManager):
    """Arrays have nnU-Net's leading channel axis."""

    def resampling_fn_data(self, scan: Array, *grids: Any) -> Array:
        return self._resampled("data", scan[0], *grids).clip(scan.min(), scan.max())[None]

    def resampling_fn_seg(self, classes: Array, shape: Any, *spacings_mm: Any) -> Array:
        resampled = np.zeros(shape, classes.dtype)
        for value in np.unique(classes):
            resampled[self._resampled("seg", classes[0] == value, shape, *spacings_mm) >= 0.5] = value
        return resampled[None]

    def _resampled(self, kind: str, voxels: Array, shape: Any, from_mm: Any, to_mm: Any) -> Array:
        orders = interpolation(self.configuration, f"resampling_fn_{kind}").orders(np.array(from_mm), np.array(to_mm))
        weights = [axis_weights(*sizes) for sizes in zip(voxels.shape, map(int, shape), orders, strict=True)]
        box = whole_box(tuple(shape))
        return np.asarray(resample(voxels[source_box(weights, box)], weights, box))
