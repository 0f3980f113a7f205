"""A place's repair in the embedded Segment Editor."""

from typing import Any

from slicer.i18n import tr as _

from abdomenct.screening.places.place import Place, Repair
from AbdomenCT1KLib.logic.session import Session
from AbdomenCT1KLib.panels.keys import Key
from AbdomenCT1KSegmentLib.logic.place_list import PlaceList
from AbdomenCT1KSegmentLib.logic.place_repair import apply_repair
from AbdomenCT1KSegmentLib.panels.edit_tracker import shared_edit_tracker


def repair_title(place: Place) -> str:
    titles = {
        Repair.FILL: _("Fill"),
        Repair.REMOVE: _("Remove"),
        Repair.GIVE: _("Give to {organ}").format(organ=place.to_organ),
        Repair.ADD: _("Add"),
    }
    return f"{titles[place.repair]} ({Key.REPAIR.text})" if place.repair else ""


def repair(places: PlaceList, place: Place, editor: Any, session: Session | None) -> float | None:
    """The millilitres changed. None for a click, whose tool shows the answer, and stays in hand for further clicks."""
    tool = editor.effectByName("Click").self().made_tool()
    if not place.has_exact_repair:
        editor.setActiveEffectByName("Click")
        tool.add_along([places.world_ras(point_ras) for point_ras in place.stroke_ras])
        return None
    tool.finish()
    tracker = shared_edit_tracker()
    tracker.tick()
    edits = tracker.log_of(places.volume_node, places.segmentation_node)
    return apply_repair(places, place, tool.editor, edits, session.read_draft if session else lambda: None)
