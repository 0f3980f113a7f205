"""Finding a lesion, and giving it a size where the network sees none, as in a tumour as dense as its organ."""

import numpy as np
from scipy import ndimage

from abdomenct.core.patches import Patch, patch_of_value
from abdomenct.core.resampling import Box, grown_box
from abdomenct.core.scheme import NOT_ANNOTATED
from abdomenct.core.volume import Array
from abdomenct.correction.clicks.separable import blur
from abdomenct.correction.hull import in_hull

# In radii of the ball that has the stroke as its diameter.
_CORE, _EVEN_ODDS, _SHELL, _REACH = 0.8, 1.03, 1.1, 1.45
_LOG_ODDS_PER_RADIUS, _MOST_LOG_ODDS = 8.0, 1.5
_UNCROSSED_LOG_ODDS = -2.0  # For background, where the stroke stays within the organ.
_HU_RANGE, _HU_STEP, _NOISE_MM = (-200, 400), 4, 1.5
_BULGE_MM = 3.0  # Beyond the organ's convex hull, for a stroke that stays within that.
_SAMPLE_MM = 4.0
_MOST_OF_ORGAN = 1 / 3
_MOST_CLICKED_ML = 150.0  # A kidney's volume. It holds where the organ has no label to compare with.
_SURELY_SMALL_ML = 2.0
_FALLBACK_RADIUS_MM = 7.5


def lesion_at(labels: Array, point: tuple[int, ...]) -> Patch:
    """The connected component of a voxel's label that holds it. Voxels that meet at a corner are one lesion's."""
    mask = patch_of_value(labels, labels[point])
    assert mask
    components, _ = ndimage.label(mask.values, np.ones((3, 3, 3)))
    number = components[*(index - part.start for index, part in zip(point, mask.box, strict=True))]
    lesion = Patch(mask.box, components == number).trimmed()
    assert lesion
    return lesion


def touches(lesion: Array, organ: Array) -> bool:
    return bool((ndimage.maximum_filter(lesion, 3) & organ).any())


def across(hu: Array, labels: Array, spacing_mm: Array, points: Array, host: int) -> tuple[Box, Array]:
    """The lesion that a stroke crosses from edge to edge: a ball, which gives way wherever the tissue tells.

    It enters no other structure that the stroke does not. Nor does it leave its organ for the body wall.
    """
    apart_mm = np.linalg.norm((points[:, None] - points) * spacing_mm, axis=-1)
    ends = points[list(np.unravel_index(apart_mm.argmax(), apart_mm.shape))]
    radius_mm = (apart_mm.max() + spacing_mm.min()) / 2
    box, radii = _ball(ends.mean(axis=0), radius_mm, spacing_mm, hu.shape)
    smooth_hu = blur(np.nan_to_num(hu[box], nan=-1000).clip(*_HU_RANGE), min(_NOISE_MM, radius_mm / 4) / spacing_mm)
    bins = ((smooth_hu - _HU_RANGE[0]) / _HU_STEP).astype(int).clip(0)
    core = radii <= max(_CORE, radii.min())
    inside, outside = (_density(bins[part]) for part in (core, (radii > _SHELL) & (radii < _REACH)))
    by_tissue = np.log(inside / outside).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)[bins]
    log_odds = blur(by_tissue, radius_mm / 12 / spacing_mm) + _LOG_ODDS_PER_RADIUS * (_EVEN_ODDS - radii)
    crossed = labels[tuple(points.T)]
    if np.mean(crossed == 0) < 0.25:
        log_odds += _UNCROSSED_LOG_ODDS * (labels[box] == 0)
    is_open = np.isin(labels[box], [0, NOT_ANNOTATED, host, *np.unique(crossed)])
    lesion = np.asarray(ndimage.binary_fill_holes(log_odds > 0) & is_open)
    organ, beyond = (labels[box] == host) | np.isin(labels[box], crossed[crossed != 0]), lesion & (labels[box] == 0)
    if host and beyond.any() and organ.any():
        stroke = points - [part.start for part in box]
        is_within = in_hull(organ, np.vstack([stroke, np.argwhere(beyond)]), _BULGE_MM / spacing_mm)
        if is_within[: len(stroke)].all():
            lesion[beyond] = is_within[len(stroke) :]
    return box, lesion


def has_overrun(labels: Array, spacing_mm: Array, box: Box, taken: Array, host: int) -> bool:
    """Whether a click's region is too large to trust: much of its organ, or of the one kidney that it is in."""
    if np.count_nonzero(taken) * spacing_mm.prod() / 1000 > _MOST_CLICKED_ML:
        return True
    from_host = taken & (labels[box] == host)
    if not host or np.count_nonzero(from_host) * spacing_mm.prod() / 1000 < _SURELY_SMALL_ML:
        return False
    steps = np.maximum(1, _SAMPLE_MM // spacing_mm).astype(int)
    places = (np.argwhere(from_host) + [part.start for part in box]) // steps
    components, _ = ndimage.label(labels[tuple(slice(None, None, step) for step in steps)] == host)
    touched = np.setdiff1d(components[tuple(places.T)], [0])
    return bool(len(places) > _MOST_OF_ORGAN * np.count_nonzero(np.isin(components, touched)) * steps.prod())


def around(point: Array, spacing_mm: Array, box: Box) -> Array:
    """In ``box``, the small ball that a click falls back on."""
    grid = np.ogrid[box]
    squared_mm2 = sum(((grid[axis] - point[axis]) * spacing_mm[axis]) ** 2 for axis in range(3))
    return np.asarray(squared_mm2 <= _FALLBACK_RADIUS_MM**2)


def _ball(centre: Array, radius_mm: float, spacing_mm: Array, shape: tuple[int, ...]) -> tuple[Box, Array]:
    """A box round it, and each voxel's distance from the centre, in radii."""
    middle = tuple(slice(int(index), int(index) + 2) for index in centre)
    box = grown_box(middle, _REACH * radius_mm / spacing_mm, shape)
    grid = np.ogrid[box]
    return box, np.sqrt(sum(((grid[axis] - centre[axis]) * spacing_mm[axis]) ** 2 for axis in range(3))) / radius_mm


def _density(bins: Array) -> Array:
    counts = np.bincount(bins, minlength=(_HU_RANGE[1] - _HU_RANGE[0]) // _HU_STEP + 1)
    return np.asarray(ndimage.gaussian_filter1d(counts / max(1, bins.size), 1.5) + 1e-3)
