"""A draft of one organ, and how its errors on drawn slices are carried to their neighbours."""

from functools import cached_property

import numpy as np

from abdomenct.core.completion.gaps import Gap
from abdomenct.core.completion.gaussian import blurred
from abdomenct.core.completion.outlines import plane_depth_mm
from abdomenct.core.completion.patches import Patch, with_axis
from abdomenct.core.completion.tuning import T
from abdomenct.core.resampling import Box, grown_box
from abdomenct.core.volume import Array

DEEP_MM = 8.0  # A draft's depths stop here, inside and outside.


class OrganDraft:
    def __init__(self, mask: Patch, log_odds: Patch | None, shape_kji: tuple[int, ...], spacing_kji_mm: Array) -> None:
        self.box = grown_box(mask.box, DEEP_MM / spacing_kji_mm, shape_kji)
        self.mask, self.log_odds, self._spacing_kji_mm = mask, log_odds, spacing_kji_mm

    def depth_mm(self, box: Box) -> Array:
        return self._depth_mm.within(box, -DEEP_MM)

    def corrected(self, gap: Gap, slices: slice, plane_box: Box) -> tuple[Array, Array]:
        """The depth and its likely error in millimetres, with the gap's axis first."""
        plane_spacing_mm = np.delete(self._spacing_kji_mm, gap.axis)
        depth_mm = np.moveaxis(self.depth_mm(with_axis(plane_box, gap.axis, slices)), gap.axis, 0)
        squares, weights, shifts_mm = 0, 0, []
        for end in gap.ends:
            drafted_mm = self.depth_mm(with_axis(plane_box, gap.axis, slice(end.index, end.index + 1))).squeeze(
                gap.axis
            )
            flat_mm = plane_depth_mm(drafted_mm > 0, plane_spacing_mm).clip(-DEEP_MM, DEEP_MM)
            drawn_mm = end.outline.depth_mm(plane_box).clip(-DEEP_MM, DEEP_MM)
            # Where the surface runs almost along the slice, a small shift of it moves the outline a long way.
            shifts_mm.append((drawn_mm - flat_mm) * (drafted_mm / flat_mm).clip(0, 1))
            on_outline = (np.minimum(np.abs(drawn_mm), np.abs(flat_mm)) < 2).astype(np.float32)
            squares, weights = squares + on_outline * shifts_mm[-1] ** 2, weights + on_outline
        overall = (np.sum(squares) + 1) / (np.sum(weights) + 1)
        widths = T.e_mm / plane_spacing_mm
        stand_in = np.float32(T.e1 * np.prod(widths))
        wrong_mm = np.sqrt((blurred(squares, widths) + stand_in * overall) / (blurred(weights, widths) + stand_in))
        from_near_mm = gap.from_near_mm(slices)
        near = np.exp(-from_near_mm / T.carry_mm)
        if gap.far:
            far, across = (
                np.exp((from_near_mm - gap.length_mm) / T.carry_mm),
                float(np.exp(-gap.length_mm / T.carry_mm)),
            )
            shares = [(near - across * far) / (1 - across**2), (far - across * near) / (1 - across**2)]
            known = shares[0] * near + shares[1] * far
        else:
            shares, known = [near], near**2
        for share, shift_mm in zip(shares, shifts_mm, strict=True):
            depth_mm += share * shift_mm * T.carry
        return depth_mm, T.e0 + T.d_sigma * wrong_mm * np.sqrt((1 - known).clip(min=0))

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
