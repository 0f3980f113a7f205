"""Completing one organ, or one of a pair, a slab at a time.

Drawn slices cut the scan into slabs that hardly affect one another. One more slice changes only the nearest slabs.
"""

from dataclasses import dataclass

import numpy as np

from abdomenct.core.patches import Patch, overlap, relative, shape_of, union, with_axis, without_axis
from abdomenct.core.progress import Progress
from abdomenct.core.resampling import Box, grown_box
from abdomenct.core.volume import Array, Volume
from abdomenct.correction.completion import scribbles
from abdomenct.correction.completion.appearance import appearance, denoised
from abdomenct.correction.completion.crf import CrfSettings, mean_field
from abdomenct.correction.completion.draft import DEEP_MM, OrganDraft
from abdomenct.correction.completion.estimate import Estimate, combined
from abdomenct.correction.completion.gaps import Gap
from abdomenct.correction.completion.probabilities import CERTAIN, SURE

_CRF_FREE_MM = (2.5, 5.5)  # From this near a drawn slice to this far, the CRF goes from no say to a full one.
_DRAFT_LOG_ODDS_PER_MM = 3.3
_MODEL_SWAY = 0.25
# Slices across the plane most drawn in are few, so they count only nearby, and no plane outvotes another by depth.
_CROSSING_GAP_MM, _CROSSING_OPEN_MM = 30.0, 12.0
_MIXED_DEEP_MM = 12.0


@dataclass(frozen=True, eq=False)
class Slab:
    box: Box
    gaps: list[list[Gap]]  # Those that cross it, for each axis that has drawn slices.
    strokes: Patch | None

    @property
    def key(self) -> tuple[object, ...]:
        gaps = (gap.key for along_axis in self.gaps for gap in along_axis)
        return (repr(self.box), self.strokes and self.strokes.digest(), *gaps)


@dataclass(frozen=True, eq=False)
class OrganSolver:
    scan: Volume
    region: Box
    gaps: list[list[Gap]]  # For each axis that has drawn slices; the axis with most comes first.
    draft: OrganDraft | None
    strokes: Patch | None  # 1 on the organ, -1 off it.

    def slabs(self) -> list[Slab]:
        shape = self.scan.voxels_kji.shape
        others = [gap.reach(shape) for along_axis in self.gaps[1:] for gap in along_axis]
        if self.strokes and (on_organ := Patch(self.strokes.box, self.strokes.values > 0).trimmed()):
            others.append(grown_box(on_organ.box, scribbles.REACH_MM / self.scan.spacing_kji_mm, shape))
        if not self.gaps:
            boxes = [union([*others, self.draft.box if self.draft else None])]
        else:
            boxes = [self._box_of(gap, others) for gap in self.gaps[0]]
        inside = [overlap(box, self.region) for box in boxes if box]
        return [
            Slab(
                box,
                [[gap for gap in along_axis if _inner_slices(gap, box)] for along_axis in self.gaps],
                self.strokes and self.strokes.cut(box),
            )
            for box in inside
            if box
        ]

    def log_odds(self, slab: Slab, crf: CrfSettings | None, progress: Progress) -> Patch:
        spacing_mm = self.scan.spacing_kji_mm
        scan_hu = denoised(self.scan.voxels_kji[slab.box], spacing_mm[1:])
        log_odds, sway = self._prior(slab, scan_hu)
        log_odds = np.ascontiguousarray(log_odds.clip(-SURE, SURE), np.float32)
        if slab.strokes:
            scribbles.follow_scribbles(log_odds, sway, slab.strokes.within(slab.box, 0), scan_hu, spacing_mm)
        for gap in (gap for along_axis in slab.gaps for gap in along_axis):
            for end in gap.ends:
                if 0 <= (index := end.index - slab.box[gap.axis].start) < log_odds.shape[gap.axis]:
                    inside = end.outline.depth_mm(without_axis(slab.box, gap.axis)) > 0
                    np.moveaxis(log_odds, gap.axis, 0)[index] = np.where(inside, CERTAIN, -CERTAIN)
        if crf:
            mean_field(log_odds[None], scan_hu, spacing_mm, crf, progress, sway)
        return Patch(slab.box, log_odds)

    def _prior(self, slab: Slab, scan_hu: Array) -> tuple[Array, Array]:
        """The log-odds before scribbles and the CRF, and the CRF's sway."""
        if slab.gaps:
            estimate = combined(*(self._along_axis(gaps, slab.box, scan_hu) for gaps in slab.gaps))
            return estimate.log_odds(), estimate.sway()
        # Far from any strokes, a scribbled draft stays as it is.
        sway = np.full(scan_hu.shape, 0 if self.strokes else 1, np.float32)
        if self.draft is None:
            return np.full(scan_hu.shape, -SURE, np.float32), sway
        if self.draft.log_odds:
            return self.draft.log_odds.within(slab.box, -SURE), sway * _MODEL_SWAY
        return self.draft.depth_mm(slab.box) * _DRAFT_LOG_ODDS_PER_MM, sway

    def _box_of(self, gap: Gap, others: list[Box | None]) -> Box | None:
        shape = self.scan.voxels_kji.shape
        if gap.slices.stop - gap.slices.start == len(gap.ends) and not self.draft:
            return None
        whole = with_axis(without_axis(self.region, gap.axis), gap.axis, gap.slices)
        boxes = [gap.reach(shape), *(overlap(box, whole) for box in others if box)]
        if self.draft and (cut := self.draft.mask.cut(whole)) and (drafted := cut.trimmed()):
            boxes.append(overlap(grown_box(drafted.box, DEEP_MM / 2 / self.scan.spacing_kji_mm, shape), whole))
        return union(boxes)

    def _along_axis(self, gaps: list[Gap], box: Box, scan_hu: Array) -> Estimate:
        axis = gaps[0].axis
        if len(gaps) == 1:
            return self._in_gap(gaps[0], box, scan_hu)
        whole = Estimate(*(np.empty(shape_of(box), np.float32) for _ in Estimate._fields))
        for gap in gaps:
            slices = slice(max(gap.slices.start, box[axis].start), min(gap.slices.stop, box[axis].stop))
            inner = with_axis(without_axis(box, axis), axis, slices)
            place = relative(inner, box)
            for field, values in zip(whole, self._in_gap(gap, inner, scan_hu[place]), strict=True):
                field[place] = values
        return whole

    def _in_gap(self, gap: Gap, box: Box, scan_hu: Array) -> Estimate:
        axis, plane_box, spacing_mm = gap.axis, without_axis(box, gap.axis), self.scan.spacing_kji_mm
        drawn_hu = [
            denoised(self.scan.voxels_kji[with_axis(plane_box, axis, slice(end.index, end.index + 1))], spacing_mm[1:])
            for end in gap.ends
        ]
        depths_mm = np.stack([end.outline.depth_mm(plane_box) for end in gap.ends])
        stack_hu = np.moveaxis(np.concatenate(drawn_hu, axis), axis, 0)
        if (depths_mm > 0).any():
            looks = appearance(np.moveaxis(scan_hu, axis, 0), stack_hu, depths_mm, np.delete(spacing_mm, axis))
        else:
            looks = np.zeros(np.moveaxis(scan_hu, axis, 0).shape, np.float32)
        depth_mm, error_mm = gap.shape(box[axis], plane_box)
        apart_mm = gap.from_drawn_mm(box[axis])
        freedom = np.interp(apart_mm, _CRF_FREE_MM, (0, 1)).astype(np.float32)
        if self.draft:
            from_shape = Estimate(depth_mm, error_mm, looks, freedom)
            return self.draft.joined_with(from_shape, gap, box[axis], plane_box).moved(0, axis)
        if len(self.gaps) > 1:
            depth_mm = depth_mm.clip(-_MIXED_DEEP_MM, _MIXED_DEEP_MM)
        if axis != self.gaps[0][0].axis:
            error_mm *= 1 + (apart_mm / (_CROSSING_GAP_MM if gap.far else _CROSSING_OPEN_MM)) ** 2
        return Estimate(depth_mm, error_mm, looks, freedom).moved(0, axis)


def _inner_slices(gap: Gap, box: Box) -> bool:
    """Whether the box needs this gap: for more than a drawn slice that the next gap has too."""
    part = box[gap.axis]
    shared = min(gap.slices.stop, part.stop) - max(gap.slices.start, part.start)
    return bool(shared >= min(2, part.stop - part.start))
