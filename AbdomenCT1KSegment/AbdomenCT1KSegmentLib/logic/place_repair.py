"""Filling a place's hole, or removing its component or giving it to another organ."""

from collections.abc import Callable

import numpy as np

from abdomenct.core.drawing import Layer
from abdomenct.core.errors import AbdomenCTError
from abdomenct.screening.places.place import Place, Repair
from abdomenct.screening.places.repairs import repair_box, repair_region
from AbdomenCT1KLib.logic.segments import modifier_image, record_repair
from AbdomenCT1KSegmentLib.logic.click_session import Draft, Editor
from AbdomenCT1KSegmentLib.logic.edit_log import EditLog
from AbdomenCT1KSegmentLib.logic.place_list import PlaceList


def apply_repair(
    places: PlaceList, place: Place, editor: Editor, edits: EditLog, read_draft: Callable[[], Draft] = lambda: None
) -> float:
    """As one step of the editor's undo. What a person painted or erased stays. Returns the millilitres changed."""
    edits.follow()
    if edits.has_earlier_drawing:
        edits.protect_earlier_drawing(read_draft())
    drawing, box, organ = edits.drawing, repair_box(place, places.scan), places.scheme.find(place.organ)
    before_kji = places.labels_in(drawing, box)
    region = repair_region(place, organ, places.scan, before_kji) if organ else None
    if region is None:
        raise AbdomenCTError(f"The {place.organ} has changed here since it was checked; correct it by hand.")
    own = places.segments_of(place.organ, drawing)
    changes = [(own[0], True)] if place.repair == Repair.FILL else [(segment, False) for segment in own]
    if place.repair == Repair.GIVE:
        changes.append((places.segments_of(place.to_organ, drawing)[0], True))
    for segment, _is_added in changes:
        region &= ~edits.painted(box, segment.identifier)
    if not region.any():
        raise AbdomenCTError("A repair does not change what was painted by hand; paint or erase there instead.")
    layer = Layer(tuple(part.start for part in box), region.view(np.uint8))
    editor.save_undo()
    for segment, is_added in changes:
        image = modifier_image(places.segmentation_node, segment.identifier, layer, edits.ijk_to_local)
        editor.modify(segment.identifier, image, is_added)
    edits.follow(box)  # Even with a brush in hand, this was not painted.
    changed = np.count_nonzero(places.labels_in(edits.drawing, box) != before_kji)
    if not changed:
        raise AbdomenCTError("The editor's masking settings keep this place from being changed; look at them.")
    record_repair(places.segmentation_node, own[0].identifier)
    return int(changed) * places.scan.voxel_ml
