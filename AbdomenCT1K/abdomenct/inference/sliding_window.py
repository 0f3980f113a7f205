"""Running a network on tiles, and blending what it says of them."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.memory import Held, Memory
from abdomenct.core.patches import Patch, relative, shape_of, union
from abdomenct.core.progress import Progress
from abdomenct.core.resampling import Box
from abdomenct.inference.network_grid import NetworkGrid

Network = Callable[[Held], Held]  # One tile to the logits of the background and of each organ.
NNUNET_SIGMA = 1 / 8


class SlidingWindowAccumulator:
    """The blend of the tiles predicted so far. It holds only the box round them, however long the scan is."""

    def __init__(
        self, grid: NetworkGrid, network: Network, patch: tuple[int, ...], organ_count: int, memory: Memory
    ) -> None:
        self.grid = grid
        self.memory = memory
        self.tile_shape = (1, *patch)[-3:]  # A 2D network's tile is one slice thick.
        self.covered = np.zeros(grid.shape, bool)
        self.tiles: list[Box] = []
        self._patch = patch
        self._network = network
        self._box: Box | None = None
        self._sums = memory.zeros((1 + organ_count, 0, 0, 0))  # The weights, then each organ's weighted margin.
        self.weigh_tiles(NNUNET_SIGMA)

    def weigh_tiles(self, sigma: float) -> None:
        """By a Gaussian, since a network is least sure at a tile's edge. ``sigma`` is a share of the tile."""
        bells = [np.exp(-0.5 * ((np.arange(size) - size // 2) / (size * sigma)) ** 2) for size in self.tile_shape]
        self._tile_weights = self.memory.floats(functools.reduce(np.multiply.outer, bells))

    def add(self, tiles: list[Box], progress: Progress, message: str) -> None:
        box = self._hold(tiles)
        # Tiles in one layer overlap, so they share the resampling of the scan.
        for _, group in itertools.groupby(enumerate(tiles), key=lambda numbered: numbered[1][0]):
            layer = dict(group)
            around = _around(list(layer.values()))
            intensities = self.grid.intensities(around, self.memory)
            for index, tile in layer.items():
                progress.update(f"{message} (tile {index + 1} of {len(tiles)})", index / len(tiles))
                logits = self._logits(tile, intensities[relative(tile, around)])
                weights, sums = self._tile_weights[self._inside(tile)], self._sums[:, *relative(tile, box)]
                sums[0] += weights
                sums[1:] += (logits[1:] - logits[0]) * weights
                self.covered[tile] = True
                self.tiles.append(tile)
        if not self.memory.library.isfinite(self._sums.sum()):  # Asked once, since asking makes a GPU wait.
            raise AbdomenCTError("The network's output is not finite; choose the device cpu, or another model.")

    def labels(self, values: list[int]) -> Patch:
        """Each organ's value where it leads, and 0 for the background and for what no tile covers."""
        labels, best = self.memory.zeros(self._sums.shape[1:], "uint8"), self.memory.zeros(self._sums.shape[1:])
        for sums, value in zip(self._sums[1:], values, strict=True):
            labels[sums > best] = value
            self.memory.library.maximum(best, sums, out=best)
        return Patch(_around([self._box]), self.memory.fetch(labels))

    def finish(self) -> Patch:
        """Each organ's logit less the background's, and 0 where no tile was. No tile can be added afterwards."""
        margins = self._sums[1:]
        margins /= self._sums[0].clip(np.finfo(np.float32).tiny.item(), None)
        return Patch(_around([self._box]), margins)

    def _hold(self, tiles: list[Box]) -> Box:
        box = _around([self._box, *tiles])
        if box != self._box:
            sums = self.memory.zeros((len(self._sums), *shape_of(box)))
            if self._box:
                sums[:, *relative(self._box, box)] = self._sums
            self._box, self._sums = box, sums
        return box

    def _logits(self, tile: Box, intensities: Held) -> Held:
        """A scan that is shorter than a tile is lengthened by repeating its end slices.

        nnU-Net's zeros would hide the organs of a thin slab, and reflecting it would put kidneys above the liver.
        """
        inside = self._inside(tile)
        for axis, (part, size) in enumerate(zip(inside, self.tile_shape, strict=True)):
            if part.stop - part.start < size:
                nearest = np.arange(size).clip(part.start, part.stop - 1) - part.start
                intensities = intensities[(slice(None),) * axis + (nearest.tolist(),)]
        return self._network(intensities.reshape(self._patch)).reshape(-1, *self.tile_shape)[:, *inside]

    def _inside(self, tile: Box) -> Box:
        """Where a tile that the grid cuts short lies in the network's input."""
        sizes = zip(self.tile_shape, shape_of(tile), strict=True)
        return tuple(slice((full - size) // 2, (full - size) // 2 + size) for full, size in sizes)


def _around(boxes: Sequence[Box | None]) -> Box:
    return union(boxes) or (slice(0, 0),) * 3
