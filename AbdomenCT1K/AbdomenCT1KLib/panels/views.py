"""Showing a scan and its organs in the slice and 3D views."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer

from abdomenct.core.volume import Array
from AbdomenCT1KLib.logic.framing import Frame, is_in_sight
from AbdomenCT1KLib.logic.scene import Node, centre_ras, hide_surfaces
from AbdomenCT1KLib.logic.visibility import show_only
from AbdomenCT1KLib.panels.view_memory import shared_view_memory


def show_organs(volume_node: Node, segmentation_node: Node = None) -> None:
    """For labels that are to be corrected: they are drawn as the last ones were."""
    if segmentation_node and slicer.app.layoutManager():
        shared_view_memory().keep_style(segmentation_node)
        if not shared_view_memory().shows_3d:
            hide_surfaces(segmentation_node)
    show_scan(volume_node, segmentation_node and centre_ras(segmentation_node))


def show_scan(volume_node: Node, place_ras: Sequence[float] | None) -> None:
    if slicer.app.layoutManager() is None:  # Batch mode has no views.
        return
    shared_view_memory().keep_window(volume_node)
    show_only(volume_node)
    slicer.util.setSliceViewerLayers(background=volume_node, foreground=None, fit=True)
    jump_to(place_ras)
    aim_cameras()


def aim_cameras() -> None:
    layout_manager = slicer.app.layoutManager()
    for index in range(layout_manager.threeDViewCount):
        view = layout_manager.threeDWidget(index).threeDView()
        view.resetFocalPoint()
        view.resetCamera()
        view.cameraNode().GetCamera().Dolly(1.6)  # The reset leaves room for the whole scan.
        view.cameraNode().ResetClippingRange()


def slice_widgets() -> list[Any]:
    """Those that the layout shows."""
    manager = slicer.app.layoutManager()
    widgets = map(manager.sliceWidget, manager.sliceViewNames()) if manager else ()
    return [widget for widget in widgets if widget.mrmlSliceNode().IsMappedInLayout()]


def largest_slice_widget() -> Any:
    """None if the layout has no slice view."""
    return max(slice_widgets(), key=lambda widget: widget.width * widget.height, default=None)


def jump_to(place_ras: Sequence[float] | None) -> None:
    """A view pans only if it is zoomed in elsewhere."""
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode") if place_ras else ():
        jump = view.JumpSliceByOffsetting if is_in_sight(np.array(place_ras), view) else view.JumpSliceByCentering
        jump(*place_ras or ())
        # A view between two slices would paint on whichever rounding chooses.
        if slice_logic := slicer.app.applicationLogic().GetSliceLogic(view):
            slice_logic.SnapSliceOffsetToIJK()


def zoom_in_or_out(points_ras: Array) -> None:
    """Fills the views with the points. If they are filled already, they show the whole scan again, on their slices."""
    logics = [widget.sliceLogic() for widget in slice_widgets()]
    frames = [
        Frame.around(points_ras, logic.GetSliceNode(), logic.GetLowestVolumeSliceSpacing()[2]) for logic in logics
    ]
    is_zoomed = all(frame.is_like(Frame.of(logic.GetSliceNode())) for logic, frame in zip(logics, frames, strict=True))
    for logic, frame in zip(logics, frames, strict=True):
        if is_zoomed:
            offset_mm = logic.GetSliceOffset()
            logic.FitSliceToBackground()
            logic.SetSliceOffset(offset_mm)
        else:
            frame.apply(logic.GetSliceNode())
        logic.SnapSliceOffsetToIJK()
