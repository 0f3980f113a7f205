"""nnU-Net's turning and scaling of a patch's labels: the same voxels, sooner.

It interpolates every class over the whole patch, which is two thirds of the cost of all augmentation. Only voxels on
an outline need that.
"""

import copy
from typing import Any

import torch
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from torch.nn.functional import grid_sample

_OUTSIDE = -1  # nnU-Net's class for what lies beyond the scan.


class QuickSpatialTransform(SpatialTransform):
    def __init__(self, stock: SpatialTransform) -> None:
        self.__dict__.update(vars(stock))
        self._stock = stock

    def _apply_to_segmentation(self, segmentation: torch.Tensor, **params: Any) -> Any:
        grid = params["grid"]
        if grid is None:
            return self._stock._apply_to_segmentation(segmentation, **params)
        raised = (segmentation[None] - _OUTSIDE).float()  # Sampling pads with 0.
        nearest, linear = (
            grid_sample(raised, grid[None], mode, align_corners=self.align_corners)[0]
            for mode in ("nearest", "bilinear")
        )
        on_outline = ((linear - nearest).abs() > 1e-3).any(dim=0)  # Thick slices are turned in plane, as channels.
        classes = (nearest + _OUTSIDE).to(segmentation.dtype)
        if on_outline.any():
            row = grid[on_outline].reshape(-1, *[1] * (grid.ndim - 2), grid.shape[-1])
            stock = copy.copy(self._stock)
            stock.patch_size = row.shape[:-1]
            classes[:, on_outline] = stock._apply_to_segmentation(segmentation, **params | {"grid": row}).flatten(1)
        return classes
