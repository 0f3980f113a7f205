"""Between the scene's nodes and the engine's volumes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import slicer
import slicer.util
import vtk
from vtk.util import numpy_support

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.volume import Array, GeometryError, Volume

Node = Any  # MRML's classes carry no type information.
Scene = Any


def matrix_from(getter: Callable[[Any], object]) -> Array:
    """What a VTK method such as ``GetIJKToRASMatrix`` writes into its argument."""
    getter(matrix := vtk.vtkMatrix4x4())
    return np.asarray(slicer.util.arrayFromVTKMatrix(matrix))


def node_to_world(node: Node) -> Array:
    """The matrix of the transforms above a node."""
    transform = node.GetParentTransformNode()
    if transform and not transform.IsTransformToWorldLinear():
        raise AbdomenCTError(
            f"{node.GetName()} is under a non-linear transform, as an irregular DICOM series is; "
            "harden the transform in the Data module first."
        )
    return matrix_from(transform.GetMatrixTransformToWorld) if transform else np.eye(4)


def ijk_to_local(volume_node: Node) -> Array:
    """The volume's own matrix, without the transforms above it."""
    return matrix_from(volume_node.GetIJKToRASMatrix)


def volume_state(volume_node: Node) -> tuple[object, ...]:
    """Differs once the voxels or their grid have changed."""
    image = volume_node.GetImageData()
    return image and image.GetMTime(), ijk_to_local(volume_node).tolist()


def check_same_transform(volume_node: Node, segmentation_node: Node) -> None:
    if not np.allclose(node_to_world(volume_node), node_to_world(segmentation_node)):
        raise AbdomenCTError("The scan and the segments are under different transforms; put both under one, or none.")


def nodes_of_class(scene: Scene, class_name: str) -> list[Node]:
    return [scene.GetNthNodeByClass(index, class_name) for index in range(scene.GetNumberOfNodesByClass(class_name))]


def remove_node(node: Node) -> None:
    """With its display and storage nodes, which a scene alone would leave behind."""
    if scene := node.GetScene():
        helpers = [node.GetNthDisplayNode(index) for index in range(node.GetNumberOfDisplayNodes())]
        for part in (node, *helpers, node.GetStorageNode()):
            if part and scene.IsNodePresent(part):
                scene.RemoveNode(part)


def as_shown(scan: Volume) -> Volume:
    """On a square, right-handed grid. A left-handed one turns surfaces inside out, and Slicer expects no shear."""
    k_step = shown_k_step(scan)
    flip = np.diag([1.0, 1.0, k_step, 1.0])
    flip[2, 3] = len(scan.voxels_kji) - 1 if k_step < 0 else 0
    ijk_to_ras = scan.ijk_to_ras @ flip
    left, _, right = np.linalg.svd(ijk_to_ras[:3, :3] / scan.spacing_ijk_mm)
    ijk_to_ras[:3, :3] = left @ right * scan.spacing_ijk_mm
    return Volume(scan.voxels_kji[::k_step], ijk_to_ras)


def shown_k_step(scan: Volume) -> int:
    """-1 if the scan's slices are shown in reverse order."""
    return 1 if np.linalg.det(scan.directions_ras) > 0 else -1


def add_volume(scene: Scene, volume: Volume, name: str = "CT") -> Node:
    node = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", name)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(volume.ijk_to_ras))
    image = vtk.vtkImageData()
    image.SetDimensions(volume.voxels_kji.shape[::-1])
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(volume.voxels_kji.ravel(), deep=True))
    node.SetAndObserveImageData(image)
    return node


def volume_from_node(node: Node) -> Volume:
    """The volume as the views show it. It shares its voxels with the node."""
    if node is None or node.GetImageData() is None:
        raise AbdomenCTError("No CT is chosen; load one and choose it.")
    try:
        return Volume(slicer.util.arrayFromVolume(node), node_to_world(node) @ ijk_to_local(node))
    except GeometryError as error:
        raise AbdomenCTError(
            f"{node.GetName()} cannot be used: {error}; resample it onto a regular 3D grid."
        ) from error


def volume_of(segmentation_node: Node) -> Node:
    """The volume on whose grid the segmentation was made."""
    return segmentation_node.GetNodeReference(segmentation_node.GetReferenceImageGeometryReferenceRole())


def show_surfaces(segmentation_node: Node) -> None:
    segmentation = segmentation_node.GetSegmentation()
    # Surface nets are several times faster than the default, and the window waits for this.
    segmentation.SetConversionParameter("Conversion method", "1")
    segmentation.SetConversionParameter("SurfaceNets smoothing", "1")
    segmentation_node.CreateClosedSurfaceRepresentation()


def has_surfaces(segmentation_node: Node) -> bool:
    return bool(segmentation_node.GetSegmentation().ContainsRepresentation("Closed surface"))


def hide_surfaces(segmentation_node: Node) -> None:
    """Removes them, since Slicer would rebuild them after every edit. Those that are the segments' source stay."""
    if not segmentation_node.GetSegmentation().IsSourceRepresentationPolyData():
        segmentation_node.RemoveClosedSurfaceRepresentation()


def centre_ras(segmentation_node: Node) -> list[float] | None:
    """The middle of the segments' voxels; None if all are empty."""
    bounds = [0.0] * 6
    segmentation_node.GetRASBounds(bounds)
    return None if bounds[0] > bounds[1] else list(np.reshape(bounds, (3, 2)).mean(axis=1))
