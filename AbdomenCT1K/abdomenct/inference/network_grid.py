"""A scan as one network sees it: turned, normalised and resampled a box at a time, and the way back."""

import numpy as np

from abdomenct.core.memory import HOST, Held, Memory
from abdomenct.core.patches import Patch, overlap, relative, shape_of, union
from abdomenct.core.resampling import Box, axis_weights, bounding_box, resample, source_box, target_box, whole_box
from abdomenct.core.volume import Array, Volume
from abdomenct.models.nnunet.plans import Interpolation, Plans

BODY_HU = -500
_SLAB_SLICES = 32
_AIR_BELOW_HU = -900
_SAMPLE_STEP = 8
_CUT_SHARE = 0.5  # A slice with this share of the middle one's body area cuts the body. With less, it grazes it.
_OPPOSITE = dict(zip("RASLPI", "LPIRAS", strict=True))


class NetworkGrid:
    """The grid is nnU-Net's for the whole scan, so a voxel's value never depends on the box that was asked for."""

    def __init__(self, scan: Volume, orientation: str, plans: Plans) -> None:
        self.scan = scan
        self._orientation = orientation
        turned = scan.reoriented(orientation)
        self._transpose, self._clips_first = plans.transpose, plans.clips_before_resampling
        voxels = turned.voxels_kji.transpose(plans.transpose)
        # NIfTI keeps spacings in single precision. Rounding to that gives every format of one scan the same grid.
        scan_mm = turned.spacing_kji_mm[list(plans.transpose)].astype(np.float32).astype(np.float64)
        self.spacing_mm = np.array([*scan_mm[: 3 - len(plans.spacing_mm)], *plans.spacing_mm])
        tile_voxels = (1, *plans.patch)[-3:] * self.spacing_mm / scan_mm
        self._crop = _without_blank_ends(voxels, _without_zero_border(voxels), tile_voxels)
        self._voxels, self._scan_shape = voxels[self._crop], voxels.shape
        self._normalisation = plans.normalisation(self._voxels)
        self._sides = [orientation[::-1][axis] for axis in plans.transpose]  # The side that each axis runs towards.
        self.shape = tuple(max(1, round(size)) for size in scan_mm / self.spacing_mm * self._voxels.shape)
        self._inward = _weights(self._voxels.shape, self.shape, plans.scan_interpolation, scan_mm, self.spacing_mm)
        self._outward = _weights(self.shape, self._voxels.shape, plans.logit_interpolation, self.spacing_mm, scan_mm)

    @property
    def body_axis(self) -> tuple[int, bool]:
        """The axis that runs along the patient, and whether it runs towards the head."""
        return next((axis, side == "S") for axis, side in enumerate(self._sides) if side in "SI")

    def intensities(self, box: Box, memory: Memory = HOST) -> Held:
        """The network's input in a box of its grid."""
        norm = self._normalisation
        limits = (norm.low, norm.high)
        source = self._voxels[source_box(self._inward, box)]
        resampled = resample(source, self._inward, box, memory, limits if self._clips_first else None)
        memory.library.clip(resampled, *limits, out=resampled)  # A cubic spline overshoots at edges.
        resampled -= norm.offset
        resampled /= max(norm.scale, 1e-8)
        return resampled

    def scan_at(self, indices: list[Array]) -> Array:
        """The scan's nearest voxels to a lattice of this grid, given by its indices along each axis."""
        return self._nearest(self._voxels, indices)

    def carried_over(self, values: Array, source: "NetworkGrid", indices: list[Array]) -> Array:
        """Like ``scan_at``, for values on another network's grid of the same scan."""
        order, chosen = [], []
        for side, along, crop, size in zip(self._sides, indices, self._crop, self.shape, strict=True):
            axis = next(axis for axis, theirs in enumerate(source._sides) if theirs in (side, _OPPOSITE[side]))
            # By way of the scan's voxels, since the two grids may leave out different borders.
            in_scan = crop.start + _nearest_indices(along, size, crop.stop - crop.start)
            if source._sides[axis] != side:
                in_scan = source._scan_shape[axis] - 1 - in_scan
            kept, count = source._voxels.shape[axis], source.shape[axis]
            chosen.append(_nearest_indices(in_scan - source._crop[axis].start, kept, count).clip(0, count - 1))
            order.append(axis)
        return np.asarray(values.transpose(order)[np.ix_(*chosen)])

    def labels(self, margins: Patch, values: list[int], memory: Memory = HOST) -> Volume:
        """Labels in the scan's grid, from each organ's lead over the background in a box of this one.

        Only one slab of one organ is ever held at the scan's resolution.
        """
        result = self.scan.with_voxels(np.zeros(self.scan.voxels_kji.shape, np.uint8))  # Allocated where written.
        labels = self._view(result)
        outward = [matrix[:, part] for matrix, part in zip(self._outward, margins.box, strict=True)]
        boxes = [bounding_box(memory.fetch(margin > 0)) for margin in margins.values]
        reaches = [box and target_box(outward, box) for box in boxes]
        if (whole := union(reaches)) is None:
            return result
        for start in range(whole[0].start, whole[0].stop, _SLAB_SLICES):
            slab = (slice(start, min(start + _SLAB_SLICES, whole[0].stop)), *whole[1:])
            winners, best = memory.zeros(shape_of(slab), "uint8"), memory.zeros(shape_of(slab))
            for margin, reach, value in zip(margins.values, reaches, values, strict=True):
                if reach and (box := overlap(reach, slab)):
                    lead = resample(margin[source_box(outward, box)], outward, box, memory)
                    inside = relative(box, slab)
                    winners[inside][lead > best[inside]] = value
                    best[inside] = memory.library.maximum(best[inside], lead)
            labels[slab] = memory.fetch(winners)
        return result

    def in_scan(self, margin: Array, scan_box: Box) -> Array:
        """One margin in a box of the scan's array, and minus infinity on a border that nnU-Net drops."""
        wanted = self.scan.with_voxels(np.zeros(self.scan.voxels_kji.shape, np.float32))  # Allocated where written.
        wanted.voxels_kji[scan_box] = -np.inf
        view = self._view(wanted)
        if box := bounding_box(view):
            view[box] = resample(margin[source_box(self._outward, box)], self._outward, box)
        return wanted.voxels_kji[scan_box].copy()

    def to_scan_ijk(self) -> Array:
        """The matrix from this grid's indices, last axis first, to those of the scan's own voxel order."""
        to_turned = np.diag([0.0, 0.0, 0.0, 1.0])
        for axis, (source, crop, size) in enumerate(zip(self._transpose, self._crop, self.shape, strict=True)):
            scale = (crop.stop - crop.start) / size
            to_turned[2 - source, [2 - axis, 3]] = scale, crop.start + (scale - 1) / 2
        turned_to_ras = self.scan.reoriented(self._orientation).ijk_to_ras
        return np.asarray(np.linalg.solve(self.scan.ijk_to_ras, turned_to_ras) @ to_turned)

    def _view(self, volume: Volume) -> Array:
        return volume.reoriented(self._orientation).voxels_kji.transpose(self._transpose)[self._crop]

    def _nearest(self, values: Array, indices: list[Array]) -> Array:
        return values[np.ix_(*map(_nearest_indices, indices, self.shape, values.shape))]


def _nearest_indices(indices: Array, size: int, other_size: int) -> Array:
    """In whole numbers, so that no rounding of a header can move a tile."""
    return np.asarray((2 * indices + 1) * other_size // (2 * size))


def _without_zero_border(voxels: Array) -> Box:
    """nnU-Net drops borders of zeros. Few scans have one, and their faces show it."""
    if all(voxels[(slice(None),) * axis + (end,)].any() for axis in range(3) for end in (0, -1)):
        return whole_box(voxels.shape)
    return bounding_box(voxels) or whole_box(voxels.shape)


def _without_blank_ends(voxels: Array, box: Box, tile_voxels: Array) -> Box:
    """A slab that was padded with blank slices is treated as the slab alone, if that is shorter than a tile."""
    parts = []
    for axis, part in enumerate(box):
        planes, indices = np.moveaxis(voxels, axis, 0), range(part.start, part.stop)
        # Whole planes across a long scan are slow to read, and samples of them usually show that it is no slab.
        filled = _filled_span(planes[:, ::_SAMPLE_STEP, ::_SAMPLE_STEP], indices)
        if len(filled) < tile_voxels[axis]:
            filled = _filled_span(planes, indices) or indices
        if len(filled) >= tile_voxels[axis]:
            parts.append(part)
            continue
        first, last = filled[0], filled[-1]
        # Air beside the skin is real and stays. Padding begins at a slice that cuts through the body.
        first_area, middle_area, last_area = (_body_area(planes[k]) for k in (first, (first + last) // 2, last))
        start = first if first_area > _CUT_SHARE * middle_area else part.start
        parts.append(slice(start, last + 1 if last_area > _CUT_SHARE * middle_area else part.stop))
    return tuple(parts)


def _filled_span(planes: Array, indices: range) -> range:
    """From the first of these planes that is not blank to the last."""
    first = next((index for index in indices if not _is_blank(planes[index])), None)
    if first is None:
        return range(0)
    return range(first, 1 + next(index for index in reversed(indices) if not _is_blank(planes[index])))


def _is_blank(plane: Array) -> bool:
    """It holds only air, or one value that is not above water's."""
    highest = plane.max()
    return bool(highest <= _AIR_BELOW_HU or plane.min() == highest <= 0)


def _body_area(plane: Array) -> int:
    """A windowed scan has its lowest value in place of air."""
    return int(np.count_nonzero(plane > max(BODY_HU, float(plane.min()))))


def _weights(
    source: tuple[int, ...], target: tuple[int, ...], interpolation: Interpolation, source_mm: Array, target_mm: Array
) -> list[Array]:
    orders = interpolation.orders(source_mm, target_mm)
    return [axis_weights(*sizes_and_order) for sizes_and_order in zip(source, target, orders, strict=True)]
