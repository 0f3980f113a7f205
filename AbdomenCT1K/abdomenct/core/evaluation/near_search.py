"""The exact distance from places on a grid to the nearest target, where one is within reach.

Two sweeps along j give every voxel its gap: the steps to the nearest target in its column. A place then looks only at
the columns around it, nearest first, until no further one could hold a nearer target.
"""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from abdomenct.core.volume import Array

_REACH_VOXELS = 24  # Further out, looking at every column costs more than asking a k-d tree.
_RING_GROWTH = 1.4  # The settled places are set aside each time that the search has widened by this much.


def steps_in_reach(spacing_kji_mm: Array, limit_mm: float) -> list[int]:
    """The most along k, j and i. Rounding may add one, and never takes one away."""
    return [int(_reach_mm(spacing_kji_mm, limit_mm) / mm + 1e-6) for mm in spacing_kji_mm]


def lengths_mm(steps_kji: Iterable[Array], spacing_kji_mm: Array) -> Array:
    """Summed in scipy's order, so that a length rounds as in the published metric."""
    squares_mm2 = (np.square(steps * mm) for steps, mm in zip(steps_kji, spacing_kji_mm, strict=True))
    return np.asarray(np.sqrt(sum(squares_mm2)))


class NearSearch:
    """On a flattened grid in the order [j, k, i]. Its rows and planes begin with a margin that is wider than the reach,
    and its last plane holds no place.
    """

    def __init__(self, shape_jki: tuple[int, int, int], spacing_kji_mm: Array, limit_mm: float) -> None:
        self.reach_mm = _reach_mm(spacing_kji_mm, limit_mm)
        self.levels_mm, self._rings = _rings(tuple(spacing_kji_mm.tolist()), self.reach_mm)
        self._shape = shape_jki
        reach_k, reach_j, reach_i = steps_in_reach(spacing_kji_mm, limit_mm)
        self._no_gap, self._longest_step = reach_j + 1, reach_k * shape_jki[2] + reach_i

    def gaps(self, targets: Array, out: Array) -> Array:
        out.fill(self._no_gap)
        out[targets] = 0
        planes = list(out.reshape(self._shape[0], -1))
        further, one = np.empty_like(planes[0]), np.ones_like(planes[0])
        for sweep in (planes, planes[::-1]):
            for before, plane in itertools.pairwise(sweep):
                np.minimum(plane, np.add(before, one, further), out=plane)
        return out

    def areas_by_level(self, places: Array, areas_mm2: Array, gaps: Array) -> tuple[Array, Array]:
        """The area that lies at each of ``levels_mm``, and the indices of the places that are out of reach."""
        beyond, row = len(self.levels_mm), self._shape[2]
        levels = best = np.full(len(places), beyond, np.uint16)
        waiting, starts = None, places - self._longest_step
        for ring in self._rings:
            for (along_k, along_i), level_of_gap in ring.columns.items():
                steps = {k * row + i + self._longest_step for k in (-along_k, along_k) for i in (-along_i, along_i)}
                least = functools.reduce(np.minimum, (gaps[step:].take(starts) for step in steps))
                np.minimum(best, level_of_gap.take(least), out=best)
            if waiting is not None:
                levels[waiting] = best
            left = np.flatnonzero(best > ring.settled_level)
            waiting, starts, best = left if waiting is None else waiting.take(left), starts.take(left), best.take(left)
            if not len(left):
                break
        assert waiting is not None
        return np.bincount(levels, areas_mm2, beyond + 1)[:beyond], waiting


@dataclass(frozen=True)
class _Ring:
    columns: dict[tuple[int, int], Array]  # By the steps along k and i, either way: the level that each gap makes.
    settled_level: int  # No later ring can better it.


def _reach_mm(spacing_kji_mm: Array, limit_mm: float) -> float:
    return min(limit_mm, _REACH_VOXELS * float(spacing_kji_mm.min()))


@functools.lru_cache(16)  # A case's organs share them.
def _rings(spacing_kji_mm: tuple[float, ...], reach_mm: float) -> tuple[Array, list[_Ring]]:
    """The levels, which are all distances within reach in rising order, and the columns by rings."""
    spacing_mm = np.array(spacing_kji_mm)
    reach_k, reach_j, reach_i = steps_in_reach(spacing_mm, reach_mm)
    all_mm = lengths_mm(np.ogrid[: reach_k + 1, : reach_j + 2, : reach_i + 1], spacing_mm)
    levels_mm = np.unique(all_mm[all_mm <= reach_mm])
    levels_kij = np.searchsorted(levels_mm, all_mm.swapaxes(1, 2)).astype(np.uint16)
    rings, columns, ring_mm = [], dict[tuple[int, int], Array](), spacing_mm.min()
    for level, along_k, along_i in sorted((int(level), *at) for at, level in np.ndenumerate(levels_kij[..., 0])):
        if level == len(levels_mm):
            break
        if levels_mm[level] > ring_mm * _RING_GROWTH:
            rings.append(_Ring(columns, level))
            columns, ring_mm = {}, levels_mm[level]
        columns[along_k, along_i] = levels_kij[along_k, along_i]
    return levels_mm, [*rings, _Ring(columns, len(levels_mm) - 1)]
