"""Scene helpers that work both on the slicer-core wheel and in Slicer."""

import numpy as np
import slicer
import slicer.util
import vtk


def add_volume(scene, volume, name="CT"):
    node = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", name)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(volume.ijk_to_ras))
    slicer.util.updateVolumeFromArray(node, np.ascontiguousarray(volume.voxels_kji))
    return node


def labels_of(segmentation_node, volume_node):
    """Slicer's own export onto the volume's grid, which numbers the segments in order from 1."""
    scene = volume_node.GetScene()
    exported, ids = scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode"), vtk.vtkStringArray()
    segmentation_node.GetSegmentation().GetSegmentIDs(ids)
    assert slicer.vtkSlicerSegmentationsModuleLogic.ExportSegmentsToLabelmapNode(
        segmentation_node, ids, exported, volume_node, slicer.vtkSegmentation.EXTENT_REFERENCE_GEOMETRY
    )
    labels_kji = slicer.util.arrayFromVolume(exported).copy()
    scene.RemoveNode(exported)
    return labels_kji
