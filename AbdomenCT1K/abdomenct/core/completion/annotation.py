"""What a file of sparse labels says: which of its voxels a person drew."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from abdomenct.core.completion.drawn import AXES, Drawn, annotated_slices, painted_slices
from abdomenct.core.completion.strokes import is_loose_slices
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.scheme import NOT_ANNOTATED, Organ
from abdomenct.core.volume import Array, Volume

_SCRIBBLE_SHARE = 0.3  # Paint that covers less of the draft on its slices is no outline of the organ.
_SKIPPED_SHARE = 0.25  # Of an organ's largest section. A draft that is larger on a slice is no mere spill.


@dataclass(frozen=True, eq=False)
class Annotation:
    """The arguments of ``Completer.complete``."""

    labels: Volume
    drawn: Drawn
    scribbles_kji: Array | None = None
    empty_means_absent: bool = True
    stroked: Drawn | None = None


def interpret(labels: Volume, organs: Sequence[Organ], draft: Volume | None, progress: Progress = SILENT) -> Annotation:
    """``organs`` are those that were annotated. ``draft`` is in the voxel order of ``labels``."""
    if labels.voxels_kji.max() == NOT_ANNOTATED:
        drawn, scribbles_kji = annotated_slices(labels, organs)
        return Annotation(labels, drawn, scribbles_kji)
    stroked = _edited_slices(labels, organs, draft) if draft else {}
    painted, scribbled = dict(painted_slices(labels, [organ for organ in organs if organ.name not in stroked])), []
    for organ in organs:
        if draft and organ.name in painted and _is_scribbled(labels, organ, painted, draft):
            progress.warn(f"The {organ.name} covers little of the draft on its slices, so it is taken as scribbles.")
            del painted[organ.name]
            scribbled.append(organ.value)
    return Annotation(labels, painted, np.isin(labels.voxels_kji, scribbled) if scribbled else None, False, stroked)


def without_skipped_organs(annotation: Annotation, organs: Sequence[Organ], draft: Volume) -> Annotation:
    """For a file with 255 whose organs nobody named: its 0 must not erase an organ that the person never drew.

    An organ keeps only the slices that show it, if the file lacks it altogether or where its draft is large.
    """
    labels, drawn = annotation.labels, dict(annotation.drawn)
    present = [organ for organ in organs if any(count_on_slices(labels, organ, drawn))]
    left_out = draft.with_voxels(draft.voxels_kji * (labels.voxels_kji == 0))
    for organ in organs:
        if present == [organ] or not present:
            continue
        shown: dict[str, list[int]] = {}
        is_skipped = organ not in present
        for axis, indices in drawn[organ.name].items():
            slices = {organ.name: {axis: indices}}
            holds = np.array(count_on_slices(labels, organ, slices)) > 0
            shown[axis] = np.array(indices)[holds].tolist()
            if (lacking := np.array(count_on_slices(left_out, organ, slices))[~holds]).any():
                sections = np.moveaxis(draft.voxels_kji == organ.value, AXES.index(axis), 0).sum(axis=(1, 2))
                is_skipped |= lacking.max() > _SKIPPED_SHARE * sections.max()
        if is_skipped:
            drawn[organ.name] = shown
    return replace(annotation, drawn=drawn)


def count_on_slices(labels: Volume, organ: Organ, drawn: Drawn) -> list[int]:
    """The organ's voxels on each of its drawn slices."""
    return [
        int(np.count_nonzero(np.moveaxis(labels.voxels_kji, AXES.index(axis), 0)[index] == organ.value))
        for axis, indices in drawn.get(organ.name, {}).items()
        for index in indices
    ]


def _edited_slices(labels: Volume, organs: Sequence[Organ], draft: Volume) -> Drawn:
    """For each organ that is a copy of its draft but for a few slices, the slices that differ."""
    edited = {}
    for organ in organs:
        mask = labels.voxels_kji == organ.value
        changed = mask != (draft.voxels_kji == organ.value)
        if mask.any() and not is_loose_slices(mask) and (not changed.any() or is_loose_slices(changed)):
            found = painted_slices(labels.with_voxels(changed * np.uint8(organ.value)), [organ])
            edited[organ.name] = found.get(organ.name, {})
    return edited


def _is_scribbled(labels: Volume, organ: Organ, drawn: Drawn, draft: Volume) -> bool:
    # One of a pair may be drawn without the other.
    drafted = sum(count_on_slices(draft, organ, drawn)) / organ.count
    return sum(count_on_slices(labels, organ, drawn)) < _SCRIBBLE_SHARE * drafted
