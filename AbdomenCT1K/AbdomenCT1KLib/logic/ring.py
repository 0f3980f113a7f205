"""A ring that marks a point in the slice views."""

from collections.abc import Sequence

import slicer
import vtk

from AbdomenCT1KLib.logic.scene import Node, Scene

_COLOUR = (1.0, 1.0, 1.0)  # No organ is white.


def add_ring(scene: Scene, name: str, centre_ras: Sequence[float], radius_mm: float) -> Node:
    """A ball's outline in the slices. A markup would hide what it marks, and take the next point that is placed."""
    ball = vtk.vtkSphereSource(center=centre_ras, radius=radius_mm, theta_resolution=32, phi_resolution=33)
    ball.Update()
    node = slicer.vtkMRMLModelNode()
    node.SetName(name)
    node.SetHideFromEditors(True)
    node.SetSaveWithScene(False)
    node.SetAndObservePolyData(ball.GetOutput())
    scene.AddNode(node).CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    display.SetSaveWithScene(False)
    display.SetColor(_COLOUR)
    display.SetVisibility3D(False)
    display.SetVisibility2D(True)
    display.SetSliceIntersectionThickness(2)
    return node
