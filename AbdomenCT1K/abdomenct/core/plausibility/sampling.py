"""A scan and its labels on a coarse lattice, which is all that the check looks at."""

import numpy as np

from abdomenct.core.deferred import ndimage
from abdomenct.core.scheme import NOT_ANNOTATED
from abdomenct.core.volume import Array, Volume

_LATTICE_MM = 5.0
_BODY_ABOVE_HU = -300
_OPEN_FACE_SHARE = 0.25  # Where more of a face of the scan lies in the body, the body goes on beyond it.
_SOFT_TISSUE_HU = (-100, 200)
_BONE_ABOVE_HU = 200
_MIDLINE_MM, _SPINE_BEHIND_MM = 30.0, 30.0
_LUNG_SHARE = 0.15  # Of an axial slice of the body. Gas in the bowel seldom takes as much.
_LEAST_BORDER_VOXELS = 200


def sampled(volume: Volume, step_mm: float = _LATTICE_MM) -> Volume:
    """In RAS order. The lattice is symmetric, so that flipping it is as good as flipping the volume."""
    turned = volume.reoriented("RAS")
    strides = np.maximum(1, np.round(step_mm / turned.spacing_kji_mm)).astype(int)
    starts = (np.array(turned.voxels_kji.shape) - 1) % strides // 2
    lattice = tuple(slice(start, None, stride) for start, stride in zip(starts, strides, strict=True))
    return Volume(
        np.ascontiguousarray(turned.voxels_kji[lattice]), np.diag([*(turned.spacing_kji_mm * strides)[::-1], 1])
    )


def body_centre_mm(scan: Volume) -> Array:
    """Along R, A and S of a sampled scan. It is NaN along an axis on which the scan cuts the body."""
    body_ijk = scan.voxels_kji.T > _BODY_ABOVE_HU
    centre_mm = np.full(3, np.nan)
    for axis in range(3):
        areas = body_ijk.sum(axis=tuple({0, 1, 2} - {axis}))
        if areas[[0, -1]].max() < _OPEN_FACE_SHARE * areas.max():
            centre_mm[axis] = np.average(np.arange(len(areas)), weights=areas) * scan.spacing_ijk_mm[axis]
    return centre_mm


def trunk_axes(scan: Volume) -> Array:
    """The exchange of axes after which the trunk runs along S and is wider than deep.

    Of the scan's three pairs of faces, those across the trunk cut the most of it.
    """
    body_ijk = scan.voxels_kji.T > _BODY_ABOVE_HU
    areas = [body_ijk.sum(axis=tuple({0, 1, 2} - {axis})) for axis in range(3)]
    cuts = [
        along[[0, -1]].mean() / max(1, along.max()) + _OPEN_FACE_SHARE * (axis == 2) for axis, along in enumerate(areas)
    ]
    long_axis = int(np.argmax(cuts))
    widths_mm = np.array([np.count_nonzero(along > along.max() / 2) for along in areas]) * scan.spacing_ijk_mm
    return np.eye(3)[[*sorted({0, 1, 2} - {long_axis}, key=lambda axis: -widths_mm[axis]), long_axis]]


def landmark_votes(scan: Volume, level_mm: float) -> Array:
    """Along R, A and S: up to 1 where the scan bears out its header, and down to -1 where it contradicts it.

    The spine lies behind the body's centre, and the lungs above the organs at ``level_mm``.
    """
    votes, centre_mm, scan_hu = np.zeros(3), body_centre_mm(scan), scan.voxels_kji
    bone_mm = np.argwhere(scan_hu.T > _BONE_ABOVE_HU) * scan.spacing_ijk_mm - centre_mm
    midline_mm = bone_mm[np.abs(bone_mm[:, 0]) < _MIDLINE_MM, 1]
    if midline_mm.size and np.isfinite(centre_mm[1]):
        votes[1] = -np.median(midline_mm) / _SPINE_BEHIND_MM
    body = scan_hu > _BODY_ABOVE_HU
    filled = ndimage.binary_fill_holes(body, ndimage.generate_binary_structure(2, 1)[None])
    air_shares = 1 - body.sum(axis=(1, 2)) / filled.sum(axis=(1, 2)).clip(1)
    air_shares[~body.any(axis=(1, 2))] = 0
    below, above = np.split(air_shares, [round(level_mm / scan.spacing_ijk_mm[2])])
    lung_above, lung_below = (np.clip(2 * part.max(initial=0) / _LUNG_SHARE - 1, 0, 1) for part in (above, below))
    votes[2] = lung_above - lung_below
    return votes.clip(-1, 1)


def edge_contrast(scan_hu: Array, labels: Array) -> float:
    """How many times more the scan changes across the labels' borders than inside them.

    It is 3 to 9 for good labels, about 2 for labels that are 10 mm off, and near 1 for labels in the wrong place.
    It is 0 for labels that are too small to tell.
    """
    soft_hu = scan_hu.clip(*_SOFT_TISSUE_HU).astype(np.float32)
    across, inside = [], []
    for axis in range(3):
        steps_hu, is_border = np.abs(np.diff(soft_hu, axis=axis)), np.diff(labels, axis=axis) != 0
        higher = np.maximum(np.delete(labels, 0, axis), np.delete(labels, -1, axis))
        across.append(steps_hu[is_border & (higher != NOT_ANNOTATED)])
        inside.append(steps_hu[~is_border & (higher != 0) & (higher != NOT_ANNOTATED)])
    across_hu, inside_hu = np.concatenate(across), np.concatenate(inside)
    if across_hu.size < _LEAST_BORDER_VOXELS or not inside_hu.size:
        return 0.0
    return float(across_hu.mean() / max(inside_hu.mean(), 1))
