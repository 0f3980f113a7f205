"""Completing segments as a person edits them: from their drawn slices, their draft and any other edits."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from abdomenct.core.completion.completer import Completer
from abdomenct.core.completion.drawn import AXES, painted_slices
from abdomenct.core.completion.strokes import is_loose_slices
from abdomenct.core.drawing import EMPTY_LAYER, Drawing, Layer, Segment, Slices
from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.progress import Progress
from abdomenct.core.resampling import whole_box
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme, Organ, load_scheme
from abdomenct.core.volume import Array, Volume

_REMEMBERED_RESULTS = 5


@dataclass
class _Past:
    """One segment before its first drawn slice, and as each completion left it, with the edits in 3D until then."""

    draft: Layer
    states: list[tuple[Layer, Layer]] = field(default_factory=list)


class DrawingCompleter:
    """Completes the segments that have drawn slices, and leaves every other as it is."""

    def __init__(self, scan: Volume) -> None:
        self.had_draft = True  # False if slices that were drawn in an earlier sitting began from nothing.
        self._scan = scan
        self._pasts: dict[str, _Past] = {}
        self._completer: tuple[LabelScheme, Completer] | None = None

    def begin(self, drawing: Drawing, segment: Segment) -> None:
        """Call with the drawing as it was before the segment's first drawn slice."""
        self._pasts[segment.identifier] = self._past_from(drawing.mask(segment), is_draft=True)

    def forget(self, identifier: str) -> None:
        """Call when a segment is replaced, as by another revision's."""
        self._pasts.pop(identifier, None)

    def complete(self, drawing: Drawing, progress: Progress) -> list[tuple[Segment, Array]]:
        """Each completed segment with its mask. It carries the slices that were found, if it had none marked."""
        work = self._prepare(drawing)
        labels_kji = work.completer.complete(**work.arguments, progress=progress).voxels_kji
        completed = []
        for organ, segment in work.segments.items():
            mask = (labels_kji == organ.value) & ~work.others_kji
            drawn, planes = drawing.mask(segment), _planes(segment.drawn_slices, mask.shape)
            if organ.paired and not work.empty_means_absent:
                planes &= drawn  # The slice may yet gain the other kidney.
            np.copyto(mask, drawn, where=planes | work.edits[organ])
            states = self._pasts[segment.identifier].states
            states.append((Layer.around(mask), Layer.around(work.edits[organ])))
            del states[1:-_REMEMBERED_RESULTS]
            completed.append((segment, mask))
        return completed

    def suggest(self, drawing: Drawing, identifier: str, progress: Progress) -> tuple[int, int]:
        """The axis and index of the slice of this segment where drawing would help most."""
        work = self._prepare(drawing, also=identifier)
        organ = next((organ for organ, segment in work.segments.items() if segment.identifier == identifier), None)
        found = work.completer.suggest_slice(organ.name, **work.arguments, progress=progress) if organ else None
        if found is None:
            raise AbdomenCTError("No slice of this segment is in doubt, or none is drawn yet; draw one to begin.")
        return AXES.index(found[0]), found[1]

    def _prepare(self, drawing: Drawing, also: str = "") -> "_Work":
        scheme = _scheme_of(drawing)
        if self._completer is None or self._completer[0] != scheme:
            self._completer = scheme, Completer(self._scan, scheme)
        work = _Work(self._completer[1], self._scan)
        for organ, segment in zip(scheme.organs, drawing.segments, strict=True):
            if segment.value_in(scheme) == NOT_ANNOTATED:  # That is just what completion is to fill.
                continue
            mask = drawing.mask(segment)
            if not segment.drawn_slices:
                sparse = self._sparse_slices(mask, organ)
                if not sparse and segment.identifier != also:
                    work.others_kji |= mask
                    continue
                segment = replace(segment, drawn_slices=sparse)
                self._pasts[segment.identifier] = self._past_from(mask, is_draft=not sparse)
            if segment.identifier not in self._pasts:
                self._pasts[segment.identifier] = self._past_from(mask, self.had_draft)
            work.add(organ, segment, mask, self._pasts[segment.identifier])
        if not work.segments:
            raise AbdomenCTError("No slice is drawn yet; draw an organ on a few slices, or mark some as right.")
        return work

    @staticmethod
    def _past_from(mask: Array, is_draft: bool) -> _Past:
        now = Layer.around(mask)
        return _Past(now if is_draft else EMPTY_LAYER, [(now, EMPTY_LAYER)])

    def _sparse_slices(self, mask: Array, organ: Organ) -> Slices:
        """Of a segment that was drawn unobserved, as in Slicer's own editor. A whole organ has none."""
        if not is_loose_slices(mask):
            return {}
        found = painted_slices(self._scan.with_voxels(mask * np.uint8(organ.value)), [organ])
        return {axis: list(indices) for axis, indices in found[organ.name].items()}


class _Work:
    """A drawing in the completer's terms."""

    def __init__(self, completer: Completer, scan: Volume) -> None:
        shape_kji = scan.voxels_kji.shape
        self.completer = completer
        self.segments: dict[Organ, Segment] = {}
        self.edits: dict[Organ, Array] = {}
        self.others_kji = np.zeros(shape_kji, bool)
        self._labels, self._draft = (scan.with_voxels(np.zeros(shape_kji, np.uint8)) for _ in range(2))
        self._has_draft = self._has_empty_slice = False

    def add(self, organ: Organ, segment: Segment, mask: Array, past: _Past) -> None:
        whole, planes = whole_box(mask.shape), _planes(segment.drawn_slices, mask.shape)
        # Undo may have gone back to any earlier state. What differs from the nearest, a person did.
        edits = (((state.within(whole) != mask) & ~planes, marks) for state, marks in past.states)
        edited, earlier = min(edits, key=lambda edit: np.count_nonzero(edit[0]))
        edited[earlier.box] |= earlier.voxels_kji.astype(bool)
        self.segments[organ], self.edits[organ] = segment, edited
        self._labels.voxels_kji[mask & planes] = organ.value
        if past.draft.voxels_kji.size:
            # Edits in 3D, such as smoothing, amend the draft. As scribbles they would spread.
            self._draft.voxels_kji[np.where(edited, mask, past.draft.within(whole))] = organ.value
            self._has_draft = True
        self._has_empty_slice |= any(
            not mask.take(index, AXES.index(axis)).any()
            for axis, indices in segment.drawn_slices.items()
            for index in indices
        )

    @property
    def empty_means_absent(self) -> bool:
        """From nothing, people draw one kidney at a time, so a slice with one says nothing of the other."""
        return self._has_draft or self._has_empty_slice

    @property
    def arguments(self) -> dict[str, Any]:
        return {
            "labels": self._labels,
            "drawn": {organ.name: segment.drawn_slices for organ, segment in self.segments.items()},
            "draft": self._draft if self._has_draft else None,
            "empty_means_absent": self.empty_means_absent,
        }


def _planes(slices: Slices, shape_kji: tuple[int, ...]) -> Array:
    planes = np.zeros(shape_kji, bool)
    for axis, indices in slices.items():
        np.moveaxis(planes, AXES.index(axis), 0)[indices] = True
    return planes


def _scheme_of(drawing: Drawing) -> LabelScheme:
    """One organ for each segment, whatever it is called, so that any structure can be completed."""
    known = load_scheme()
    paired = {organ.value for organ in known.organs if organ.paired}
    organs = (
        Organ(value, f"segment {value}", (0, 0, 0), paired=segment.value_in(known) in paired)
        for value, segment in enumerate(drawing.segments, 1)
    )
    return LabelScheme("segments", tuple(organs))
