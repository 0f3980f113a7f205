"""Telling a CT from the things that get passed for one. A network would label those too."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from abdomenct.core.deferred import ndimage
from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.plausibility.voxel_size import check_length_unit
from abdomenct.core.volume import Array, Volume

Content = Literal["scan", "labels"] | None
AIR_HU = -1024
DENSEST_SOFT_TISSUE_HU = 300
# Where the body fills a corner, a few of its pixels can have the padding's value by chance.
_FEWEST_PADDING_PIXELS = 10
_FAT_HU = -50  # Even a tight crop of a CT has lower values. Labels may use -1 for what to ignore.
_FEW_VALUES, _MOST_VALUES = 32, 200
_FLAT_SHARE = 0.8
_SAMPLED_SLICES = 16
_PADDING_BELOW_HU = -1200  # Scanners fill the corners outside their field of view with -2000 or -3024.


def checked_ct(volume: Volume, name: str) -> Volume:
    """The volume with NaN padding turned to air, or an error if it is not a CT in Hounsfield units."""
    voxels_kji = volume.voxels_kji
    if min(voxels_kji.shape) < 2:
        raise AbdomenCTError(f"{name} is a single slice; give the whole CT volume.")
    check_length_unit(volume, name)
    voxels_kji = with_air_for_nan(volume).voxels_kji
    sample = volume.voxels_kji[:: max(1, len(voxels_kji) // _SAMPLED_SLICES)]
    lowest, highest = voxels_kji.min(), voxels_kji.max()
    if lowest == highest:
        raise AbdomenCTError(f"{name} is blank (every voxel is {lowest:g}); give the CT scan.")
    if is_label_map(volume):
        raise AbdomenCTError(f"{name} is a label map, not a scan; give the CT that it belongs to.")
    if cause := _why_not_hounsfield(sample[np.isfinite(sample) & (sample > _PADDING_BELOW_HU)]):
        raise AbdomenCTError(
            f"{name} is not in Hounsfield units (its values run from {lowest:g} to {highest:g}), so it is {cause}; "
            "give the original CT."
        )
    return volume.with_voxels(voxels_kji)


def is_label_map(volume: Volume) -> bool:
    sample = volume.voxels_kji[:: max(1, len(volume.voxels_kji) // _SAMPLED_SLICES)]
    return bool(sample.min() >= 0) and content_of_voxels([sample.ravel()]) == "labels"


def content_of_voxels(blocks: Iterable[Array]) -> Content:
    """From flat blocks of a volume. Labels are a few whole numbers, or more if most voxels equal their neighbour."""
    values: set[float] = set()
    for block in map(np.nan_to_num, blocks):
        if block.min() < _FAT_HU:
            return "scan"
        runs = block[np.append(True, block[1:] != block[:-1])]
        values |= set(np.unique(runs.round(1)).tolist())
        most = _MOST_VALUES if runs.size < (1 - _FLAT_SHARE) * block.size else _FEW_VALUES
        if len(values) > most or any(value % 1 for value in values):
            return None
    return "labels" if values else None


def with_air_for_nan(volume: Volume) -> Volume:
    if volume.voxels_kji.dtype.kind != "f" or np.isfinite(volume.voxels_kji).all():
        return volume
    return volume.with_voxels(np.nan_to_num(volume.voxels_kji, nan=AIR_HU, posinf=AIR_HU, neginf=AIR_HU))


def with_air_for_padding(scan: Volume) -> Volume:
    """A converted scan may keep a dense padding outside its field of view, with no header left to declare it."""
    corners = scan.reoriented("RAS").voxels_kji[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    padded = np.flatnonzero((corners > DENSEST_SOFT_TISSUE_HU).any(axis=1))
    if not padded.size:
        return scan
    result = scan.with_voxels(scan.voxels_kji.copy())
    axial_slices_hu = result.reoriented("RAS").voxels_kji  # A view, so the result changes with it.
    for index in padded:
        axial_hu = axial_slices_hu[index]
        axial_hu[connected_to_corners(axial_hu == corners[index].max())] = AIR_HU
    return result


def connected_to_corners(mask_ji: Array) -> Array:
    components_ji, _ = ndimage.label(mask_ji)
    at_corners = np.setdiff1d(components_ji[np.ix_([0, -1], [0, -1])], 0)
    return np.isin(components_ji, at_corners[np.bincount(components_ji.ravel())[at_corners] >= _FEWEST_PADDING_PIXELS])


def _why_not_hounsfield(values: Array) -> str:
    """Judges the values without the padding, which would pass for air."""

    def share(low: float, high: float) -> float:
        return np.count_nonzero((values >= low) & (values < high)) / max(1, values.size)

    # In a CT, dense bone is rarer than spongy bone. With an offset, fat and soft tissue lie where dense bone would.
    if share(880, 1180) > max(0.05, 5 * share(400, 700)) and share(-900, -70) < 0.01:
        return "offset by about 1024"
    tissue = values[values > -900]  # Resampling may have padded a windowed scan with air.
    if tissue.size and tissue.min() >= 0 and 250 < tissue.max() < 256:
        return "windowed to 0-255"
    # Even a tight crop of a CT holds gas or fat, which are well below water, and soft tissue, which is near it.
    has_gas_or_fat = share(_PADDING_BELOW_HU, -500) > 0.001 or share(_PADDING_BELOW_HU, -70) > 0.02
    has_soft_tissue = share(-150, 150) > 0.005 and _is_on_scale(tissue)
    return "" if has_gas_or_fat and has_soft_tissue else "an MR or a rescaled image"


def _is_on_scale(tissue: Array) -> bool:
    """Most of a body is less dense than bone. Some of it is denser than water, and some is less so."""
    is_magnitude = np.mean(tissue < -20) < 0.001 and len(np.unique(tissue)) > 256  # An MR, which may ring below 0.
    return bool(np.median(tissue) < 250 and tissue.max() > 20 and not is_magnitude)
