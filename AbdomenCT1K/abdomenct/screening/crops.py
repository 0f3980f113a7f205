"""The grids that the checks work on: a case in RAS voxel order, its downsampled copy, and a crop around one organ."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from abdomenct.core.connected_components import largest_component
from abdomenct.core.patches import Patch, absolute
from abdomenct.core.resampling import Box, bounding_box, grown_box, whole_box
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.core.volume import Array, Volume
from abdomenct.screening.features import PointRas, point_at, voxel_at

_COARSE_MM = 2.4  # Errors worth a reviewer's time are larger, and the checks then cost the same on any scan.
_BODY_HU = -300
_MARGIN_MM = 12.0


@dataclass(frozen=True, eq=False)
class Crop:
    """A box of a scan. ``hu`` is smoothed, so that noise does not pass for another tissue."""

    scan: Volume
    box: Box

    @classmethod
    def around(cls, scan: Volume, box: Box) -> "Crop":
        return cls(scan, grown_box(box, _MARGIN_MM / scan.spacing_kji_mm, scan.voxels_kji.shape))

    @property
    def spacing_mm(self) -> Array:
        return self.scan.spacing_kji_mm

    @cached_property
    def hu(self) -> Array:
        raw_hu = self.scan.voxels_kji[self.box].astype(np.float32).clip(-300, 600)
        return np.asarray(ndimage.gaussian_filter(raw_hu, 1.5 / self.spacing_mm))

    def ml(self, mask: Array) -> float:
        return int(np.count_nonzero(mask)) * self.scan.voxel_ml

    def depth_mm(self, mask: Array) -> Array:
        """How far each voxel of the mask is from the nearest that is not in it. The box's edge is no border."""
        return np.asarray(ndimage.distance_transform_edt(mask, self.spacing_mm))

    def smoothed(self, values: Array, sigma_mm: float) -> Array:
        return np.asarray(ndimage.gaussian_filter(values, sigma_mm / self.spacing_mm, output=np.float32, truncate=2.5))

    def distance_mm(self, voxel_kji: ArrayLike) -> Array:
        """Of each voxel from one, which is counted from the box's corner."""
        grid_kji, from_kji = np.indices(self.hu.shape, sparse=True), np.asarray(voxel_kji)
        squared_mm2 = sum(((grid_kji[axis] - from_kji[axis]) * self.spacing_mm[axis]) ** 2 for axis in range(3))
        return np.asarray(np.sqrt(squared_mm2))

    def point_at(self, voxel_kji: ArrayLike) -> PointRas:
        return point_at(self.scan, np.add(voxel_kji, [part.start for part in self.box]))

    def voxel_at(self, point_ras: PointRas) -> Array:
        return np.asarray(voxel_at(self.scan.ijk_to_ras, point_ras) - [part.start for part in self.box])

    def interior_point(self, mask: Array) -> PointRas:
        """The deepest point of a region; among equals, the most central."""
        box = bounding_box(mask)
        assert box
        depth_mm = self.depth_mm(np.pad(mask[box], 1))[1:-1, 1:-1, 1:-1]
        deepest = np.argwhere(depth_mm >= 0.9 * depth_mm.max())
        central = deepest[np.linalg.norm((deepest - deepest.mean(axis=0)) * self.spacing_mm, axis=1).argmin()]
        offset_kji = [inner.start + outer.start for inner, outer in zip(box, self.box, strict=True)]
        return point_at(self.scan, central + offset_kji)

    def touches_scan_edge(self, mask: Array) -> bool:
        return any(
            (part.start == 0 and mask.take(0, axis).any()) or (part.stop == size and mask.take(-1, axis).any())
            for axis, (part, size) in enumerate(zip(self.box, self.scan.voxels_kji.shape, strict=True))
        )


class CaseGrids:
    """In its labels a lesion has its organ's value. One that does not touch its organ keeps its own."""

    def __init__(self, scan: Volume, labels: Volume, scheme: LabelScheme) -> None:
        self.scan = scan.reoriented("RAS")
        self._given = _labelled_part(labels)
        self._joined = Patch(self._given.box, _with_lesions_joined(self._given.values, scheme))
        self._steps_kji = np.maximum(1, np.rint(_COARSE_MM / self.scan.spacing_kji_mm)).astype(int)
        self._every = tuple(slice(None, None, step) for step in self._steps_kji)
        shape = self.scan.voxels_kji[self._every].shape
        coarse_to_ras = self.scan.ijk_to_ras @ np.diag([*self._steps_kji[::-1], 1])
        self.coarse_grid = Volume(np.zeros(shape, np.float32), coarse_to_ras)  # Read its HU through ``coarse_crop``.
        self._is_downsampled = np.zeros(shape[0], bool)
        self.coarse_labels_kji = self.coarse_patch(self._joined)
        self.coarse_lesions_kji = self.coarse_patch(Patch(self._given.box, self._given.values != self._joined.values))
        self._coarse_box = bounding_box(self.coarse_labels_kji) or whole_box(shape)

    def voxels_of(self, organ: Organ) -> Patch | None:
        """At full resolution: an organ with the lesions that touch it, or the lesions that do not."""
        box, labels_kji = self._joined.box, self._joined.values
        return Patch(box, organ.mask_in(labels_kji) if organ.lesion_of else labels_kji == organ.value).trimmed()

    def given_voxels_of(self, organ: Organ) -> Patch | None:
        """As it was drawn, wherever its lesions lie."""
        return Patch(self._given.box, organ.mask_in(self._given.values)).trimmed()

    def coarse_voxels_of(self, organ: Organ) -> Patch | None:
        return Patch(self._coarse_box, self.coarse_labels_kji[self._coarse_box] == organ.value).trimmed()

    def coarse_crop(self, around: Box) -> Crop:
        crop = Crop.around(self.coarse_grid, around)
        self._downsampled(crop.box[0])
        return crop

    def coarse(self, volume: Volume) -> Array:
        """The voxels of a volume on the scan's grid that lie on the coarse one."""
        return np.ascontiguousarray(volume.reoriented("RAS").voxels_kji[self._every])

    def coarse_patch(self, patch: Patch, elsewhere: float = 0) -> Array:
        """The same for a patch in RAS voxel order."""
        starts = np.array([part.start for part in patch.box])
        firsts = -(-starts // self._steps_kji)
        values = patch.values[*map(slice, firsts * self._steps_kji - starts, patch.values.shape, self._steps_kji)]
        coarse = np.zeros(self.coarse_grid.voxels_kji.shape, values.dtype)  # Zeros take no memory until written.
        if elsewhere:
            coarse[:] = elsewhere
        coarse[*map(slice, firsts, firsts + values.shape)] = values
        return coarse

    @cached_property
    def body_centre_ras(self) -> PointRas:
        """At the level of the labels."""
        span = self._coarse_box[0]
        levels = np.flatnonzero(self.coarse_labels_kji[span].any(axis=(1, 2)))
        body_ji = (self._downsampled(span) > _BODY_HU)[levels if levels.size else slice(None)].mean(axis=0)
        trunk_ji = largest_component(ndimage.binary_opening(body_ji > 0.5, iterations=2))  # Not the table or an arm.
        centre_ji = np.argwhere(trunk_ji).mean(axis=0) if trunk_ji.any() else np.array(body_ji.shape) / 2
        return point_at(self.coarse_grid, np.array([(span.start + levels).mean() if levels.size else 0, *centre_ji]))

    def _downsampled(self, levels: slice) -> Array:
        """These slices of the coarse scan. Each is made when it is first wanted, since most of a long scan never is."""
        if missing := bounding_box(~self._is_downsampled[levels]):
            (new,) = absolute(missing, (levels,))
            rows, columns = map(_windows, self.scan.voxels_kji.shape[1:], self._steps_kji[1:])
            slices_hu = self.scan.voxels_kji[self._every[0]][new]
            # By coronal planes, which stay in the processor's cache whichever way the file orders its voxels.
            for j, window in enumerate(rows.T):
                plane_ik = np.ascontiguousarray(_mean_of([slices_hu[:, row] for row in window]).T)
                self.coarse_grid.voxels_kji[new, j] = _mean_of([plane_ik[indices] for indices in columns]).T
            self._is_downsampled[new] = True
        return self.coarse_grid.voxels_kji[levels]


def in_ras_order(patch: Patch, grid: Volume) -> Patch:
    """A patch of ``grid``, as one of that grid in RAS voxel order."""
    shift = np.eye(4)
    shift[2::-1, 3] = [part.start for part in patch.box]
    turned = Volume(patch.values, grid.ijk_to_ras @ shift).reoriented("RAS")
    starts = np.rint(voxel_at(grid.reoriented("RAS").ijk_to_ras, turned.ijk_to_ras[:3, 3])).astype(int).tolist()
    box = tuple(slice(start, start + size) for start, size in zip(starts, turned.voxels_kji.shape, strict=True))
    return Patch(box, np.ascontiguousarray(turned.voxels_kji))  # A flipped view is slow in every pass.


def _labelled_part(labels: Volume) -> Patch:
    box = bounding_box(labels.voxels_kji) or whole_box((1, 1, 1))
    return in_ras_order(Patch(box, labels.voxels_kji[box]), labels)


def _windows(size: int, step: int) -> Array:
    """As columns, the ``step`` indices around every ``step``-th one. They are mirrored at the ends."""
    padded = np.pad(np.arange(size), (step // 2, step), "symmetric")
    return np.asarray(padded[np.arange(step)[:, None] + np.arange(0, size, step)])


def _mean_of(planes: list[Array]) -> Array:
    total: Array = planes[0].astype(np.float32 if planes[0].itemsize <= 2 else np.float64)  # Either adds exactly.
    for plane in planes[1:]:
        total += plane
    total /= len(planes)
    return total.astype(np.float32, copy=False)


def _with_lesions_joined(labels_kji: Array, scheme: LabelScheme) -> Array:
    joined_kji = labels_kji.copy() if any(organ.part_values for organ in scheme.organs) else labels_kji
    for organ in scheme.organs:
        if organ.lesion_of or not organ.part_values:
            continue
        if box := bounding_box(organ.mask_in(labels_kji) & (labels_kji != organ.value)):
            box = grown_box(box, np.ones(3), labels_kji.shape)
            components, _ = ndimage.label(organ.mask_in(labels_kji[box]), np.ones((3, 3, 3)))
            joined_kji[box][np.isin(components, np.unique(components[labels_kji[box] == organ.value]))] = organ.value
    return joined_kji
