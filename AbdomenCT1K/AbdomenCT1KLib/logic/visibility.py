"""Keeping what belongs to one scan from showing over another. It is only hidden, and returns with its own scan.

What is known of a node is kept in its attributes, so it outlasts the scan's removal and is saved with the scene.
"""

import uuid
from collections.abc import Iterator

from AbdomenCT1KLib.logic.scene import Node, Scene, ijk_to_local, nodes_of_class, volume_of
from AbdomenCT1KLib.logic.segments import lies_on_grid

_SCAN = "AbdomenCT1K.Scan"  # A random key. Slicer copies it to a cropped or masked volume, which is the same patient's.
_FIRST_SEEN_OVER = "AbdomenCT1K.FirstSeenOver"  # The key that stands in where nothing names the node's scan.
_PLACE, _CHANGED = "AbdomenCT1K.Place", "AbdomenCT1K.Changed"
_EVERYWHERE, _NOWHERE = "everywhere", "nowhere"
_DRAWN_CLASSES = ("vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode", "vtkMRMLModelNode", "vtkMRMLMarkupsNode")


class ViewFollower:
    """Follows whatever scans the views are given, by any module. ``poll`` is cheap while nothing changes."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._seen: object = None

    def poll(self) -> None:
        views = nodes_of_class(self._scene, "vtkMRMLSliceCompositeNode")
        seen = self._scene.GetNumberOfNodes(), [view.GetBackgroundVolumeID() for view in views]
        if seen != self._seen and not self._scene.IsBatchProcessing():
            self._seen = seen
            follow_views(self._scene)


def follow_views(scene: Scene) -> None:
    scans = {
        f"vtkMRMLSliceNode{view.GetLayoutName()}": scan
        for view in nodes_of_class(scene, "vtkMRMLSliceCompositeNode")
        if (scan := scene.GetNodeByID(view.GetBackgroundVolumeID() or ""))
    }
    keys = {view: _key(scan) for view, scan in scans.items()}
    if len(set(keys.values())) == 1:  # Among several scans, a new node may be either's.
        _note_owners(scene, next(iter(scans.values())))
    if keys:
        _arrange(scene, keys)


def show_only(volume_node: Node) -> None:
    """For a scan that is about to fill every view."""
    _note_owners(volume_node.GetScene(), volume_node)
    _arrange(volume_node.GetScene(), {"": _key(volume_node)})


def assign_existing_nodes(scene: Scene) -> None:
    """Before a project's case is added: nothing that is there already is that case's, even on the same grid."""
    follow_views(scene)
    for node in _drawn_nodes(scene):
        node.SetAttribute(_SCAN, _owner(node) or uuid.uuid4().hex)


def is_put_away(display: Node) -> bool:
    """Whether the views show only other scans than this node's."""
    return bool(display.GetAttribute(_PLACE) == _NOWHERE)


def _key(volume_node: Node) -> str:
    if not volume_node.GetAttribute(_SCAN):
        volume_node.SetAttribute(_SCAN, uuid.uuid4().hex)
    return str(volume_node.GetAttribute(_SCAN))


def _drawn_nodes(scene: Scene) -> Iterator[Node]:
    """Without Slicer's own, such as the slices' planes."""
    return (node for name in _DRAWN_CLASSES for node in nodes_of_class(scene, name) if not node.GetHideFromEditors())


def _owner(node: Node) -> str:
    if node.IsA("vtkMRMLSegmentationNode") and (scan := volume_of(node)):
        node.SetAttribute(_SCAN, _key(scan))
    return str(node.GetAttribute(_SCAN) or node.GetAttribute(_FIRST_SEEN_OVER) or "")


def _note_owners(scene: Scene, shown: Node) -> None:
    """A segmentation's file may be loaded before its scan's, so it belongs to the first scan whose grid it has."""
    for node in _drawn_nodes(scene):
        if not _owner(node):
            node.SetAttribute(_FIRST_SEEN_OVER, _key(shown))
        if (
            node.IsA("vtkMRMLSegmentationNode")
            and not node.GetAttribute(_SCAN)
            and lies_on_grid(node, ijk_to_local(shown))
        ):
            node.SetAttribute(_SCAN, _key(shown))


def _arrange(scene: Scene, keys: dict[str, str]) -> None:
    """``keys`` gives each slice view's scan. The 3D views go with the first."""
    views_3d = [view.GetID() for view in nodes_of_class(scene, "vtkMRMLViewNode")]
    keys = keys | dict.fromkeys(views_3d, next(iter(keys.values())))
    displays = [
        (node.GetNthDisplayNode(index), _owner(node))
        for node in _drawn_nodes(scene)
        for index in range(node.GetNumberOfDisplayNodes())
    ]
    renderings = nodes_of_class(scene, "vtkMRMLVolumeRenderingDisplayNode")
    displays += [(display, _key(scan)) for display in renderings if (scan := display.GetDisplayableNode())]
    for display, owner in displays:
        if display and owner:
            views = [view for view, key in keys.items() if key == owner]
            _place(display, _EVERYWHERE if len(views) == len(keys) else " ".join(views) or _NOWHERE)
    for view in nodes_of_class(scene, "vtkMRMLSliceCompositeNode"):  # A label map is a layer, which no display hides.
        key = keys.get(f"vtkMRMLSliceNode{view.GetLayoutName()}") or keys.get("")
        label_map = scene.GetNodeByID(view.GetLabelVolumeID() or "")
        if key and view.GetAttribute(_SCAN) != key:
            view.SetAttribute(_SCAN, key)
            if label_map and _owner(label_map) not in ("", key):
                view.SetLabelVolumeID(None)


def _place(display: Node, place: str) -> None:
    """Acts only on a change and undoes only its own, so that the user's clicks on the eye hold."""
    if place == (display.GetAttribute(_PLACE) or _EVERYWHERE):
        return
    changed = display.GetAttribute(_CHANGED)
    if changed == "visibility":
        display.SetVisibility(True)
    elif changed == "views":
        display.RemoveAllViewNodeIDs()
    changed = ""
    if place == _NOWHERE and display.GetVisibility():
        display.SetVisibility(False)
        changed = "visibility"
    elif place not in (_EVERYWHERE, _NOWHERE) and not display.GetNumberOfViewNodeIDs():
        for view in place.split():
            display.AddViewNodeID(view)
        changed = "views"
    display.SetAttribute(_PLACE, place)
    display.SetAttribute(_CHANGED, changed)
