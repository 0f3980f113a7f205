"""What a file of sparse labels says: which of its voxels a person drew."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from abdomenct.core.drawing import Slices
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.scheme import Organ, is_sparse
from abdomenct.core.volume import Array, Volume
from abdomenct.correction.completion.drawn import AXES, Drawn, annotated_slices, painted_slices, planes_mask
from abdomenct.correction.completion.outlines import plane_depth_mm
from abdomenct.correction.completion.strokes import is_loose_slices

_OUTLINE_SHARE = 0.3  # Paint that covers less of the draft on its slice is no outline of the organ.
_LARGE_SHARE = 0.25  # Of the draft on a slice. A smaller component that an outline leaves out is a false positive.
_BRUSH_MM = 6.0  # Paint that is nowhere deeper is a stroke, not a filled area.
_SKIPPED_SHARE = 0.25  # Of an organ's largest section. A draft that is larger on a slice is no mere spill.


@dataclass(frozen=True, eq=False)
class Annotation:
    """The arguments of ``Completer.complete``."""

    labels: Volume
    drawn: Drawn
    scribbles_kji: Array | None = None
    empty_means_absent: bool = True
    stroked: Drawn | None = None


def interpret(
    labels: Volume, organs: Sequence[Organ], draft: Volume | None, progress: Progress = NO_LISTENER
) -> Annotation:
    """``organs`` are those that were annotated. ``draft`` is in the voxel order of ``labels``."""
    if is_sparse(labels.voxels_kji):
        drawn, scribbles_kji = annotated_slices(labels, organs)
        return Annotation(labels, drawn, scribbles_kji)
    if draft is None:
        return Annotation(labels, painted_slices(labels, organs), None, False)
    stroked = dict(_edited_slices(labels, organs, draft))
    painted = dict(painted_slices(labels, [organ for organ in organs if organ.name not in stroked]))
    shape_kji = labels.voxels_kji.shape
    voxels_kji, scribbles_kji = labels.voxels_kji.copy(), np.zeros(shape_kji, bool)
    for organ in (organ for organ in organs if organ.name in painted):
        mask, drafted = labels.voxels_kji == organ.value, draft.voxels_kji == organ.value
        outlines, areas, scribbles = _slices_by_kind(mask, drafted, painted[organ.name], organ, labels.spacing_kji_mm)
        painted[organ.name] = outlines
        if areas:
            progress.warn(f"The {organ.name} covers little of the draft on {_count(areas)}, so it only adds there.")
            stroked[organ.name] = areas
            kept = drafted & planes_mask([areas], shape_kji) & ~planes_mask([outlines], shape_kji)
            voxels_kji[kept & (voxels_kji == 0)] = organ.value
        if scribbles:
            progress.warn(
                f"The {organ.name} covers little of the draft on {_count(scribbles)}, so it is taken as scribbles."
            )
            scribbles_kji |= mask & planes_mask([scribbles], shape_kji)
    return Annotation(
        labels.with_voxels(voxels_kji), painted, scribbles_kji if scribbles_kji.any() else None, False, stroked
    )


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


def _slices_by_kind(
    mask: Array, drafted: Array, painted: Mapping[str, Sequence[int]], organ: Organ, spacing_mm: Array
) -> tuple[Slices, Slices, Slices]:
    """The painted slices that outline the organ, those that add an area to its draft, and those with thin strokes."""
    outlines: Slices = {}
    areas: Slices = {}
    scribbles: Slices = {}
    for axis, indices in painted.items():
        along = AXES.index(axis)
        for index in indices:
            paint = mask.take(index, along)
            if _covers(paint, drafted.take(index, along), organ):
                kind = outlines
            else:
                kind = areas if plane_depth_mm(paint, np.delete(spacing_mm, along)).max() > _BRUSH_MM else scribbles
            kind.setdefault(axis, []).append(index)
    return outlines, areas, scribbles


def _covers(paint: Array, drafted: Array, organ: Organ) -> bool:
    """Whether the paint on a slice covers enough of each large connected component of the draft to replace it."""
    components, count = ndimage.label(drafted)
    sizes, covered, touched = (
        np.bincount(components[pixels], minlength=count + 1)[1:]
        for pixels in (drafted, paint, ndimage.binary_dilation(paint))
    )
    # One of a pair may be drawn without the other.
    counts = (sizes >= _LARGE_SHARE * sizes.sum()) & ((touched > 0) | (not organ.paired))
    return bool((covered >= _OUTLINE_SHARE * sizes)[counts].all())


def _count(slices: Slices) -> str:
    count = sum(len(indices) for indices in slices.values())
    return "one slice" if count == 1 else f"{count} slices"
