"""Completing all organs of one scan, again and again as a person draws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from abdomenct.core.completion.crf import CrfSettings
from abdomenct.core.completion.draft import OrganDraft
from abdomenct.core.completion.drawn import AXES, Drawn, SliceIndices, slices_by_organ
from abdomenct.core.completion.gaps import DrawnSlice, gaps_between
from abdomenct.core.completion.memo import Memo
from abdomenct.core.completion.outlines import Outline
from abdomenct.core.completion.part import Part, Slab
from abdomenct.core.completion.patches import Patch, overlap, relative, shape_of, union, with_axis, without_axis
from abdomenct.core.completion.probabilities import Probabilities
from abdomenct.core.completion.sides import midline_index, sides
from abdomenct.core.completion.sparse import plane_axis
from abdomenct.core.completion.suggestion import most_doubtful_slice
from abdomenct.core.completion.tuning import T
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.resampling import Box, whole_box
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme, Organ
from abdomenct.core.volume import Array, Volume


@dataclass(frozen=True, eq=False)
class _Request:
    labels_kji: Array
    slices: dict[Organ, SliceIndices]
    draft: Probabilities | None
    scribbled: Patch | None
    empty_means_absent: bool

    def concerns(self, organ: Organ) -> bool:
        """Whether anything was drawn for the organ, or of no organ at all: a draft alone is fitted to the scan."""
        if any(self.slices[organ]):
            return True
        if scribbled := self.scribbled:
            sources = [self.labels_kji, *([self.draft.labels.voxels_kji] if self.draft else [])]
            return any((source[scribbled.box][scribbled.values] == organ.value).any() for source in sources)
        return not any(any(indices) for indices in self.slices.values())


class Completer:
    """Keeps what it has computed, so completing again costs only what changed. Use it from one thread at a time.

    >>> completer = Completer(scan, scheme)
    >>> whole = completer.complete(labels, {"liver": {"k": [20, 35, 50]}})
    >>> axis, index = completer.suggest_slice("liver", labels, {"liver": {"k": [20, 35, 50]}})
    """

    def __init__(self, scan: Volume, scheme: LabelScheme, crf: bool = True) -> None:
        self._scan, self._scheme = scan, scheme
        self._crf = CrfSettings(T.sw, T.smm, T.bw, T.bmm, T.bhu, (-160.0, 300.0), T.it) if crf else None
        self._whole = whole_box(scan.voxels_kji.shape)
        self._memo = Memo()

    def complete(
        self,
        labels: Volume,
        drawn: Drawn,
        draft: Volume | Probabilities | None = None,
        progress: Progress = SILENT,
        *,
        scribbles_kji: Array | None = None,
        empty_means_absent: bool = True,
    ) -> Volume:
        """Labels on the scan's grid. ``labels`` is read only on drawn slices and under the mask ``scribbles_kji``.

        An organ that was neither drawn nor scribbled on keeps its draft, or is absent without one.
        Without ``empty_means_absent``, a slice that lacks an organ, or one of a pair, says nothing about it.
        """
        request = self._request(labels, drawn, draft, scribbles_kji, empty_means_absent)
        return self._labels(request, self._solve_all(request, progress))

    def probabilities(
        self,
        labels: Volume,
        drawn: Drawn,
        draft: Volume | Probabilities | None = None,
        progress: Progress = SILENT,
        *,
        scribbles_kji: Array | None = None,
        empty_means_absent: bool = True,
    ) -> Probabilities:
        """What ``complete`` returns, with how sure it is."""
        request = self._request(labels, drawn, draft, scribbles_kji, empty_means_absent)
        solved = self._solve_all(request, progress)
        whole = self._labels(request, solved)
        log_odds = {
            organ.value: patch
            for organ in self._scheme.organs
            if (patch := _joined(solved.get(organ, []), _mask_of(whole.voxels_kji, organ.value)))
        }
        return Probabilities(whole, log_odds)

    def suggest_slice(
        self,
        organ_name: str,
        labels: Volume,
        drawn: Drawn,
        draft: Volume | Probabilities | None = None,
        progress: Progress = SILENT,
        *,
        scribbles_kji: Array | None = None,
        empty_means_absent: bool = True,
    ) -> tuple[str, int] | None:
        """The axis (``k``, ``j`` or ``i``) and index of the slice that would help most, in the plane most drawn in.

        None if nothing is known of the organ yet, or no slice is left in doubt.
        """
        request = self._request(labels, drawn, draft, scribbles_kji, empty_means_absent)
        organ = self._scheme.find(organ_name)
        if organ is None:
            raise ValueError(f"{organ_name} is no organ of the scheme {self._scheme.name}")
        counts = [len(indices) for indices in request.slices[organ]]
        axis = int(np.argmax(counts)) if any(counts) else plane_axis(self._scan, "axial")
        patches = self._solve(organ, request, progress)
        index = most_doubtful_slice(patches, axis, request.slices[organ][axis], self._scan.voxels_kji.shape[axis])
        return None if index is None else (AXES[axis], index)

    def _request(
        self,
        labels: Volume,
        drawn: Drawn,
        draft: Volume | Probabilities | None,
        scribbles_kji: Array | None,
        empty_means_absent: bool,
    ) -> _Request:
        if isinstance(draft, Volume):
            draft = Probabilities(draft.aligned_to(self._scan), {})
        labels_kji, scribbled = labels.aligned_to(self._scan).voxels_kji, None
        if scribbles_kji is not None:
            mask_kji = labels.with_voxels(scribbles_kji.astype(bool, copy=False)).aligned_to(self._scan).voxels_kji
            scribbled = Patch(self._whole, mask_kji & (labels_kji != NOT_ANNOTATED)).trimmed()
        slices = slices_by_organ(drawn, self._scheme, self._scan.voxels_kji.shape)
        return _Request(labels_kji, slices, draft, scribbled, empty_means_absent)

    def _solve_all(self, request: _Request, progress: Progress) -> dict[Organ, list[Patch]]:
        organs = [organ for organ in self._scheme.organs if request.concerns(organ)]
        solved = {
            organ: self._solve(organ, request, progress.part(place / len(organs), (place + 1) / len(organs)))
            for place, organ in enumerate(organs)
        }
        self._memo.forget_unused()
        return solved

    def _solve(self, organ: Organ, request: _Request, progress: Progress) -> list[Patch]:
        progress.update(f"Completing the {organ.name}")
        work: list[tuple[Part, Slab, object]] = []
        masks = [
            {index: self._drawn_mask(request, organ, axis, index) for index in indices}
            for axis, indices in enumerate(request.slices[organ])
        ]
        drafted = request.draft and _mask_of(request.draft.labels.voxels_kji, organ.value)
        for region in self._regions(organ, masks, drafted):
            draft, draft_key = self._organ_draft(organ, request, drafted, region)
            gaps = [
                gaps_between(drawn, axis, self._whole[axis].stop, self._scan.spacing_kji_mm)
                for axis in range(3)
                if (drawn := self._drawn_slices(masks[axis], axis, region, request.empty_means_absent))
            ]
            part = Part(self._scan, region, sorted(gaps, key=len, reverse=True), draft, _strokes(request, organ))
            work += [(part, slab, draft_key) for slab in part.slabs()]
        patches = []
        for place, (part, slab, key) in enumerate(work):
            step = progress.part(place / len(work), (place + 1) / len(work))
            step.update(f"Completing the {organ.name}")
            patches.append(self._memo.get((key, slab.key), part.log_odds, slab, self._crf, step))
        return patches

    def _drawn_mask(self, request: _Request, organ: Organ, axis: int, index: int) -> Patch | None:
        plane = np.moveaxis(request.labels_kji, axis, 0)[index]
        return Patch(without_axis(self._whole, axis), plane == organ.value).trimmed()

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
        self, organ: Organ, request: _Request, drafted: Patch | None, region: Box
    ) -> tuple[OrganDraft | None, object]:
        mask = (cut := drafted and drafted.cut(region)) and cut.trimmed()
        if not (mask and request.draft):
            return None, None
        log_odds = request.draft.log_odds.get(organ.value)
        key = ("draft", mask.digest(), log_odds and log_odds.digest())
        return self._memo.get(
            key, OrganDraft, mask, log_odds, self._scan.voxels_kji.shape, self._scan.spacing_kji_mm
        ), key

    def _drawn_slices(
        self, masks: dict[int, Patch | None], axis: int, region: Box, empty_means_absent: bool
    ) -> list[DrawnSlice]:
        plane_shape = tuple(part.stop for part in without_axis(self._whole, axis))
        drawn = []
        for index, whole in masks.items():
            mask = (cut := whole and whole.cut(without_axis(region, axis))) and cut.trimmed()
            if region[axis].start <= index < region[axis].stop and (mask or empty_means_absent):
                outline = Outline(mask, plane_shape, np.delete(self._scan.spacing_kji_mm, axis))
                drawn.append(DrawnSlice(index, self._memo.get((axis, outline.key), lambda it: it, outline)))
        return drawn

    def _labels(self, request: _Request, solved: dict[Organ, list[Patch]]) -> Volume:
        labels_kji = np.zeros(self._scan.voxels_kji.shape, np.uint8)
        if request.draft:
            for organ in self._scheme.organs:
                if organ not in solved and (kept := _mask_of(request.draft.labels.voxels_kji, organ.value)):
                    labels_kji[kept.box][kept.values] = organ.value
        earlier: list[Patch] = []
        for organ, patches in solved.items():
            for patch in patches:
                wins = patch.values > 0
                for rival in earlier:
                    if shared := overlap(patch.box, rival.box):
                        here = relative(shared, patch.box)
                        wins[here] &= patch.values[here] > rival.values[relative(shared, rival.box)]
                labels_kji[patch.box][wins] = organ.value
            earlier += patches
        _restore_drawn(labels_kji, request)
        return self._scan.with_voxels(labels_kji)


def _restore_drawn(labels_kji: Array, request: _Request) -> None:
    for organ, by_axis in request.slices.items():
        for axis, indices in enumerate(by_axis):
            for index in indices:
                plane = np.moveaxis(labels_kji, axis, 0)[index]
                drawn = np.moveaxis(request.labels_kji, axis, 0)[index] == organ.value
                if request.empty_means_absent:
                    plane[plane == organ.value] = 0
                plane[drawn] = organ.value
    if scribbled := request.scribbled:
        labels_kji[scribbled.box][scribbled.values] = request.labels_kji[scribbled.box][scribbled.values]


def _joined(patches: list[Patch], mask: Patch | None) -> Patch | None:
    """One patch of log-odds. Where no slab has any, the organ's final ``mask`` is certain."""
    box = union(patch.box for patch in [*patches, mask] if patch)
    if box is None:
        return None
    inside = mask.within(box, False) if mask else np.zeros(shape_of(box), bool)
    log_odds = np.where(inside, np.float32(CERTAIN), np.float32(-CERTAIN))
    for patch in patches:
        log_odds[relative(patch.box, box)] = patch.values
    return Patch(box, log_odds)


def _strokes(request: _Request, organ: Organ) -> Patch | None:
    if (scribbled := request.scribbled) is None:
        return None
    signs = np.where(request.labels_kji[scribbled.box] == organ.value, np.int8(1), np.int8(-1))
    return Patch(scribbled.box, signs * scribbled.values)


def _mask_of(labels_kji: Array, value: int) -> Patch | None:
    return Patch(whole_box(labels_kji.shape), labels_kji == value).trimmed()
