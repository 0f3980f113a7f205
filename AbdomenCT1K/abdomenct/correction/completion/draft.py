"""A draft of one organ, and how its errors on drawn slices are carried to their neighbours."""

import math
from functools import cached_property

import numpy as np

from abdomenct.core.patches import Patch, with_axis
from abdomenct.core.resampling import Box, grown_box
from abdomenct.core.volume import Array
from abdomenct.correction.completion.estimate import Estimate, combined
from abdomenct.correction.completion.gaps import DrawnSlice, Gap
from abdomenct.correction.completion.gaussian import blurred
from abdomenct.correction.completion.outlines import plane_depth_mm

DEEP_MM = 8.0  # A draft's depths stop here, inside and outside.
_CARRY_MM = 9.0  # Over this distance, a draft's error keeps 1/e of its likeness.
_PLACE_MM = 12.0
_OUTLINE_MM = 2.0
_MOST_GENERAL_MM = 2.0  # A larger shift is an error of its own place, and says nothing of the rest.
_LEAST_ERROR_MM, _ERROR_PER_SHIFT = 0.03, 0.85
_HEEDED_MM, _HEEDED_RADII, _HEEDED_PER_VARIANCE, _MOST_HEEDED_MM = 3.0, 0.5, 0.35, 25.0
_FADED = 1.8  # At this many times the heeded distance, drawn slices have no say left.
_SCAN_SHARE = 0.7  # Of the say that appearance and the CRF have alone. A draft has seen the scan already.
_KNOWN_RADII, _KNOWN_MM = 0.67, 2.0


class OrganDraft:
    def __init__(self, mask: Patch, log_odds: Patch | None, shape_kji: tuple[int, ...], spacing_kji_mm: Array) -> None:
        self.box = grown_box(mask.box, DEEP_MM / spacing_kji_mm, shape_kji)
        self.mask, self.log_odds, self._spacing_kji_mm = mask, log_odds, spacing_kji_mm

    def depth_mm(self, box: Box) -> Array:
        return self._depth_mm.within(box, -DEEP_MM)

    def joined_with(self, from_shape: Estimate, gap: Gap, slices: slice, plane_box: Box) -> Estimate:
        """The corrected draft and the interpolated shape, each weighed by its error. The gap's axis is first."""
        depth_mm, error_mm = self._corrected(gap, slices, plane_box)
        apart_mm = gap.from_drawn_mm(slices)
        # Far from drawn slices the draft stays as it is: the sooner, the smaller the organ and the better the draft.
        heeded_mm = _HEEDED_MM + _HEEDED_RADII * gap.radius_mm + _HEEDED_PER_VARIANCE * error_mm**2
        heed = ((_FADED - apart_mm / np.minimum(heeded_mm, _MOST_HEEDED_MM)) / (_FADED - 1)).clip(1e-4, 1)
        looks, freedom = from_shape.appearance * (heed * _SCAN_SHARE), from_shape.freedom * (heed * _SCAN_SHARE)
        # Over more than its own radius, an organ can take any shape.
        doubt = (1 + (apart_mm / (_KNOWN_RADII * gap.radius_mm + _KNOWN_MM)) ** 2) / heed
        return combined(
            Estimate(from_shape.depth_mm.clip(-DEEP_MM, DEEP_MM), from_shape.error_mm * doubt, looks, freedom),
            Estimate(depth_mm, error_mm, looks, freedom),
        )

    def _corrected(self, gap: Gap, slices: slice, plane_box: Box) -> tuple[Array, Array]:
        """The depth and its likely error in millimetres, with the gap's axis first."""
        depth_mm = np.moveaxis(self.depth_mm(with_axis(plane_box, gap.axis, slices)), gap.axis, 0)
        shifts_mm, on_outlines = zip(*(self._shift_mm(end, gap.axis, plane_box) for end in gap.ends), strict=True)
        shares, unexplained = _carried_shares(gap, slices)
        for share, shift_mm in zip(shares, shifts_mm, strict=True):
            depth_mm += share * shift_mm
        widths = _PLACE_MM / np.delete(self._spacing_kji_mm, gap.axis)
        wrong_mm = _typical_mm(np.stack(shifts_mm), np.stack(on_outlines), widths)
        return depth_mm, _LEAST_ERROR_MM + _ERROR_PER_SHIFT * wrong_mm * np.sqrt(unexplained)

    def _shift_mm(self, drawn: DrawnSlice, axis: int, plane_box: Box) -> tuple[Array, Array]:
        """What the draft's depth lacks on a drawn slice, and the pixels between or near the two outlines."""
        drafted_mm = self.depth_mm(with_axis(plane_box, axis, slice(drawn.index, drawn.index + 1))).squeeze(axis)
        flat_mm = plane_depth_mm(drafted_mm > 0, np.delete(self._spacing_kji_mm, axis)).clip(-DEEP_MM, DEEP_MM)
        drawn_mm = drawn.outline.depth_mm(plane_box).clip(-DEEP_MM, DEEP_MM)
        # Where the surface runs almost along the slice, a small shift of it moves the outline a long way.
        shift_mm = (drawn_mm - flat_mm) * (drafted_mm / flat_mm).clip(0, 1)
        near_mm = max(_OUTLINE_MM, float(np.delete(self._spacing_kji_mm, axis).min()))
        return shift_mm, (np.minimum(np.abs(drawn_mm), np.abs(flat_mm)) < near_mm) | (drawn_mm * flat_mm < 0)

    @cached_property
    def _depth_mm(self) -> Patch:
        """Exact in each slice, then shortened by way of the slices above and below: far quicker than in 3D at once."""
        mask, step_mm = self.mask.within(self.box, False), float(self._spacing_kji_mm[0])
        flat_mm = np.stack([plane_depth_mm(plane, self._spacing_kji_mm[1:]) for plane in mask]).clip(-DEEP_MM, DEEP_MM)
        depth_mm = np.empty_like(flat_mm)
        to_outside, to_inside = flat_mm.clip(min=0) ** 2, flat_mm.clip(max=0) ** 2
        reach = int(DEEP_MM / step_mm + 0.5)
        for k, plane in enumerate(mask):
            others = np.arange(max(0, k - reach), min(len(mask), k + reach + 1))
            rises = (((np.abs(others - k) - 0.5).clip(min=0) * step_mm) ** 2).astype(np.float32)[:, None, None]
            near = slice(others[0], others[-1] + 1)
            squares = (np.where(plane, to_outside[near], to_inside[near]) + rises).min(axis=0)
            depth_mm[k] = np.sqrt(squares) * np.where(plane, np.float32(1), np.float32(-1))
        return Patch(self.box, depth_mm)


def _typical_mm(shifts_mm: Array, on_outlines: Array, widths: Array) -> Array:
    """The root mean square shift around each pixel. Away from the outlines, that of the whole slices stands in."""
    squares = (shifts_mm**2 * on_outlines).sum(axis=0)
    counts = on_outlines.sum(axis=0, dtype=np.float32)
    general = np.minimum(squares, _MOST_GENERAL_MM**2 * counts)
    overall = (general.sum() + 1) / (counts.sum() + 1)  # 1 mm where the slices show no outline.
    stand_in = np.float32(widths.prod())
    return np.asarray(np.sqrt((blurred(squares, widths) + stand_in * overall) / (blurred(counts, widths) + stand_in)))


def _carried_shares(gap: Gap, slices: slice) -> tuple[list[Array], Array]:
    """How much of each end's shift a slice gets, and the share of variance that is left: kriging along the axis."""
    from_near_mm = gap.from_near_mm(slices)
    near = np.exp(-from_near_mm / _CARRY_MM)
    if gap.far is None:
        return [near], 1 - near**2
    far, across = np.exp((from_near_mm - gap.length_mm) / _CARRY_MM), math.exp(-gap.length_mm / _CARRY_MM)
    shares = [(near - across * far) / (1 - across**2), (far - across * near) / (1 - across**2)]
    return shares, (1 - shares[0] * near - shares[1] * far).clip(min=0)
