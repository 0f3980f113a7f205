"""The runs of slices between drawn ones, and the organ's shape there."""

import itertools
from dataclasses import dataclass

import numpy as np

from abdomenct.core.patches import union, with_axis
from abdomenct.core.resampling import Box, grown_box
from abdomenct.core.volume import Array
from abdomenct.correction.completion.outlines import FAR_MM, Outline

_DRAWING_ERROR_MM = 0.15
_ERROR_PER_LENGTH, _ERROR_PER_CHANGE = 0.0425, 0.15
_OPEN_SPREAD = 2.8
_MOST_BEND_PER_LENGTH = 1.5
_MARGIN_MM, _MARGIN_PER_LENGTH = 3.0, 0.25  # How far the organ may bulge beyond its drawn outlines.
_OPEN_REACH_LENGTHS = 1.2
_TAPER_PER_LENGTH = 0.5  # A component that ends in a gap loses its radius and this much more across it.


@dataclass(frozen=True, eq=False)
class DrawnSlice:
    index: int
    outline: Outline


@dataclass(frozen=True, eq=False)
class Gap:
    """From the drawn slice ``near`` to the next one, ``far``, or to the end of the scan if there is none."""

    axis: int
    slices: slice  # With the drawn ones at its ends.
    spacing_kji_mm: Array
    behind: DrawnSlice | None
    near: DrawnSlice
    far: DrawnSlice | None
    beyond: DrawnSlice | None

    @property
    def key(self) -> tuple[object, ...]:
        """All that its shape depends on."""
        drawn = (self.behind, self.near, self.far, self.beyond)
        return (
            self.axis,
            self.slices.start,
            self.slices.stop,
            *(end and (end.index, end.outline.key) for end in drawn),
        )

    @property
    def ends(self) -> list[DrawnSlice]:
        return [self.near, self.far] if self.far else [self.near]

    @property
    def length_mm(self) -> float:
        """In an open gap, how far the organ may go on: to where the next slice would be drawn, or by its radius."""
        if self.far:
            return self._apart_mm(self.near, self.far)
        if self.behind:
            return max(self._apart_mm(self.near, self.behind), self.radius_mm)
        return max(2 * self.radius_mm, float(self.spacing_kji_mm[self.axis]))

    def from_near_mm(self, slices: slice) -> Array:
        steps = np.abs(np.arange(slices.start, slices.stop) - self.near.index)
        return np.asarray(steps * self.spacing_kji_mm[self.axis], np.float32)[:, None, None]

    def from_drawn_mm(self, slices: slice) -> Array:
        apart_mm = self.from_near_mm(slices)
        return np.minimum(apart_mm, self.length_mm - apart_mm).clip(min=0) if self.far else apart_mm

    @property
    def radius_mm(self) -> float:
        """The organ's on the drawn slices at the ends."""
        return max(0.0, *(end.outline.radius_mm for end in self.ends))

    def reach(self, shape_kji: tuple[int, ...]) -> Box | None:
        """The box outside which the drawn slices give no reason to look for the organ."""
        plane_box = union(end.outline.box for end in self.ends)
        if plane_box is None:
            return None
        margins_mm = np.full(3, min(_MARGIN_MM + _MARGIN_PER_LENGTH * self.length_mm, FAR_MM))
        margins_mm[self.axis] = self.length_mm * (1 if self.far else _OPEN_REACH_LENGTHS)
        near = slice(self.near.index, self.near.index + 1)
        box = list(grown_box(with_axis(plane_box, self.axis, near), margins_mm / self.spacing_kji_mm, shape_kji))
        box[self.axis] = slice(max(box[self.axis].start, self.slices.start), min(box[self.axis].stop, self.slices.stop))
        return tuple(box)

    def shape(self, slices: slice, plane_box: Box) -> tuple[Array, Array]:
        """The depth and its likely error in millimetres, with this gap's axis first."""
        length_mm = self.length_mm
        share = self.from_near_mm(slices) / length_mm
        near, far = self.near.outline, self.far.outline if self.far else self.near.outline.emptied()
        near_mm, far_mm = _facing(near, far, plane_box, length_mm), _facing(far, near, plane_box, length_mm)
        change_mm = far_mm - near_mm
        bends_mm = [
            self._bend_mm(outer, end, end_mm, sign * change_mm, plane_box)
            for outer, end, end_mm, sign in ((self.behind, self.near, near_mm, 1), (self.beyond, self.far, far_mm, -1))
            if outer and end and end.outline.mask
        ]
        depth_mm = near_mm + share * change_mm
        arch = (share * (1 - share)).clip(min=0)
        if bends_mm:
            depth_mm += arch * (bends_mm[0] + share * (bends_mm[-1] - bends_mm[0]))
        # As for a random walk that is pinned on the drawn slices: widest halfway, and where the outline moves most.
        spread = np.sqrt(4 * arch if self.far else _OPEN_SPREAD * share)
        widest_mm = _ERROR_PER_LENGTH * length_mm + _ERROR_PER_CHANGE * np.abs(change_mm).clip(max=2 * length_mm)
        return depth_mm, _DRAWING_ERROR_MM + spread * widest_mm

    def _bend_mm(self, outer: DrawnSlice, end: DrawnSlice, end_mm: Array, change_mm: Array, plane_box: Box) -> Array:
        """How far the parabola through three drawn slices bulges from the straight line across this gap, times 4."""
        outer_mm, length_mm = self._apart_mm(outer, end), self.length_mm
        arriving = (end_mm - _facing(outer.outline, end.outline, plane_box, outer_mm)) / outer_mm
        bend_mm = (arriving - change_mm / length_mm) * (length_mm**2 / (outer_mm + length_mm))
        return np.asarray(bend_mm.clip(-_MOST_BEND_PER_LENGTH * length_mm, _MOST_BEND_PER_LENGTH * length_mm))

    def _apart_mm(self, first: DrawnSlice, second: DrawnSlice) -> float:
        return abs(first.index - second.index) * float(self.spacing_kji_mm[self.axis])


def gaps_between(drawn: list[DrawnSlice], axis: int, size: int, spacing_kji_mm: Array) -> list[Gap]:
    """They cover the whole axis. ``drawn`` is sorted."""
    if not drawn:
        return []
    padded = [None, *drawn, None]
    first, last = drawn[0], drawn[-1]
    gaps = [Gap(axis, slice(0, first.index + 1), spacing_kji_mm, padded[2], first, None, None)]
    for place, (near, far) in enumerate(itertools.pairwise(drawn)):
        slices = slice(near.index, far.index + 1)
        gaps.append(Gap(axis, slices, spacing_kji_mm, padded[place], near, far, padded[place + 3]))
    return [*gaps, Gap(axis, slice(last.index, size), spacing_kji_mm, padded[-3], last, None, None)]


def _facing(outline: Outline, other: Outline, plane_box: Box, apart_mm: float) -> Array:
    return outline.depth_facing(other, plane_box, _TAPER_PER_LENGTH * apart_mm)
