"""Showing a scan and its organs in the slice and 3D views."""

from collections.abc import Sequence

import slicer

from AbdomenCT1KLib.logic.scene import Node, centre_ras
from AbdomenCT1KLib.logic.visibility import show_only

_ABDOMINAL_WINDOW_HU, _ABDOMINAL_LEVEL_HU = 400, 40


def show_organs(volume_node: Node, segmentation_node: Node = None) -> None:
    layout_manager = slicer.app.layoutManager()
    if layout_manager is None:  # Batch mode has no views.
        return
    volume_node.CreateDefaultDisplayNodes()
    display = volume_node.GetDisplayNode()
    if display.GetAutoWindowLevel():  # A window that the user chose stays.
        display.SetAutoWindowLevel(False)
        display.SetWindowLevel(_ABDOMINAL_WINDOW_HU, _ABDOMINAL_LEVEL_HU)
    show_only(volume_node)
    slicer.util.setSliceViewerLayers(background=volume_node, foreground=None, fit=True)
    jump_to(segmentation_node and centre_ras(segmentation_node))
    for index in range(layout_manager.threeDViewCount):
        view = layout_manager.threeDWidget(index).threeDView()
        view.resetFocalPoint()
        view.resetCamera()
        view.cameraNode().GetCamera().Dolly(1.6)  # The reset leaves room for the whole scan.
        view.cameraNode().ResetClippingRange()


def jump_to(place_ras: Sequence[float] | None) -> None:
    for slice_node in slicer.util.getNodesByClass("vtkMRMLSliceNode") if place_ras else ():
        slice_node.JumpSliceByOffsetting(*place_ras or ())
        # A view between two slices would paint on whichever rounding chooses.
        if slice_logic := slicer.app.applicationLogic().GetSliceLogic(slice_node):
            slice_logic.SnapSliceOffsetToIJK()
