"""A coarser grid over a crop, on which what spans centimetres costs an eighth as much."""

import numpy as np
from scipy import ndimage

from abdomenct.core.volume import Array
from abdomenct.screening.crops import Crop

_CELL_MM = 4.8


class Lattice:
    def __init__(self, crop: Crop) -> None:
        self._shape = crop.hu.shape
        self._steps = np.maximum(1, np.rint(_CELL_MM / crop.spacing_mm)).astype(int)
        self._spacing_mm = self._steps * crop.spacing_mm

    def means(self, values: Array) -> Array:
        """Of each cell's voxels."""
        padded = np.pad(values, np.transpose([0 * self._steps, -np.array(self._shape) % self._steps]), "edge")
        total = np.zeros(padded.shape // self._steps, np.float32)
        for corner in np.ndindex(*self._steps):
            total += padded[*(slice(start, None, step) for start, step in zip(corner, self._steps, strict=True))]
        return total / np.float32(self._steps.prod())

    def smoothed(self, cells: Array, sigma_mm: float) -> Array:
        return np.asarray(ndimage.gaussian_filter(cells, sigma_mm / self._spacing_mm, truncate=2.5))

    def cell_of(self, voxel_kji: tuple[np.intp, ...]) -> tuple[int, ...]:
        return tuple((voxel_kji // self._steps).tolist())

    def on_crop(self, cells: Array) -> Array:
        for axis, (size, step) in enumerate(zip(self._shape, self._steps, strict=True)):
            cells = cells.take(np.arange(size) // step, axis)
        return cells

    def closed(self, mask: Array, radius_mm: float) -> Array:
        """The crop's voxels that a ball of this radius cannot reach from outside the mask."""
        margins = np.ceil(radius_mm / self._spacing_mm).astype(int)
        cells = np.pad(mask[*(slice(None, None, step) for step in self._steps)], np.transpose([margins, margins]))
        closed = ~self._near(~self._near(cells, radius_mm), radius_mm - _CELL_MM / 2)
        return self.on_crop(closed[*(slice(margin, -margin) for margin in margins)])

    def _near(self, cells: Array, reach_mm: float) -> Array:
        """A dilation by a ball, one axis at a time. It is several times as fast as a whole distance transform."""
        reach_mm2 = round(reach_mm**2)
        squared_mm2 = np.where(cells, np.uint16(0), np.uint16(reach_mm2 + 1))
        for cell_mm in self._spacing_mm:
            before = squared_mm2.copy()
            for shift in range(1, int(reach_mm / cell_mm) + 1):
                shifted_mm2 = before + np.uint16(round((shift * cell_mm) ** 2))
                np.minimum(squared_mm2[shift:], shifted_mm2[:-shift], out=squared_mm2[shift:])
                np.minimum(squared_mm2[:-shift], shifted_mm2[shift:], out=squared_mm2[:-shift])
            squared_mm2 = np.ascontiguousarray(np.moveaxis(squared_mm2, 0, -1))
        return np.asarray(squared_mm2 <= reach_mm2)
