"""Resampling a case for training, where nnU-Net's own would lose labels or take too long."""

from typing import Any

import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager

from abdomenct.core.resampling import axis_weights, resample, source_box, whole_box
from abdomenct.core.volume import Array
from abdomenct.models.nnunet.plans import interpolation


class CaseResampling(ConfigurationManager):
    """A configuration with the resampling for one case. Arrays have nnU-Net's first axis, for channels."""

    def __init__(self, settings: dict[str, Any], ignore_class: int | None, finer_by: int = 1) -> None:
        super().__init__(settings | {"spacing": [size_mm / finer_by for size_mm in settings["spacing"]]})
        self._ignore_class, self._is_finer = ignore_class, finer_by > 1

    def resampling_fn_data(self, scan: Array, shape: Any, from_mm: Any, to_mm: Any) -> Any:
        if not self._is_finer:
            return super().resampling_fn_data(scan, shape, from_mm, to_mm)
        orders = interpolation(self.configuration, "resampling_fn_data").orders(np.array(from_mm), np.array(to_mm))
        weights = list(map(axis_weights, scan.shape[1:], map(int, shape), orders))
        box = whole_box(tuple(map(int, shape)))
        return resample(scan[0][source_box(weights, box)], weights, box)[None]

    def resampling_fn_seg(self, classes: Array, shape: Any, from_mm: Any, to_mm: Any) -> Any:
        if self._ignore_class is not None and (classes == self._ignore_class).any():
            return nearest_annotated(classes[0], shape, classes[0] != self._ignore_class)[None]
        if self._is_finer:
            return nearest_annotated(classes[0], shape)[None]
        return super().resampling_fn_seg(classes, shape, from_mm, to_mm)


def nearest_annotated(classes: Array, shape: Any, is_annotated: Array | None = None) -> Array:
    """Each new slice is the nearest old one, or another within its thickness if far more of that is annotated.

    Interpolation would lose a thin annotated slice between two that are not, and with even gaps every one of them.
    """
    chosen = []
    for axis, (size, new_size) in enumerate(zip(classes.shape, shape, strict=True)):
        indices = (2 * np.arange(new_size) + 1) * size // (2 * new_size)
        if is_annotated is not None:
            counts = np.count_nonzero(is_annotated, tuple({0, 1, 2} - {axis}))
            for index in np.flatnonzero(counts):
                within = (2 * index + 1) * new_size // (2 * size)
                if counts[index] > 2 * counts[indices[within]]:
                    indices[within] = index
        chosen.append(indices)
    return classes[np.ix_(*chosen)]
