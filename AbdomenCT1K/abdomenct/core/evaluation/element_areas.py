"""The area of the marching-cubes surface inside a block of 2 x 2 x 2 voxels.

A block's code has bit ``4k + 2j + i`` set if its voxel (k, j, i) is in the mask. The surface cuts each edge between a
voxel in the mask and one outside it at its middle.
"""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from abdomenct.core.volume import Array

BLOCK_CODES = 256
_CORNERS_KJI = list(itertools.product((0, 1), repeat=3))

_Corner = tuple[int, ...]
_Point = tuple[float, ...]
_Triangle = tuple[_Point, _Point, _Point]


def element_areas_mm2(spacing_kji_mm: Array) -> Array:
    """The area for each of the 256 codes."""
    codes, area_vectors = _triangles()
    # Stretching the grid scales a vector's part along one axis by the spacings of the other two.
    stretch = np.roll(spacing_kji_mm, 1) * np.roll(spacing_kji_mm, 2)
    return np.bincount(codes, np.linalg.norm(area_vectors * stretch, axis=1), BLOCK_CODES)


@functools.cache
def _triangles() -> tuple[Array, Array]:
    """Every triangle of every code on a grid of unit spacing: its code, and its normal with its area as length."""
    codes, triangles = [], []
    for code in range(BLOCK_CODES):
        inside = {corner for bit, corner in enumerate(_CORNERS_KJI) if code >> bit & 1}
        # The surface wraps whichever side has fewer corners, so a mask and its inverse share it.
        for group in _connected_groups(inside if len(inside) <= 4 else set(_CORNERS_KJI) - inside):
            patch = _patch_around(group)
            codes += [code] * len(patch)
            triangles += patch
    return np.array(codes), np.array([*map(_area_vector, triangles)])


def _connected_groups(corners: set[_Corner]) -> list[frozenset[_Corner]]:
    groups: list[frozenset[_Corner]] = []
    for corner in sorted(corners):
        touched = [group for group in groups if not group.isdisjoint(_neighbours(corner))]
        groups = [group for group in groups if group not in touched] + [frozenset([corner]).union(*touched)]
    return groups


@functools.cache
def _neighbours(corner: _Corner) -> list[_Corner]:
    return [other for other in _CORNERS_KJI if sum(a != b for a, b in zip(corner, other, strict=True)) == 1]


@functools.cache
def _patch_around(group: frozenset[_Corner]) -> list[_Triangle]:
    cuts = [
        tuple((a + b) / 2 for a, b in zip(corner, outside, strict=True))
        for corner in sorted(group)
        for outside in _neighbours(corner)
        if outside not in group
    ]
    outline = [cuts.pop()]
    while cuts:
        outline.append(next(cut for cut in cuts if _share_a_face(cut, outline[-1])))
        cuts.remove(outline[-1])
    # An outline that is not flat can be filled in several ways. The published metric's is the one of most area.
    return max(_triangulations(outline), key=lambda patch: sum(math.hypot(*_area_vector(each)) for each in patch))


def _share_a_face(first: _Point, second: _Point) -> bool:
    return any(a == b != 0.5 for a, b in zip(first, second, strict=True))


def _triangulations(outline: list[_Point]) -> Iterator[list[_Triangle]]:
    if len(outline) < 3:
        yield []
    for apex in range(1, len(outline) - 1):
        for before, after in itertools.product(_triangulations(outline[: apex + 1]), _triangulations(outline[apex:])):
            yield [*before, (outline[0], outline[apex], outline[-1]), *after]


@functools.cache
def _area_vector(triangle: _Triangle) -> _Point:
    """In plain Python: np.cross would take ten times as long, at every start."""
    (ak, aj, ai), (bk, bj, bi) = ([b - a for a, b in zip(triangle[0], end, strict=True)] for end in triangle[1:])
    return (aj * bi - ai * bj) / 2, (ai * bk - ak * bi) / 2, (ak * bj - aj * bk) / 2
