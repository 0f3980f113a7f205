"""Which slice an edit was on, and whether a mask is only such slices."""

from collections.abc import Sequence

from scipy import ndimage

from abdomenct.core.drawing import Drawing, Layer
from abdomenct.core.patches import Patch, union
from abdomenct.core.resampling import Box, bounding_box
from abdomenct.core.volume import Array

_SOLID_SHARE = 0.05


def stroked_slices(
    before: Drawing, after: Drawing, axis_order: Sequence[int], is_in_place: bool = True
) -> dict[str, tuple[int, int]]:
    """The axis and index of the one slice that an edit touched, for each segment that it was meant for.

    A dot or a line lies in several slices; ``axis_order`` says which to take. An effect edits a layer in place,
    while undo and redo replace every one.
    """
    if before.clicks != after.clicks:  # A click or a repair vouches for no slice, even if it changes only one.
        return {}
    earlier = {segment.identifier: segment for segment in before.segments}
    gained: dict[str, tuple[int, int]] = {}
    lost: dict[str, tuple[int, int]] = {}
    boxes: dict[object, Box | None] = {}
    for segment in after.segments:
        old = earlier.get(segment.identifier)
        if old is None:
            continue
        if old.drawn_slices != segment.drawn_slices:  # Undo and redo bring their own slices, for every segment.
            return {}
        was, now = before.layers[old.layer], after.layers[segment.layer]
        key = (old.layer, segment.layer, old.style.value == segment.style.value)
        if key not in boxes:  # Segments mostly share a layer, which is then searched once.
            boxes[key] = changed_box(was, now) if key[2] else union([was.box, now.box])
        if (box := boxes[key]) is None:
            continue
        had, has = was.within(box) == old.style.value, now.within(box) == segment.style.value
        changed = bounding_box(had != has)
        axis = next((axis for axis in axis_order if changed and changed[axis].stop - changed[axis].start == 1), None)
        if changed and axis is not None:
            (gained if (has & ~had).any() else lost)[segment.identifier] = axis, box[axis].start + changed[axis].start
    if gained and lost and not is_in_place:  # An undo gave back what a stroke had taken from a neighbour.
        return {}
    return gained or lost  # Painting over a neighbour does not vouch for the neighbour's outline.


def is_loose_slices(mask: Array) -> bool:
    """Drawn slices are thin, so unlike in a whole organ, hardly a voxel has the mask on all sides."""
    box = bounding_box(mask)
    return bool(box and ndimage.minimum_filter(mask[box], 3, mode="constant").sum() <= _SOLID_SHARE * mask[box].sum())


def changed_box(was: Layer, now: Layer) -> Box | None:
    both = union([was.box, now.box])
    changed = Patch(both, was.within(both) != now.within(both)).trimmed() if both else None
    return changed.box if changed else None
