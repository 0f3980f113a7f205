"""A scan and its labels on a coarse lattice, which is all that the check looks at."""

import numpy as np

from abdomenct.core.volume import Array, Volume

_LATTICE_MM = 5.0
_BODY_ABOVE_HU = -300
_OPEN_FACE_SHARE = 0.25  # Where more of a face of the scan lies in the body, the body goes on beyond it.
_SOFT_TISSUE_HU = (-100, 200)


def sampled(volume: Volume) -> Volume:
    """In RAS order. The lattice is symmetric, so that flipping it is as good as flipping the volume."""
    turned = volume.reoriented("RAS")
    strides = np.maximum(1, np.round(_LATTICE_MM / turned.spacing_kji_mm)).astype(int)
    starts = (np.array(turned.voxels_kji.shape) - 1) % strides // 2
    lattice = tuple(slice(start, None, stride) for start, stride in zip(starts, strides, strict=True))
    return Volume(np.ascontiguousarray(turned.voxels_kji[lattice]), np.diag([*(turned.spacing_kji_mm * strides)[::-1], 1]))


def body_centre_mm(scan: Volume) -> Array:
    """Along R, A and S of a sampled scan. It is NaN along an axis on which the scan cuts the body."""
    body_ijk = scan.voxels_kji.T > _BODY_ABOVE_HU
    centre_mm = np.full(3, np.nan)
    for axis in range(3):
        areas = body_ijk.sum(axis=tuple({0, 1, 2} - {axis}))
        if areas[[0, -1]].max() < _OPEN_FACE_SHARE * areas.max():
            centre_mm[axis] = np.average(np.arange(len(areas)), weights=areas) * scan.spacing_ijk_mm[axis]
    return centre_mm


def edge_contrast(scan_hu: Array, labels: Array) -> float:
    """How many times more the scan changes across the labels' borders than inside them.

    It is 3 to 9 for good labels, about 2 for labels that are 10 mm off, and near 1 for labels in the wrong place.
    """
    soft_hu = scan_hu.clip(*_SOFT_TISSUE_HU).astype(np.float32)
    across, inside = [], []
    for axis in range(3):
        steps_hu, is_border = np.abs(np.diff(soft_hu, axis=axis)), np.diff(labels, axis=axis) != 0
        across.append(steps_hu[is_border])
        inside.append(steps_hu[~is_border & (np.delete(labels, 0, axis) != 0)])
    across_hu, inside_hu = np.concatenate(across), np.concatenate(inside)
    return float(across_hu.mean() / max(inside_hu.mean(), 1)) if across_hu.size and inside_hu.size else 0.0
