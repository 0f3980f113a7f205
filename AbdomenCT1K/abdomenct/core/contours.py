"""Between a slice's mask and closed polygons, whose points are (i, j) with the pixels' centres at whole numbers."""

import math
from collections.abc import Iterable

import numpy as np

from abdomenct.core.deferred import ndimage
from abdomenct.core.resampling import bounding_box
from abdomenct.core.volume import Array

_STEPS_JI = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # To a pixel's four sides, clockwise from its top.
_ON_CENTRE_PIXELS = 0.02  # Files round their coordinates.
_NESTED_SHARE = 0.9  # A hole's outline may stray a little over the one around it.


def outlines(mask_ji: Array) -> list[Array]:
    """One polygon for each 4-connected component, midway between the pixels inside and those outside.

    A channel of no width leads to each hole, which is DICOM's keyhole technique. So every reader fills the same pixels,
    whether it joins a slice's polygons by union or by XOR.
    """
    if not (box := bounding_box(mask_ji)):
        return []
    inside = np.pad(mask_ji[box].astype(bool), 1)
    borders = np.stack([inside & ~np.roll(inside, -step, axis=(0, 1)) for step in _STEPS_JI], axis=-1)
    walls = borders | _channels(inside)
    j, i, sides = np.nonzero(walls)
    pixels_ji, is_channel = np.column_stack([j, i]), ~borders[j, i, sides]
    successors = _successors(walls, pixels_ji, sides)
    middles_ji = pixels_ji + _STEPS_JI[sides] / 2 + (box[0].start - 1, box[1].start - 1)
    # A wall gives its middle. At a channel's mouth it gives its end too, or the outline would have a notch there.
    points_ji = np.stack([middles_ji, middles_ji + _STEPS_JI[(sides + 1) % 4] / 2], axis=1)
    is_kept = np.column_stack([np.ones_like(is_channel), is_channel != is_channel[successors]])
    return [_corners(points_ji[cycle][is_kept[cycle]])[:, ::-1] for cycle in _cycles(successors.tolist())]


def _channels(inside: Array) -> Array:
    """The pixels' sides along a cut from each hole straight up to the next background."""
    channels = np.zeros((*inside.shape, 4), bool)
    background, _ = ndimage.label(~inside, np.ones((3, 3)))
    for number, (rows, columns) in enumerate(ndimage.find_objects(background)[1:], 2):
        j, i = rows.start - 1, columns.start + int(np.argmax(background[rows.start, columns] == number))
        while inside[j, i - 1] and inside[j, i]:
            channels[j, i - 1, 1] = channels[j, i, 3] = True
            j -= 1
    return channels


def _successors(walls: Array, pixels_ji: Array, sides: Array) -> Array:
    """The wall that follows each, clockwise: around the same pixel, straight on, or around the corner."""
    numbers = np.full(walls.shape, -1)
    numbers[walls] = np.arange(len(sides))
    ahead_ji = pixels_ji + _STEPS_JI[(sides + 1) % 4]
    same, straight, around = (
        numbers[(*at_ji.T, (sides + turn) % 4)]
        for at_ji, turn in ((pixels_ji, 1), (ahead_ji, 0), (ahead_ji + _STEPS_JI[sides], -1))
    )
    return np.asarray(np.select([same >= 0, straight >= 0], [same, straight], around))


def _cycles(successors: list[int]) -> Iterable[list[int]]:
    for start in range(len(successors)):
        cycle, wall = [], start
        while successors[wall] >= 0:
            cycle.append(wall)
            successors[wall], wall = -1, successors[wall]
        if cycle:
            yield cycle


def _corners(points: Array) -> Array:
    """Without the points that lie on a straight line."""
    before, after = points - np.roll(points, 1, axis=0), np.roll(points, -1, axis=0) - points
    return np.asarray(points[before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]])


def filled(polygons_ij: Iterable[Array], size_ji: tuple[int, int], by_xor: bool = False) -> Array:
    """The pixels whose centres the polygons enclose.

    Unless they are joined ``by_xor``, one that lies within another is a hole in it, those that only overlap add up,
    and a copy counts once.
    """
    mask_ji, rims_ji = np.zeros(size_ji, bool), np.zeros(size_ji, bool)
    interiors = []
    for polygon_ij in polygons_ij:
        # Programs that trace a mask with OpenCV lead their polygons through its outermost pixels.
        if np.abs(polygon_ij - np.rint(polygon_ij)).max() < _ON_CENTRE_PIXELS:
            polygon_ij = np.rint(polygon_ij)
            _draw(rims_ji, polygon_ij.astype(int))
        interiors.append(_interior(polygon_ij, size_ji))
    if not by_xor:
        interiors = sorted({pixels.tobytes(): pixels for pixels in interiors}.values(), key=len, reverse=True)
    flat = mask_ji.reshape(-1)
    for pixels in interiors:
        flat[pixels] = ~flat[pixels] if by_xor else np.count_nonzero(flat[pixels]) < _NESTED_SHARE * len(pixels)
    return mask_ji | rims_ji


def _interior(polygon_ij: Array, size_ji: tuple[int, int]) -> Array:
    """Flat indices, by the even-odd rule along each row."""
    (rows, columns), (i, j) = size_ji, polygon_ij.T
    next_i, next_j = np.roll(i, -1), np.roll(j, -1)
    first, stop = (np.ceil(end).clip(0, rows).astype(int) for end in (np.minimum(j, next_j), np.maximum(j, next_j)))
    edges, crossed_j = _ranges(first, stop)
    crossings_i = i[edges] + (crossed_j - j[edges]) * (next_i - i)[edges] / (next_j - j)[edges]
    crossings = np.sort(crossed_j * columns + np.ceil(crossings_i).clip(0, columns).astype(int))
    return _ranges(crossings[::2], crossings[1::2])[1]


def _ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """The numbers of all these ranges, each with the index of its range."""
    lengths = stops - starts
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) + (starts - np.cumsum(lengths) + lengths)[owners]


def _draw(mask_ji: Array, polygon_ij: Array) -> None:
    """Sets the pixels whose centres lie on the polygon."""
    for (i, j), (along_i, along_j) in zip(polygon_ij, np.roll(polygon_ij, -1, axis=0) - polygon_ij, strict=True):
        count = math.gcd(along_i, along_j) or 1
        at_i, at_j = i + np.arange(count) * along_i // count, j + np.arange(count) * along_j // count
        is_within = (at_i >= 0) & (at_j >= 0) & (at_j < mask_ji.shape[0]) & (at_i < mask_ji.shape[1])
        mask_ji[at_j[is_within], at_i[is_within]] = True
