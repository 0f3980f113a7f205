"""Between a note's place and what the views and the editor show."""

import numpy as np
import slicer

from abdomenct.core.terminology import value_of_segment
from abdomenct.core.volume import Array
from abdomenct.project.team_records import Note
from AbdomenCT1KLib.logic.case_notes import NotePlace
from AbdomenCT1KLib.logic.ring import add_ring
from AbdomenCT1KLib.logic.scene import Node, remove_node
from AbdomenCT1KLib.logic.session import Session
from AbdomenCT1KLib.panels.views import jump_to

_VIEWS = ("Red", "Yellow", "Green")
_RING_RADIUS_MM = 15


def place_in_view(session: Session) -> NotePlace:
    """Under the mouse if it is over a slice, and otherwise where the slices cross."""
    crosshair, mouse_xyz = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLCrosshairNode"), [0.0] * 3
    view = crosshair.GetCursorPositionXYZ(mouse_xyz) if crosshair.GetCursorPositionRAS([0.0] * 3) else None
    # From the pixel, since the crosshair's own place stays behind when a key changes the slice.
    world_ras = view.GetXYToRAS().MultiplyPoint([*mouse_xyz, 1])[:3] if view else _crossing_ras()
    is_pointed_at, point_ras = view is not None, [0.0] * 3
    session.nodes.volume_node.TransformPointFromWorld(world_ras, point_ras)
    right, anterior, superior = point_ras
    point = right, anterior, superior
    organ = session.notes.organ_at(point) if is_pointed_at else ""
    return NotePlace(point, organ or _selected_organ(session), is_pointed_at)


def go_to_note(session: Session, note: Note) -> None:
    if note.place_ras:
        jump_to(_in_world(session, note))
    organ, editor = session.scheme.find(note.organ) if note.organ else None, _editor_node(session)
    if organ and editor and (segment_id := session.nodes.segment_id(organ)):
        editor.SetSelectedSegmentID(segment_id)


class NoteMark:
    """A ring where the shown note's author pointed."""

    def __init__(self) -> None:
        self._node: Node = None
        self._shown: object = None

    def follow(self, session: Session | None) -> None:
        note = session and session.notes.shown and session.notes.shown.note
        if note == self._shown:
            return
        if self._node:
            remove_node(self._node)
        self._node, self._shown = None, note
        if session and note and note.place_ras and note.is_pointed_at:
            self._node = add_ring(slicer.mrmlScene, "Note", _in_world(session, note), _RING_RADIUS_MM)


def _in_world(session: Session, note: Note) -> list[float]:
    world_ras = [0.0] * 3
    session.nodes.volume_node.TransformPointToWorld(note.place_ras, world_ras)
    return world_ras


def _crossing_ras() -> list[float]:
    """Of views that are parallel, the first counts. Along what no view fixes, it is the middle of the first."""
    views = (slicer.mrmlScene.GetNodeByID(f"vtkMRMLSliceNode{name}") for name in _VIEWS)
    planes = [slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3] for view in views if view]
    centre_ras, normals, offsets_mm = planes[0][:, 3], list[Array](), list[float]()
    for plane in planes:
        if np.linalg.matrix_rank([*normals, plane[:, 2]], tol=0.1) > len(normals):
            normals.append(plane[:, 2])
            offsets_mm.append(plane[:, 2] @ (plane[:, 3] - centre_ras))
    return list(centre_ras + np.linalg.lstsq(normals, offsets_mm)[0])


def _editor_node(session: Session) -> Node:
    editor = slicer.mrmlScene.GetSingletonNode("AbdomenCT1K", "vtkMRMLSegmentEditorNode")
    return editor if editor and editor.GetSegmentationNode() is session.nodes.segmentation_node else None


def _selected_organ(session: Session) -> str:
    editor, segmentation = _editor_node(session), session.nodes.segmentation_node.GetSegmentation()
    segment = editor and segmentation.GetSegment(editor.GetSelectedSegmentID() or "")
    value = segment and value_of_segment(segment.GetName(), "", session.scheme)
    return next((organ.name for organ in session.scheme.organs if organ.value == value), "")
