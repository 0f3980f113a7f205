"""Between the scene's nodes and the engine's volumes and files."""

from pathlib import Path
from typing import Any

import numpy as np
import slicer
import slicer.util
import vtk

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.volume import Array, GeometryError, Volume

Node = Any  # MRML's classes carry no type information.
Scene = Any


def node_to_world(node: Node) -> Array:
    """The matrix of the transforms above a node."""
    matrix = vtk.vtkMatrix4x4()
    if transform := node.GetParentTransformNode():
        if not transform.IsTransformToWorldLinear():
            raise AbdomenCTError(
                f"{node.GetName()} is under a transform that bends it, as an irregular DICOM series is; "
                "harden the transform in the Data module first."
            )
        transform.GetMatrixTransformToWorld(matrix)
    return np.asarray(slicer.util.arrayFromVTKMatrix(matrix))


def volume_from_node(node: Node) -> Volume:
    """The volume as the views show it. It shares its voxels with the node."""
    if node is None or node.GetImageData() is None:
        raise AbdomenCTError("No CT is chosen; load one and choose it.")
    ijk_to_ras = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(ijk_to_ras)
    try:
        return Volume(
            slicer.util.arrayFromVolume(node), node_to_world(node) @ slicer.util.arrayFromVTKMatrix(ijk_to_ras)
        )
    except GeometryError as error:
        raise AbdomenCTError(
            f"{node.GetName()} cannot be used: {error}; resample it onto a regular 3D grid."
        ) from error


def load_segmentation(scene: Scene, path: Path, name: str, volume_node: Node, volume_to_world: Array) -> Node:
    """A new node from a .seg.nrrd in world coordinates, tied to its volume so that the two move together."""
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", scene.GenerateUniqueName(name))
    storage = slicer.vtkMRMLSegmentationStorageNode()
    storage.SetScene(scene)
    storage.SetFileName(str(path))
    node.CreateDefaultDisplayNodes()
    if not storage.ReadData(node):
        scene.RemoveNode(node)
        raise AbdomenCTError(f"Slicer could not read the labels in {path}; check the free disk space.")
    if not np.array_equal(volume_to_world, np.eye(4)):
        node.ApplyTransformMatrix(slicer.util.vtkMatrixFromArray(np.linalg.inv(volume_to_world)))
    node.SetAndObserveTransformNodeID(volume_node.GetTransformNodeID())
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume_node)
    node.StorableModified()  # Its file is about to go, so Slicer must count it as unsaved.
    return node


def show_surfaces(segmentation_node: Node) -> None:
    segmentation = segmentation_node.GetSegmentation()
    # Surface nets are several times faster than the default, and the window waits for this.
    segmentation.SetConversionParameter("Conversion method", "1")
    segmentation.SetConversionParameter("SurfaceNets smoothing", "1")
    segmentation_node.CreateClosedSurfaceRepresentation()


def centre_ras(segmentation_node: Node) -> list[float] | None:
    """The middle of the segments' surfaces; None if all are empty."""
    bounds = vtk.vtkBoundingBox()
    for segment_id in segmentation_node.GetSegmentation().GetSegmentIDs():
        surface = segmentation_node.GetClosedSurfaceInternalRepresentation(segment_id)
        if surface and surface.GetNumberOfPoints():
            bounds.AddBounds(surface.GetBounds())
    if not bounds.IsValid():
        return None
    centre = [0.0] * 3
    bounds.GetCenter(centre)
    return list((node_to_world(segmentation_node) @ [*centre, 1])[:3])
