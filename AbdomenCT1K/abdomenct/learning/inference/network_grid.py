"""A scan as one network sees it: turned, normalised and resampled a box at a time, and the way back."""

import numpy as np

from abdomenct.core.resampling import Box, axis_weights, bounding_box, resample, source_box, target_box, whole_box
from abdomenct.core.volume import Array, Volume
from abdomenct.learning.nnunet.plans import Interpolation, Plans

_SLAB_SLICES = 32


class NetworkGrid:
    """The grid is nnU-Net's for the whole scan, so a voxel's value never depends on the box that was asked for."""

    def __init__(self, scan: Volume, orientation: str, plans: Plans) -> None:
        self._scan = scan
        self._turned = scan.reoriented(orientation)
        self._transpose = plans.transpose
        voxels = self._turned.voxels_kji.transpose(plans.transpose)
        self._crop = bounding_box(voxels != 0) or whole_box(voxels.shape)  # nnU-Net drops borders of zeros.
        self._voxels = voxels[self._crop]
        self._normalisation = plans.normalisation(self._voxels)
        # NIfTI keeps spacings in single precision. Rounding to that gives every format of one scan the same grid.
        scan_mm = self._turned.spacing_kji_mm[list(plans.transpose)].astype(np.float32).astype(np.float64)
        self.spacing_mm = np.array([*scan_mm[: 3 - len(plans.spacing_mm)], *plans.spacing_mm])
        self.shape = tuple(max(1, round(size)) for size in scan_mm / self.spacing_mm * self._voxels.shape)
        self._inward = _weights(self._voxels.shape, self.shape, plans.scan_interpolation, scan_mm, self.spacing_mm)
        self._outward = _weights(self.shape, self._voxels.shape, plans.logit_interpolation, self.spacing_mm, scan_mm)

    def intensities(self, box: Box) -> Array:
        """The network's input in a box of its grid."""
        norm = self._normalisation
        source = self._voxels[source_box(self._inward, box)].astype(np.float32)
        resampled = resample(source.clip(norm.low, norm.high, out=source), self._inward, box)
        resampled.clip(norm.low, norm.high, out=resampled)  # A cubic spline overshoots at edges.
        return (resampled - np.float32(norm.offset)) / np.float32(max(norm.scale, 1e-8))

    def box_around(self, labels: Volume) -> Box | None:
        """The box of this grid that holds every labelled voxel of the scan."""
        box = bounding_box(self._view(labels.reoriented(self._turned.orientation).voxels_kji) != 0)
        return None if box is None else source_box(self._outward, box)

    def labels(self, margins: Array, values: list[int]) -> Volume:
        """Labels in the scan's grid, from each organ's lead over the background on this one.

        Only one slab of one organ is ever held at the scan's resolution.
        """
        labels_kji = np.zeros(self._turned.voxels_kji.shape, np.uint8)
        labels = self._view(labels_kji)
        boxes = [bounding_box(margin > 0) for margin in margins]
        reaches = [None if box is None else target_box(self._outward, box) for box in boxes]
        for start in range(0, len(labels), _SLAB_SLICES):
            slab = labels[start : start + _SLAB_SLICES]
            best = np.zeros(slab.shape, np.float32)
            for margin, reach, value in zip(margins, reaches, values, strict=True):
                if reach is None:
                    continue
                box = (slice(max(start, reach[0].start), min(start + len(slab), reach[0].stop)), *reach[1:])
                if any(part.start >= part.stop for part in box):
                    continue
                lead = resample(margin[source_box(self._outward, box)], self._outward, box)
                in_slab = (slice(box[0].start - start, box[0].stop - start), *box[1:])
                slab[in_slab][lead > best[in_slab]] = value
                np.maximum(best[in_slab], lead, out=best[in_slab])
        return self._turned.with_voxels(labels_kji).aligned_to(self._scan)

    def in_scan(self, margin: Array, scan_box: Box) -> Array:
        """One margin in a box of the scan's array, and minus infinity on a border that nnU-Net drops."""
        wanted = self._scan.with_voxels(np.zeros(self._scan.voxels_kji.shape, np.float32))  # Allocated where written.
        wanted.voxels_kji[scan_box] = -np.inf
        view = self._view(wanted.reoriented(self._turned.orientation).voxels_kji)
        if box := bounding_box(view != 0):
            view[box] = resample(margin[source_box(self._outward, box)], self._outward, box)
        return wanted.voxels_kji[scan_box].copy()

    def _view(self, voxels_kji: Array) -> Array:
        return voxels_kji.transpose(self._transpose)[self._crop]


def _weights(
    source: tuple[int, ...], target: tuple[int, ...], interpolation: Interpolation, source_mm: Array, target_mm: Array
) -> list[Array]:
    orders = interpolation.orders(source_mm, target_mm)
    return [axis_weights(*sizes_and_order) for sizes_and_order in zip(source, target, orders, strict=True)]
