"""The surfaces of two masks, and how far each element of one lies from the other.

An element is a block of 2 x 2 x 2 voxels that is partly in a mask. Nearly all lie close to the other surface, and are
settled by ``NearSearch``. A k-d tree settles the rest or, for a prediction that is grossly wrong, a distance transform.
All three ways are exact.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from abdomenct.core.deferred import ndimage, spatial
from abdomenct.core.evaluation.element_areas import element_areas_mm2
from abdomenct.core.evaluation.near_search import NearSearch, lengths_mm, steps_in_reach
from abdomenct.core.volume import Array

# What the tree can cost for each element and voxel of distance, if the transform costs 1 for each voxel of the grid.
_TREE_COST = 4
_SAMPLED_ELEMENTS = 200
# Of the grid's voxels. With more elements out of reach, as in noise, the transform alone is cheapest.
_FAR_SHARE = 0.03
_MANY_ELEMENTS = 1_000_000
_BATCH_VOXELS = 1 << 18


@dataclass(frozen=True)
class SurfaceDistances:
    """For each part of one surface, its area and its distance from the other surface."""

    areas_mm2: Array
    distances_mm: Array

    def percentile_mm(self, percent: float) -> float:
        """The least distance that this share of the area lies within."""
        distances_mm, areas_mm2 = self.distances_mm, self.areas_mm2
        if len(distances_mm) > _MANY_ELEMENTS:
            # Only the millimetre that holds the answer is ranked. The others are each one element.
            whole_mm = distances_mm.astype(np.intp)
            binned_mm2 = np.bincount(whole_mm, areas_mm2)
            held = np.searchsorted(binned_mm2.cumsum(), binned_mm2.sum() * percent / 100)
            binned_mm2[held], is_held = 0, whole_mm == held
            distances_mm = np.concatenate([distances_mm[is_held], np.arange(len(binned_mm2))])
            areas_mm2 = np.concatenate([areas_mm2[is_held], binned_mm2])
        levels_mm = np.unique(distances_mm)  # On a grid there are few, so this is quicker than ranking them all.
        within_mm2 = np.bincount(np.searchsorted(levels_mm, distances_mm), areas_mm2).cumsum()
        return float(levels_mm[np.searchsorted(within_mm2 / within_mm2[-1], percent / 100)])


def surface_distances(
    first_kji: Array, second_kji: Array, spacing_kji_mm: Array, limit_mm: float, annotated_kji: Array | None = None
) -> tuple[SurfaceDistances, SurfaceDistances]:
    """From the first mask's surface to the second's, and back. A distance over ``limit_mm`` may come back infinite.

    Beyond the array lies background. Elements that hold a voxel which is not annotated are left out.
    """
    grid = _Grid(first_kji.shape, spacing_kji_mm, limit_mm)
    unknown = None if annotated_kji is None else grid.padded(~annotated_kji)
    first, second = (grid.surface(mask_kji, unknown) for mask_kji in (first_kji, second_kji))
    return grid.distances(first, second), grid.distances(second, first)


@dataclass(frozen=True)
class _Surface:
    elements: Array  # Their indices in the grid.
    codes: Array
    gaps: Array  # What ``NearSearch`` needs to find them. It is 0 at each.


class _Grid:
    """The masks' grid in the order [j, k, i], flattened and with a margin, so that any step is one addition."""

    def __init__(self, mask_shape: tuple[int, ...], spacing_kji_mm: Array, limit_mm: float) -> None:
        self._spacing_kji_mm, self._limit_mm = spacing_kji_mm, limit_mm
        # Blocks start one voxel before the mask. A step past the end of a row lands in the next one's margin.
        (size_k, size_j, size_i), (reach_k, _, reach_i) = mask_shape, steps_in_reach(spacing_kji_mm, limit_mm)
        self._shape = size_j + 3, reach_k + size_k + 2, reach_i + size_i + 2
        self._mask = np.s_[1 : size_j + 1, -size_k:, -size_i:]
        self._blocks = np.s_[: size_j + 1, -size_k - 1 :, -size_i - 1 :]
        self._near = NearSearch(self._shape, spacing_kji_mm, limit_mm)
        self._areas_mm2 = element_areas_mm2(spacing_kji_mm)

    def padded(self, mask_kji: Array) -> Array:
        padded = np.zeros(self._shape, np.uint8)
        padded[self._mask] = mask_kji.swapaxes(0, 1)
        return padded.reshape(-1)

    def surface(self, mask_kji: Array, unknown: Array | None) -> _Surface:
        """In batches that stay in the cache, and with one large array: fresh memory is the main cost."""
        padded, elements, codes = self.padded(mask_kji), [], []
        for start in range(0, len(padded), _BATCH_VOXELS):
            batch = self._block_codes(padded, start)
            is_element = batch + np.uint8(1) > 1  # Neither 0 nor 255, which wraps round to 0.
            if unknown is not None:
                is_element &= self._block_codes(unknown, start) == 0
            found = np.flatnonzero(is_element)
            elements.append(found + start)
            codes.append(batch.take(found))
        every = np.concatenate(elements)
        return _Surface(every, np.concatenate(codes), self._near.gaps(every, out=padded))

    def _block_codes(self, padded: Array, start: int) -> Array:
        """At each voxel of a batch, the code of the block that starts there."""
        strides = self._shape[1] * self._shape[2], self._shape[2], 1
        codes = padded[start : start + _BATCH_VOXELS + sum(strides)]
        for stride, weight in zip(strides, (4, 16, 2), strict=True):
            codes = codes[:-stride] + codes[stride:] * np.uint8(weight)
        return codes

    def distances(self, source: _Surface, target: _Surface) -> SurfaceDistances:
        elements, areas_mm2 = source.elements, self._areas_mm2[source.codes]
        looks_far = len(target.elements) and self._limit_mm > self._near.reach_mm
        if looks_far and self._are_many_far(elements, target):
            return SurfaceDistances(areas_mm2, self._transformed_mm(elements, target))
        near_mm2, far = self._near.areas_by_level(elements, areas_mm2, target.gaps)
        far_mm = self._far_mm(elements[far], target) if looks_far and len(far) else np.full(len(far), np.inf)
        return SurfaceDistances(
            np.concatenate([near_mm2[near_mm2 > 0], areas_mm2[far]]),
            np.concatenate([self._near.levels_mm[near_mm2 > 0], far_mm]),
        )

    def _are_many_far(self, elements: Array, target: _Surface) -> bool:
        if len(elements) <= (many := _FAR_SHARE * target.gaps.size):
            return False
        sample = _sample(elements)
        _, far = self._near.areas_by_level(sample, np.ones(len(sample)), target.gaps)
        return len(far) / len(sample) * len(elements) > many

    def _far_mm(self, elements: Array, target: _Surface) -> Array:
        spacing_mm = self._spacing_kji_mm
        elements_kji, targets_kji = self._places_kji(elements), self._places_kji(target.elements)
        tree = spatial.KDTree(targets_kji * spacing_mm, leafsize=64, balanced_tree=False, compact_nodes=False)
        places_mm = elements_kji * spacing_mm
        typical_voxels = tree.query(_sample(places_mm))[0].clip(max=self._limit_mm).mean() / spacing_mm.min()
        if _TREE_COST * len(elements) * typical_voxels > target.gaps.size:
            return self._transformed_mm(elements, target)
        rough_mm, nearest = tree.query(places_mm, distance_upper_bound=self._limit_mm + 1e-6)
        # Measured again in whole steps: the tree's rounding could put a distance on the wrong side of a tolerance.
        exact_mm = lengths_mm((targets_kji.take(nearest, axis=0, mode="clip") - elements_kji).T, spacing_mm)
        return np.where(np.isfinite(rough_mm), exact_mm, np.inf)

    def _transformed_mm(self, elements: Array, target: _Surface) -> Array:
        nearest_jki = ndimage.distance_transform_edt(
            target.gaps.reshape(self._shape)[self._blocks],
            self._spacing_kji_mm[[1, 0, 2]],
            return_distances=False,
            return_indices=True,
        )
        distances_mm, plane_mm = np.empty(len(elements)), np.empty(self._shape[1:])
        own_k, own_i = np.indices(nearest_jki.shape[2:], np.int32, sparse=True)
        starts = np.searchsorted(elements, np.arange(nearest_jki.shape[1] + 1) * plane_mm.size)
        for j, (start, stop) in enumerate(itertools.pairwise(starts)):
            nearest_j, nearest_k, nearest_i = nearest_jki[:, j]
            steps_kji = nearest_k - own_k, nearest_j - j, nearest_i - own_i
            plane_mm[self._blocks[1:]] = lengths_mm(steps_kji, self._spacing_kji_mm)
            distances_mm[start:stop] = plane_mm.take(elements[start:stop] - j * plane_mm.size)
        return distances_mm

    def _places_kji(self, elements: Array) -> Array:
        along_j, along_k, along_i = np.unravel_index(elements, self._shape)
        return np.column_stack([along_k, along_j, along_i])


def _sample(elements: Array) -> Array:
    return elements[:: 1 + len(elements) // _SAMPLED_ELEMENTS]
