"""What a file of sparse labels says: which of its voxels a person drew."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from abdomenct.core.drawing import Slices
from abdomenct.core.patches import Patch, patch_of_value, union
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.resampling import Box, bounding_box, grown_box, whole_box
from abdomenct.core.scheme import NOT_ANNOTATED, Organ, is_sparse
from abdomenct.core.slicewise import by_slice, copy_of_labels, in_zeros
from abdomenct.core.volume import Array, Volume
from abdomenct.correction.completion.drawn import (
    AXES,
    Drawn,
    annotated_slices,
    painted_slices,
    planes_mask,
    sections,
    slice_of,
    slices_in_scan,
)
from abdomenct.correction.completion.outlines import plane_depth_mm
from abdomenct.correction.completion.sides import sides
from abdomenct.correction.completion.sparse import plane_axis
from abdomenct.correction.completion.strokes import is_loose_slices

_OUTLINE_SHARE = 0.3  # Paint that covers less of the draft on its slice is no outline of the organ.
_LARGE_SHARE = 0.25  # Of the draft on a slice. A smaller component that an outline leaves out is a false positive.
_BRUSH_MM = 6.0  # Paint that is nowhere deeper is a stroke, not a filled area.
_SKIPPED_SHARE = 0.25  # Of an organ's largest section. A draft that is larger on a slice is no mere spill.
_COPIED_SHARE, _UNTOUCHED_SHARE = 2 / 3, 0.1  # A copy keeps this much of the draft, and this much on unchanged slices.
_CUT_SHARE = 0.7  # Of a change's largest section. An edit of slices ends this abruptly, and one in 3D tapers.
_Place = tuple[int, int]  # An axis, and a slice along it.


@dataclass(frozen=True, eq=False)
class Annotation:
    """The arguments of ``Completer.complete``, and a mask of the edits in 3D, which ``labels`` leaves out."""

    labels: Volume
    drawn: Drawn
    scribbles_kji: Array | None = None
    empty_means_absent: bool = True
    stroked: Drawn | None = None
    fixed_kji: Array | None = None

    @property
    def slices(self) -> list[Mapping[str, Sequence[int]]]:
        """Those of each organ, finished or not."""
        return [*self.drawn.values(), *(self.stroked or {}).values()]


def interpret(
    labels: Volume, organs: Sequence[Organ], draft: Volume | None, progress: Progress = NO_LISTENER
) -> Annotation:
    """``organs`` are those that were annotated. ``draft`` is in the voxel order of ``labels``."""
    if is_sparse(labels.voxels_kji):
        drawn, scribbles_kji = annotated_slices(labels, organs)
        # Only drawn voxels are read from here on, and zeros take no memory.
        drawn_kji = by_slice(lambda plane: plane * (plane != NOT_ANNOTATED), labels.voxels_kji)
        return Annotation(labels.with_voxels(drawn_kji), drawn, scribbles_kji)
    if draft is None:
        return Annotation(labels, painted_slices(labels, organs), None, False)
    shape_kji = labels.voxels_kji.shape
    box = union(bounding_box(volume.voxels_kji) for volume in (labels, draft)) or whole_box(shape_kji)
    box = grown_box(box, np.ones(3), shape_kji)  # An outline's depth is measured from the pixels beside it.
    found = _against_draft(Volume(labels.voxels_kji[box], labels.ijk_to_ras), organs, draft.voxels_kji[box], progress)

    def whole(part: Array) -> Array:
        return in_zeros(Patch(box, part), shape_kji)

    drawn, stroked = (
        {name: slices_in_scan(slices, box) for name, slices in by_organ.items()}
        for by_organ in (found.drawn, found.stroked or {})
    )
    scribbled, fixed = (None if mask is None else whole(mask) for mask in (found.scribbles_kji, found.fixed_kji))
    return Annotation(labels.with_voxels(whole(found.labels.voxels_kji)), drawn, scribbled, False, stroked, fixed)


def _against_draft(labels: Volume, organs: Sequence[Organ], draft_kji: Array, progress: Progress) -> Annotation:
    """For a file without 255, which may hold outlines, scribbles or an edited copy of the draft."""
    shape_kji = labels.voxels_kji.shape
    voxels_kji, (scribbles_kji, fixed_kji) = labels.voxels_kji.copy(), np.zeros((2, *shape_kji), bool)
    stroked: dict[str, Mapping[str, Sequence[int]]] = {}
    for organ in organs:
        mask, drafted = labels.voxels_kji == organ.value, draft_kji == organ.value
        if _is_copy(mask, drafted):
            stroked[organ.name], in_3d = _edits(labels.with_voxels(mask != drafted), organ)
            if in_3d.any():
                progress.warn(f"Edits in 3D to the {organ.name} stay as they are; only edited slices are completed.")
                fixed_kji |= in_3d
    voxels_kji[fixed_kji] = draft_kji[fixed_kji]
    painted = dict(painted_slices(labels, [organ for organ in organs if organ.name not in stroked]))
    for organ in (organ for organ in organs if organ.name in painted):
        mask, drafted = labels.voxels_kji == organ.value, draft_kji == organ.value
        outlines, areas, scribbles = _slices_by_kind(mask, drafted, painted[organ.name], organ, labels.spacing_kji_mm)
        painted[organ.name] = outlines
        if areas:
            progress.warn(f"The {organ.name} covers little of the draft on {_count(areas)}, so it only adds there.")
            stroked[organ.name] = areas
            voxels_kji[drafted & _only_on(areas, outlines, shape_kji) & (voxels_kji == 0)] = organ.value
        if scribbles:
            progress.warn(
                f"The {organ.name} covers little of the draft on {_count(scribbles)}, so it is taken as scribbles."
            )
            scribbles_kji |= mask & planes_mask([scribbles], shape_kji)
    scribbled, fixed = (mask if mask.any() else None for mask in (scribbles_kji, fixed_kji))
    return Annotation(labels.with_voxels(voxels_kji), painted, scribbled, False, stroked, fixed)


def keeping_undrawn(annotation: Annotation, organs: Sequence[Organ], draft: Volume) -> tuple[Annotation, list[Organ]]:
    """For a file with 255 whose organs nobody named: its 0 must not erase what the person never drew.

    Each organ, and each one of a pair, is judged by itself. Also returns the organs whose draft is kept under a 0.
    """
    labels, drawn, stroked = annotation.labels, dict(annotation.drawn), {}
    present = [organ for organ in organs if any(count_on_slices(labels, organ, drawn))]
    if not present:
        return annotation, []
    kept = [organ for organ in organs if organ not in present and any(count_on_slices(draft, organ, drawn))]
    voxels_kji, shape_kji = labels.voxels_kji, labels.voxels_kji.shape
    for organ in present:
        slices, partial = drawn[organ.name], set()
        empty = {place for place in _places(slices) if not slice_of(labels.voxels_kji, *place).any()}
        paint, whole_draft = (patch_of_value(volume.voxels_kji, organ.value) for volume in (labels, draft))
        sides_of_draft = _sides(draft, whole_draft if organ.paired else None)
        if whole_draft:  # Paint of another organ does speak of the draft under it.
            over = labels.voxels_kji[whole_draft.box]
            whole_draft.values[(over != 0) & (over != organ.value) & (over != NOT_ANNOTATED)] = False
        for side in sides_of_draft:
            mask, drafted = (in_zeros(patch and patch.cut(side), shape_kji) for patch in (paint, whole_draft))
            if unfinished := _unfinished(mask, drafted, _places(slices), empty if present == [organ] else set()):
                planes = _only_on(_named(unfinished), _named(_places(slices) - unfinished), shape_kji)
                voxels_kji = copy_of_labels(voxels_kji) if voxels_kji is labels.voxels_kji else voxels_kji
                box = bounding_box(drafted) or slice(0)
                voxels_kji[box][drafted[box] & planes[box] & (voxels_kji[box] == 0)] = organ.value
                partial |= unfinished - empty if mask.any() else set()  # An empty slice still ends what was added.
                kept.append(organ)
        drawn[organ.name], stroked[organ.name] = _named(_places(slices) - partial), _named(partial)
    drawn = {organ.name: drawn[organ.name] for organ in present}
    spared = replace(annotation, labels=labels.with_voxels(voxels_kji), drawn=drawn, stroked=stroked)
    return spared, [organ for organ in organs if organ in kept]


def count_on_slices(labels: Volume, organ: Organ, drawn: Drawn) -> list[int]:
    """The organ's voxels on each of its drawn slices."""
    return [
        int(np.count_nonzero(slice_of(labels.voxels_kji, AXES.index(axis), index) == organ.value))
        for axis, indices in drawn.get(organ.name, {}).items()
        for index in indices
    ]


def _is_copy(mask: Array, drafted: Array) -> bool:
    """Whether the organ is its draft with some edits, and was not drawn anew on many slices."""
    if np.count_nonzero(mask & drafted) <= _COPIED_SHARE * np.count_nonzero(drafted) or is_loose_slices(mask):
        return False
    untouched = max(sections(mask, axis)[sections(mask != drafted, axis) == 0].sum() for axis in range(3))
    return bool(untouched >= _UNTOUCHED_SHARE * np.count_nonzero(mask))


def _edits(changed: Volume, organ: Organ) -> tuple[Slices, Array]:
    """The slices on which a copy of the draft was edited, and a mask of the connected changes that were made in 3D."""
    if not changed.voxels_kji.any():
        return {}, changed.voxels_kji
    components, _ = ndimage.label(changed.voxels_kji)
    in_3d, thin, places = np.zeros_like(changed.voxels_kji), changed.voxels_kji.copy(), set[_Place]()

    def slices_of(mask: Array) -> set[_Place]:
        return _places(painted_slices(changed.with_voxels(mask * np.uint8(organ.value)), [organ]).get(organ.name, {}))

    for number, box in enumerate(ndimage.find_objects(components), 1):
        if not is_loose_slices(change := components[box] == number):
            thin[box] &= ~change
            profiles = (np.pad(sections(change, axis), 1) for axis in range(3))
            if any(np.abs(np.diff(areas)).max() >= _CUT_SHARE * areas.max() for areas in profiles):
                places |= slices_of(components == number)
            else:
                in_3d[box] |= change
    return _named(places | slices_of(thin)), in_3d


def _sides(draft: Volume, pair: Patch | None) -> list[Box]:
    """A half of the scan for each one of a pair, or else the whole."""
    if not pair:
        return [whole_box(draft.voxels_kji.shape)]
    across = plane_axis(draft, "sagittal")
    occupied = np.zeros(draft.voxels_kji.shape[across], bool)
    occupied[pair.box[across]] = sections(pair.values, across) > 0
    return sides(draft, np.flatnonzero(occupied)[[0, -1]].mean(), occupied)


def _unfinished(mask: Array, drafted: Array, places: set[_Place], ends: set[_Place]) -> set[_Place]:
    """The slices whose paint leaves out the draft, unless the organ is outlined and all of that may be a spill.

    On ``ends``, a spill may have any size.
    """
    planes = {place: (slice_of(mask, *place), slice_of(drafted, *place)) for place in places}
    lacking = {place for place in places if not _covers(*planes[place])}
    around = drafted[bounding_box(drafted) or slice(1)]
    largest = {axis: sections(around, axis).max() for axis in {axis for axis, _ in lacking}}
    is_skipped = any(planes[place][1].sum() > _SKIPPED_SHARE * largest[place[0]] for place in lacking - ends)
    under_paint = [plane[draft] for plane, draft in planes.values() if plane.any()]
    is_outlined = bool(under_paint) and sum(map(np.sum, under_paint)) >= _OUTLINE_SHARE * sum(map(len, under_paint))
    return set() if is_outlined and not is_skipped else lacking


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
            paint = slice_of(mask, along, index)
            if _covers(paint, slice_of(drafted, along, index), organ.paired):
                kind = outlines
            else:
                kind = areas if plane_depth_mm(paint, np.delete(spacing_mm, along)).max() > _BRUSH_MM else scribbles
            kind.setdefault(axis, []).append(index)
    return outlines, areas, scribbles


def _covers(paint: Array, drafted: Array, is_pair: bool = False) -> bool:
    """Whether the paint on a slice covers enough of each large connected component of the draft to replace it."""
    components, count = ndimage.label(drafted)
    sizes, covered, touched = (
        np.bincount(components[pixels], minlength=count + 1)[1:]
        for pixels in (drafted, paint, ndimage.binary_dilation(paint))
    )
    # One of a pair may be drawn without the other.
    counts = (sizes >= _LARGE_SHARE * sizes.sum()) & ((touched > 0) | (not is_pair))
    return bool((covered >= _OUTLINE_SHARE * sizes)[counts].all())


def _only_on(slices: Slices, others: Slices, shape_kji: tuple[int, ...]) -> Array:
    return by_slice(np.greater, planes_mask([slices], shape_kji), planes_mask([others], shape_kji))


def _places(slices: Mapping[str, Sequence[int]]) -> set[_Place]:
    return {(AXES.index(axis), index) for axis, indices in slices.items() for index in indices}


def _named(places: set[_Place]) -> Slices:
    slices: Slices = {}
    for axis, index in sorted(places):
        slices.setdefault(AXES[axis], []).append(index)
    return slices


def _count(slices: Slices) -> str:
    count = sum(len(indices) for indices in slices.values())
    return "one slice" if count == 1 else f"{count} slices"
