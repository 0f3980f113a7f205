"""Completing all organs of one scan, again and again as a person draws."""

from functools import cached_property

import numpy as np

from abdomenct.core.patches import Patch, overlap, with_axis, without_axis
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.resampling import Box, grown_box, whole_box
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.core.volume import Array, Volume
from abdomenct.correction.completion.cache import Memo
from abdomenct.correction.completion.corrections import REACH_MM, Correction, changes_to, corrections_in
from abdomenct.correction.completion.crf import BAND_SETTINGS
from abdomenct.correction.completion.draft import OrganDraft
from abdomenct.correction.completion.drawn import AXES, Drawn
from abdomenct.correction.completion.gaps import DrawnSlice, gaps_between
from abdomenct.correction.completion.merging import merged_labels, merged_probabilities
from abdomenct.correction.completion.organ_solver import Part
from abdomenct.correction.completion.outlines import Outline
from abdomenct.correction.completion.probabilities import Probabilities
from abdomenct.correction.completion.request import Request
from abdomenct.correction.completion.sides import midline_index, sides
from abdomenct.correction.completion.sparse import plane_axis
from abdomenct.correction.completion.suggestion import most_helpful_slice

_CONTEXT_MM = REACH_MM + 10  # Around a correction, for appearance and the CRF to learn from.


class Completer:
    """Keeps what it has computed, so completing again costs only what changed. Use it from one thread at a time.

    >>> completer = Completer(scan, scheme)
    >>> whole = completer.complete(labels, {"liver": {"k": [20, 35, 50]}})
    >>> axis, index = completer.suggest_slice("liver", labels, {"liver": {"k": [20, 35, 50]}})
    """

    def __init__(self, scan: Volume, scheme: LabelScheme, crf: bool = True) -> None:
        self._scan, self._scheme = scan, scheme
        self._crf = BAND_SETTINGS if crf else None
        self._whole = whole_box(scan.voxels_kji.shape)
        self._memo = Memo()

    def complete(
        self,
        labels: Volume,
        drawn: Drawn,
        draft: Volume | Probabilities | None = None,
        progress: Progress = NO_LISTENER,
        *,
        scribbles_kji: Array | None = None,
        empty_means_absent: bool = True,
        stroked: Drawn | None = None,
    ) -> Volume:
        """Labels on the scan's grid. ``labels`` is read only on drawn slices and under the mask ``scribbles_kji``.

        An organ that was neither drawn nor scribbled on keeps its draft, or is absent without one.
        Without ``empty_means_absent``, a slice that lacks an organ, or one of a pair, says nothing about it.
        A draft changes only near the voxels in which ``labels`` differs from it. ``stroked`` lists further slices,
        which are not finished: each speaks only for the places where it differs from the draft.
        """
        request = Request.make(
            self._scan, self._scheme, labels, drawn, draft, scribbles_kji, empty_means_absent, stroked
        )
        return merged_labels(request, self._solve_all(request, progress))

    def probabilities(
        self,
        labels: Volume,
        drawn: Drawn,
        draft: Volume | Probabilities | None = None,
        progress: Progress = NO_LISTENER,
        *,
        scribbles_kji: Array | None = None,
        empty_means_absent: bool = True,
        stroked: Drawn | None = None,
    ) -> Probabilities:
        """What ``complete`` returns, with how sure it is."""
        request = Request.make(
            self._scan, self._scheme, labels, drawn, draft, scribbles_kji, empty_means_absent, stroked
        )
        return merged_probabilities(request, self._solve_all(request, progress))

    def suggest_slice(
        self,
        organ_name: str,
        labels: Volume,
        drawn: Drawn,
        draft: Volume | Probabilities | None = None,
        progress: Progress = NO_LISTENER,
        *,
        scribbles_kji: Array | None = None,
        empty_means_absent: bool = True,
        stroked: Drawn | None = None,
    ) -> tuple[str, int] | None:
        """The axis (``k``, ``j`` or ``i``) and index of the slice that would help most, in the plane most drawn in.

        None if nothing is known of the organ yet, or no slice is left in doubt.
        """
        request = Request.make(
            self._scan, self._scheme, labels, drawn, draft, scribbles_kji, empty_means_absent, stroked
        )
        organ = self._scheme.find(organ_name)
        if organ is None:
            raise ValueError(f"{organ_name} is no organ of the scheme {self._scheme.name}")
        counts = [len(indices) for indices in request.slices[organ]]
        axis = int(np.argmax(counts)) if any(counts) else plane_axis(self._scan, "axial")
        patches = self._solve(organ, request, progress, confine=False)
        index = most_helpful_slice(patches, axis, request.slices[organ][axis], self._scan.voxels_kji.shape[axis])
        return None if index is None else (AXES[axis], index)

    def _solve_all(self, request: Request, progress: Progress) -> dict[Organ, list[Patch]]:
        organs = [organ for organ in self._scheme.organs if request.concerns(organ)]
        solved = {
            organ: self._solve(organ, request, progress.part(place / len(organs), (place + 1) / len(organs)))
            for place, organ in enumerate(organs)
        }
        self._memo.forget_unused()
        return solved

    def _solve(self, organ: Organ, request: Request, progress: Progress, confine: bool = True) -> list[Patch]:
        progress.update(f"Completing the {organ.name}")
        masks = [
            {index: request.drawn_mask(organ, axis, index) for index in indices}
            for axis, indices in enumerate(request.slices[organ])
        ]
        drafted, strokes = request.drafted_mask(organ), request.strokes(organ)
        shape_kji, spacing_mm = self._scan.voxels_kji.shape, self._scan.spacing_kji_mm
        work: list[tuple[Part, object, Correction | None]] = []
        correction: Correction | None
        for region in self._regions(organ, masks, drafted):
            draft, draft_key = self._organ_draft(organ, request, drafted, region)
            key: object = (draft_key, request.scribbled is None)
            slices = [self._drawn_slices(organ, request, masks[axis], axis, region, bool(draft)) for axis in range(3)]
            if not (confine and request.draft and request.has_input):
                work.append((self._part(region, slices, draft, strokes), key, None))
            elif changes := changes_to(draft.mask if draft else None, slices, strokes, region):
                for correction in corrections_in(changes, slices, request.stroked[organ] if draft else (), spacing_mm):
                    around = overlap(grown_box(correction.changes.box, _CONTEXT_MM / spacing_mm, shape_kji), region)
                    part = self._part(around if around and draft else region, correction.slices, draft, strokes)
                    work.append((part, key, correction))
        patches = []
        for place, (part, key, correction) in enumerate(work):
            step, slabs, solved = progress.part(place / len(work), (place + 1) / len(work)), part.slabs(), []
            for number, slab in enumerate(slabs):
                inner = step.part(number / len(slabs), (number + 1) / len(slabs))
                inner.update(f"Completing the {organ.name}")
                solved.append(self._memo.get((key, slab.key), part.log_odds, slab, self._crf, inner))
            if correction and request.draft:
                solved = correction.applied(solved, request.draft.labels, organ.value, bool(part.draft))
            patches += solved
        return patches

    def _part(
        self, region: Box, slices: list[list[DrawnSlice]], draft: OrganDraft | None, strokes: Patch | None
    ) -> Part:
        gaps = [
            gaps_between(drawn, axis, self._whole[axis].stop, self._scan.spacing_kji_mm)
            for axis, drawn in enumerate(slices)
            if drawn
        ]
        return Part(self._scan, region, sorted(gaps, key=len, reverse=True), draft, strokes)

    def _regions(self, organ: Organ, masks: list[dict[int, Patch | None]], drafted: Patch | None) -> list[Box]:
        if not organ.paired:
            return [self._whole]
        across = plane_axis(self._scan, "sagittal")
        patches = [
            Patch(with_axis(mask.box, axis, slice(index, index + 1)), np.expand_dims(mask.values, axis))
            for axis in range(3)
            for index, mask in masks[axis].items()
            if mask
        ]
        regions = [self._whole]
        # With the draft, the seam avoids a kidney that nobody drew. Without, it cuts a draft that bridges the two.
        for evidence in ([*patches, drafted], patches) if drafted else (patches,):
            occupied = np.zeros(self._whole[across].stop, bool)
            for patch in evidence:
                occupied[patch.box[across]] |= np.moveaxis(patch.values, across, 0).any(axis=(1, 2))
            if len(regions := sides(self._scan, self._midline, occupied)) > 1:
                break
        return regions

    @cached_property
    def _midline(self) -> float:
        return midline_index(self._scan)

    def _organ_draft(
        self, organ: Organ, request: Request, drafted: Patch | None, region: Box
    ) -> tuple[OrganDraft | None, object]:
        mask = (cut := drafted and drafted.cut(region)) and cut.trimmed()
        if not (mask and request.draft):
            return None, None
        log_odds = request.draft.log_odds.get(organ.value)
        key = ("draft", mask.digest(), log_odds and log_odds.digest())
        shape_kji, spacing_kji_mm = self._scan.voxels_kji.shape, self._scan.spacing_kji_mm
        return self._memo.get(key, OrganDraft, mask, log_odds, shape_kji, spacing_kji_mm), key

    def _drawn_slices(
        self, organ: Organ, request: Request, masks: dict[int, Patch | None], axis: int, region: Box, has_draft: bool
    ) -> list[DrawnSlice]:
        plane_shape = tuple(part.stop for part in without_axis(self._whole, axis))
        drawn = []
        for index, whole in masks.items():
            mask = (cut := whole and whole.cut(without_axis(region, axis))) and cut.trimmed()
            speaks = (
                mask or request.is_whole(organ, axis, index) or (has_draft and index in request.stroked[organ][axis])
            )
            if region[axis].start <= index < region[axis].stop and speaks:
                outline = Outline(mask, plane_shape, np.delete(self._scan.spacing_kji_mm, axis))
                drawn.append(DrawnSlice(index, self._memo.get((axis, outline.key), lambda new: new, outline)))
        return drawn
