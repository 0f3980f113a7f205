"""Reading the pixels outside the field of view, which PixelPaddingValue declares, as air."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from abdomenct.core.deferred import pydicom
from abdomenct.core.files.dicom.grid import Grid
from abdomenct.core.files.dicom.headers import Slice
from abdomenct.core.files.dicom.parsing import frame_fields, parsing, read_dataset
from abdomenct.core.files.dicom.pixels import read_hounsfield
from abdomenct.core.hounsfield import AIR_HU, DENSEST_SOFT_TISSUE_HU, connected_to_corners
from abdomenct.core.volume import Array, Volume

_CORNERS = np.ix_([0, -1], [0, -1])
_DENSEST_AIR_HU = -950  # The usual padding is below this, and so reads as air already.


@dataclass(frozen=True, eq=False)
class _PaddedScan(Volume):
    """Projects and models know a scan by the fingerprint of its pixels as they are stored, padding included."""

    stored_fingerprint: str

    def fingerprint(self) -> str:
        return self.stored_fingerprint

    def with_voxels(self, voxels_kji: Array) -> Volume:
        return self if voxels_kji is self.voxels_kji else super().with_voxels(voxels_kji)


def read_without_padding(slices: Sequence[Slice], grid: Grid) -> Volume:
    slices_ji = read_hounsfield(slices)
    stored = Volume(grid.hounsfield_from(slices_ji), grid.ijk_to_ras)
    dataset_of, is_padded = functools.lru_cache(1)(read_dataset), False
    for index, (found, pixels_ji) in enumerate(zip(slices, slices_ji, strict=True)):
        if pixels_ji[_CORNERS].max() > _DENSEST_AIR_HU:
            with parsing(found.path):
                declared_hu = _declared_range_hu(dataset_of(found.path), found.frame or 0)
            if declared_hu and (padding_ji := _padding(pixels_ji, *declared_hu)).any():
                slices_ji[index], is_padded = np.where(padding_ji, np.int16(AIR_HU), pixels_ji), True
    return _PaddedScan(grid.hounsfield_from(slices_ji), grid.ijk_to_ras, stored.fingerprint()) if is_padded else stored


def _declared_range_hu(dataset: pydicom.Dataset, frame: int) -> tuple[float, float] | None:
    value, limit = dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit")
    if not isinstance(value, int):
        return None
    # Writers mix up the signed and the unsigned form of these fields, so their bits are read as the pixels' are.
    levels = 2**dataset.BitsStored
    lowest = -levels // 2 if dataset.PixelRepresentation else 0
    stored = (np.array([value, limit if isinstance(limit, int) else value]) - lowest) % levels + lowest
    fields = frame_fields(dataset, frame, "PixelValueTransformationSequence")
    slope, intercept = float(fields.get("RescaleSlope") or 1), float(fields.get("RescaleIntercept") or 0)
    low_hu, high_hu = sorted(np.array([stored.min() - 0.5, stored.max() + 0.5]) * slope + intercept)
    return float(low_hu), float(high_hu)


def _padding(pixels_ji: Array, low_hu: float, high_hu: float) -> Array:
    """The declared pixels that are connected to a corner. The same value inside the body is tissue or metal."""
    declared_ji = (pixels_ji > max(low_hu, _DENSEST_AIR_HU)) & (pixels_ji < high_hu)
    # A range that takes in fat or soft tissue would lead from the corners into a body that touches them.
    declared_ji &= (pixels_ji > DENSEST_SOFT_TISSUE_HU) | np.isin(pixels_ji, pixels_ji[_CORNERS])
    return connected_to_corners(declared_ji)
