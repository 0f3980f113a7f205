"""A coarser grid over a part of the scan. All work on a click happens in windows, so the scan's size is no cost."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from abdomenct.core.resampling import Box
from abdomenct.core.volume import Array
from abdomenct.correction.clicks.separable import interpolation, transform


@dataclass(frozen=True, eq=False)
class Window:
    """Positions are in the scan's voxels. Beyond the scan's edge, its last voxel is repeated."""

    centre: Array  # A voxel of the scan, which the window's voxel ``shape // 2`` lies on.
    step: Array  # At least 1.
    shape: Array
    scan_shape: tuple[int, ...]

    @cached_property
    def positions(self) -> list[Array]:
        return [c + (np.arange(n) - n // 2) * s for c, s, n in zip(self.centre, self.step, self.shape, strict=True)]

    @cached_property
    def box(self) -> Box:
        """The voxels of the scan that the window covers."""
        return self.scan_box(tuple(slice(0, size) for size in self.shape))

    def scan_box(self, box: Box) -> Box:
        spans = (positions[part][[0, -1]] for positions, part in zip(self.positions, box, strict=True))
        return tuple(
            slice(int(np.clip(np.ceil(low - step / 2), 0, size - 1)), int(np.clip(high + step / 2 + 1, 1, size)))
            for (low, high), step, size in zip(spans, self.step, self.scan_shape, strict=True)
        )

    @cached_property
    def in_scan(self) -> Array:
        parts = zip(self.positions, self.step, self.scan_shape, strict=True)
        k, j, i = (np.abs(at - (size - 1) / 2) < (size - 1 + step) / 2 + 1e-6 for at, step, size in parts)
        return np.asarray(k[:, None, None] & j[:, None] & i)

    def reduce(self, voxels: Array) -> Array:
        """From the scan's voxels in ``box`` to the window's."""
        parts = zip(self.positions, self.box, self.step, strict=True)
        return transform(voxels, [interpolation(at - on.start, on.stop - on.start, step) for at, on, step in parts])

    def sample(self, voxels: Array, positions: list[Array]) -> Array:
        """From the window's voxels to the grid of these positions along each axis."""
        parts = zip(positions, self.positions, self.step, strict=True)
        return transform(voxels, [interpolation((at - own[0]) / step, len(own)) for at, own, step in parts])

    def marked(self, points: Array) -> Array:
        """A mask of the window's voxels nearest to the points, which are rows."""
        indices = np.rint((points - self.centre) / self.step).astype(int) + self.shape // 2
        mask = np.zeros(self.shape, bool)
        mask[tuple(indices[((indices >= 0) & (indices < self.shape)).all(axis=1)].T)] = True
        return mask
