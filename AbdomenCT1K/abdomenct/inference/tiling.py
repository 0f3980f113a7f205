"""Placing a network's tiles."""

import functools
import itertools
import math
from bisect import bisect_left

import numpy as np

from abdomenct.core.patches import absolute, shape_of
from abdomenct.core.resampling import Box, bounding_box
from abdomenct.core.volume import Array

# A network sees too little round a tile's rim. Neighbours that keep this share clear overlap as at a step of 0.8.
_RIM = 0.1
_FEW_RUNS = 3  # With more, moving the cuts saves too small a share of the tiles to try.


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
    return np.array([int(_RIM * size) for size in tile_shape])


def nearly_coincide(tile: Box, other: Box) -> bool:
    """Whether two tiles lie at most a rim apart, and so show a network the same surroundings."""
    apart = [abs(part.start - theirs.start) for part, theirs in zip(tile, other, strict=True)]
    return bool((apart <= rim_of(shape_of(tile))).all())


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
    # A mask with only the planes that hold a point, and where each of those planes lies.
    places = [np.flatnonzero(np.bincount(along)) for along in points.T]
    mask = np.zeros([len(along) for along in places], bool)
    mask[*(np.searchsorted(*pair) for pair in zip(places, points.T, strict=True))] = True

    def parts_in(axes: tuple[int, ...]) -> list[Box]:
        parts = _fewest_parts(mask.transpose(axes), [(places[axis], tile[axis] - 2 * rim[axis]) for axis in axes])
        return [tuple(part[axes.index(axis)] for axis in range(mask.ndim)) for part in parts]

    starts = set()
    for part in min(map(parts_in, itertools.permutations(range(mask.ndim))), key=len):
        held = absolute(bounding_box(mask[part]) or part, part)
        ends = np.array(
            [along[span.start] + along[span.stop - 1] + 1 for along, span in zip(places, held, strict=True)]
        )
        starts.add(tuple(((ends - tile) // 2).clip(0, grid - tile).tolist()))
    return [
        tuple(slice(at, at + size) for at, size in zip(start, tile.tolist(), strict=True)) for start in sorted(starts)
    ]


def _fewest_parts(mask: Array, axes: list[tuple[Array, int]]) -> list[Box]:
    """Boxes of the mask that hold all of it. Each axis comes with its planes' places, and a part's greatest width."""
    (places, width), *others = axes
    planes = np.flatnonzero(mask.any(axis=tuple(range(1, mask.ndim)))).tolist()

    @functools.cache
    def parts_of(start: int, stop: int) -> list[Box]:
        run = slice(planes[start], planes[stop - 1] + 1)
        return [(run, *rest) for rest in _fewest_parts(mask[run].max(axis=0), others)] if others else [(run,)]

    splits = _splits(places[planes].tolist(), int(width))
    choices = splits if others and len(splits[0]) <= _FEW_RUNS + 1 else splits[:1]
    return min(([part for run in itertools.pairwise(bounds) for part in parts_of(*run)] for bounds in choices), key=len)


def _splits(places: list[int], width: int) -> list[list[int]]:
    """The bounds of ways to split rising places into the fewest runs that fit the width, the evenest first."""
    latest = _greedy_split(places, width)
    if len(latest) == 2:
        return [latest]
    earliest = [len(places) - bound for bound in reversed(_greedy_split([-place for place in reversed(places)], width))]
    ranges = [(places[early - 1] + 1, places[late]) for early, late in zip(earliest[1:-1], latest[1:-1], strict=True)]
    blends = (
        [0, *(bisect_left(places, low + int(share * (high - low))) for low, high in ranges), len(places)]
        for share in (0.5, 0.25, 0.75, 0)
    )
    fitting = (
        bounds
        for bounds in blends
        if all(a < b and places[b - 1] - places[a] < width for a, b in itertools.pairwise(bounds))
    )
    return [*fitting, latest]


def _greedy_split(places: list[int], width: int) -> list[int]:
    bounds = [0]
    while bounds[-1] < len(places):
        bounds.append(bisect_left(places, places[bounds[-1]] + width))
    return bounds
