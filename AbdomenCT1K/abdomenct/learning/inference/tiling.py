"""Placing a network's tiles."""

import itertools
import math

import numpy as np

from abdomenct.core.resampling import Box
from abdomenct.core.volume import Array

# A network sees too little round a tile's rim. Neighbours that keep this share clear overlap as at a step of 0.8.
_RIM = 0.1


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


def rim_of(tile_shape: tuple[int, ...]) -> Array:
    return (_RIM * np.array(tile_shape)).astype(int)


def tiles_covering(points: Array, tile_shape: tuple[int, ...], grid_shape: tuple[int, ...]) -> list[Box]:
    """Few tiles that hold every voxel of ``points`` [point, axis] clear of their rims, but at the grid's edge.

    The points are cut into slabs, each slab on its own into bars, and each bar into tiles. So tiles follow the organs'
    shape, and leave out the empty corners of their box. Every order of the axes is tried.
    """
    if not len(points):
        return []
    grid = np.array(grid_shape)
    tile = np.minimum(tile_shape, grid)
    rim = rim_of(tuple(tile))
    points = points.clip(rim, grid - 1 - rim)
    orders = itertools.permutations(range(len(grid)))
    groups = min((_fewest_groups(points, tile - 2 * rim, axes) for axes in orders), key=len)
    middles = ((group.min(axis=0) + group.max(axis=0) + 1 - tile) // 2 for group in groups)
    starts = sorted({tuple(start.clip(0, grid - tile).tolist()) for start in middles})
    return [tuple(slice(at, at + size) for at, size in zip(start, tile.tolist(), strict=True)) for start in starts]


def _fewest_groups(points: Array, core: Array, axes: tuple[int, ...]) -> list[Array]:
    if not axes:
        return [points]
    points = points[np.argsort(points[:, axes[0]], kind="stable")]
    places = points[:, axes[0]]
    choices = (
        [group for slab in np.split(points, cuts) for group in _fewest_groups(slab, core, axes[1:])]
        for cuts in _cuts(places, int(core[axes[0]]), choose=len(axes) > 1)
    )
    return min(choices, key=len)


def _cuts(places: Array, width: int, choose: bool) -> list[tuple[int, ...]]:
    """Ways to split sorted places into the fewest runs that each fit the width. The most even way comes first."""
    latest = _greedy_cuts(places, width)
    earliest = len(places) - _greedy_cuts(-places[::-1], width)[::-1]
    if not len(latest):
        return [()]
    shares = (0.5, 0.25, 0.75, 0, 1) if choose else (0.5,)
    first, last = places[earliest - 1] + 1, places[latest]
    blends = (np.searchsorted(places, first + np.floor(share * (last - first))) for share in shares)
    valid = (cuts for cuts in (*blends, latest) if all(_fits(run, width) for run in np.split(places, cuts)))
    return list(dict.fromkeys(tuple(cuts.tolist()) for cuts in valid))[: len(shares)]


def _fits(run: Array, width: int) -> bool:
    return len(run) > 0 and run[-1] - run[0] < width


def _greedy_cuts(places: Array, width: int) -> Array:
    cuts = [0]
    while cuts[-1] < len(places):
        cuts.append(int(np.searchsorted(places, places[cuts[-1]] + width)))
    return np.array(cuts[1:-1], int)
