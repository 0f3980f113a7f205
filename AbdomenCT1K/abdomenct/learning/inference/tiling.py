"""Placing a network's tiles over a box, and blending what it says of them."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.resampling import Box, bounding_box, grown_box
from abdomenct.core.volume import Array
from abdomenct.learning.inference.network_grid import NetworkGrid

Network = Callable[[Array], Array]  # One tile to the logits of the background and of each organ.


def tiles_over(box: Box, tile_shape: tuple[int, ...], grid_shape: tuple[int, ...], step: float) -> list[Box]:
    """The fewest evenly spaced tiles that cover the box at most ``step`` of a tile apart, cut to the grid."""
    spans = []
    for part, tile, size in zip(box, tile_shape, grid_shape, strict=True):
        # A box smaller than a tile grows to one: real surroundings serve the network better than padding.
        length = min(size, max(tile, part.stop - part.start))
        first = min(max(0, (part.start + part.stop - length) // 2), size - length)
        room = max(0, length - tile)
        count = math.ceil(room / max(1, tile * step)) + 1
        starts = first + np.round(np.linspace(0, room, count)).astype(int)
        spans.append([slice(int(start), min(size, int(start) + tile)) for start in starts])
    return list(itertools.product(*spans))


class Mosaic:
    """The blend of the tiles predicted so far. Memory that no tile touches is never really allocated."""

    def __init__(self, grid: NetworkGrid, network: Network, patch: tuple[int, ...], organ_count: int) -> None:
        self.grid = grid
        self.tile_shape = (1, *patch)[-3:]  # A 2D network's tile is one slice thick.
        self._patch = patch
        self._network = network
        self._margin_sums = np.zeros((organ_count, *grid.shape), np.float32)
        self._weight_sums = np.zeros(grid.shape, np.float32)
        # nnU-Net's weighting: a network is least sure at a tile's edge.
        bells = [np.exp(-0.5 * ((np.arange(size) - size // 2) / (size / 8)) ** 2) for size in self.tile_shape]
        self._tile_weights = functools.reduce(np.multiply.outer, bells).astype(np.float32)

    def add(self, tile: Box) -> None:
        intensities = self.grid.intensities(tile)
        inside = tuple(
            slice((full - size) // 2, (full - size) // 2 + size)
            for full, size in zip(self.tile_shape, intensities.shape, strict=True)
        )
        padded = np.zeros(self.tile_shape, np.float32)
        padded[inside] = intensities
        logits = self._network(padded.reshape(self._patch)).reshape(-1, *self.tile_shape)[:, *inside]
        if not np.isfinite(logits).all():
            raise AbdomenCTError("The network's output is not finite; choose the device cpu, or another model.")
        self._margin_sums[:, *tile] += (logits[1:] - logits[0]) * self._tile_weights[inside]
        self._weight_sums[tile] += self._tile_weights[inside]

    def covers(self, box: Box) -> bool:
        return bool(self._weight_sums[box].all())

    def classes(self) -> Array:
        """0 for the background and for what no tile covers, then 1 for the first organ, and so on."""
        classes = np.zeros(self.grid.shape, np.uint8)
        if box := bounding_box(self._weight_sums > 0):
            for plane, sums in zip(classes[box], self._margin_sums[:, *box].swapaxes(0, 1), strict=True):
                plane[:] = np.where(sums.max(axis=0) > 0, sums.argmax(axis=0) + 1, 0)
        return classes

    def open_edges(self, organs: Array, reach: Array) -> Array:
        """The uncovered voxels that lie within ``reach`` voxels of an organ."""
        edges = np.zeros(self.grid.shape, bool)
        if box := bounding_box(organs):
            box = grown_box(box, reach, self.grid.shape)
            edges[box] = ndimage.maximum_filter(organs[box], 2 * reach + 1) & (self._weight_sums[box] == 0)
        return edges

    def finish(self) -> Array:
        """Each organ's logit less the background's, over the grid. No tile can be added afterwards."""
        if box := bounding_box(self._weight_sums > 0):
            weights = self._weight_sums[box]
            np.divide(self._margin_sums[:, *box], weights, out=self._margin_sums[:, *box], where=weights > 0)
        return self._margin_sums
