"""Drafting on a real MRML scene, with the real engine as a child process."""

import numpy as np
import pydicom
import pytest
import slicer
import slicer.util
import vtk

import abdomenct
from abdomenct.core.files import write_volume
from abdomenct.inference.requests import DraftSettings
from AbdomenCT1KLib.logic.scene import add_volume, centre_ras, has_surfaces, show_surfaces, volume_from_node, volume_of
from AbdomenCT1KSegmentLib.logic.drafting import start_draft
from support.mrml import labels_of, load_volume
from support.noise import grid, noise_labels, noise_scan
from support.phantom import trimmed_phantom
from support.volumes import save_as_dicom

STARTER = DraftSettings(model="starter", device="cpu")


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    """The scan, and the labels that the shell gives it."""
    folder = tmp_path_factory.mktemp("phantom")
    scan = trimmed_phantom()[0].reoriented("LAS")
    write_volume(folder / "scan.nii", scan)
    [result] = abdomenct.segment(folder / "scan.nii", folder / "labels.nii", "starter", device="cpu")
    return scan, abdomenct.read_labels(result.output, abdomenct.load_scheme())


def bending_transform(scene, name="registration"):
    transform = scene.AddNewNodeByClass("vtkMRMLTransformNode", name)
    transform.SetAndObserveTransformToParent(vtk.vtkThinPlateSplineTransform())
    return transform


def test_a_draft_has_named_coloured_coded_segments_with_the_shells_voxels(scene, engine, phantom):
    scan, expected = phantom
    volume_node = add_volume(scene, scan)

    node = start_draft(volume_node, STARTER, engine).result()

    segmentation = node.GetSegmentation()
    segments = [segmentation.GetNthSegment(index) for index in range(segmentation.GetNumberOfSegments())]
    assert [segment.GetName() for segment in segments] == ["liver", "kidney", "spleen", "pancreas"]
    assert np.allclose(np.multiply(segments[2].GetColor(), 255), (125, 70, 210), atol=0.01)
    assert "SCT^15776009^Pancreas" in segments[3].GetTerminology()
    assert not has_surfaces(node)  # They take long, and the panel makes them only while 3D is on.
    show_surfaces(node)
    assert all(segment.GetRepresentation("Closed surface").GetNumberOfPoints() for segment in segments)
    assert np.array_equal(labels_of(node, volume_node), expected.voxels_kji)
    assert node.GetModifiedSinceRead()
    assert np.abs(centre_ras(node)).max() < 40


def test_a_volume_that_a_transform_turns_upright_is_drafted_upright(scene, engine, phantom):
    scan, expected = phantom
    half_turn = np.array([[-1, 0, 0, 30], [0, -1, 0, 10], [0, 0, 1, -50], [0, 0, 0, 1.0]])
    volume_node = add_volume(scene, abdomenct.Volume(scan.voxels_kji, np.linalg.inv(half_turn) @ scan.ijk_to_ras))
    transform = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(half_turn))
    volume_node.SetAndObserveTransformNodeID(transform.GetID())

    node = start_draft(volume_node, STARTER, engine).result()

    assert node.GetParentTransformNode() is transform
    assert np.array_equal(labels_of(node, volume_node), expected.voxels_kji)


def test_a_series_that_slicer_misplaces_is_drafted_on_a_volume_read_from_its_files(scene, engine, phantom, tmp_path):
    scan, expected = phantom
    paths = save_as_dicom(tmp_path, scan)
    middle = pydicom.dcmread(paths[len(paths) // 2])
    middle.SOPInstanceUID = pydicom.uid.generate_uid()
    middle.save_as(tmp_path / "doubled")
    volume_node = load_volume(scene, paths[0])
    volume_node.SetAndObserveTransformNodeID(bending_transform(scene, "loaded acquisition transform").GetID())

    job = start_draft(volume_node, STARTER, engine)
    node = job.result()

    assert volume_of(node) is not volume_node and "differs from its files" in job.warnings[0]
    shown = volume_from_node(volume_of(node))
    assert np.array_equal(shown.aligned_to(scan).voxels_kji, scan.voxels_kji)
    labels = shown.with_voxels(labels_of(node, volume_of(node)))
    assert np.array_equal(labels.aligned_to(scan).voxels_kji, expected.voxels_kji)


def test_a_bent_volume_and_a_label_map_are_refused_by_their_names(scene, engine):
    with pytest.raises(abdomenct.AbdomenCTError, match=r"^CT is (a label map|not in Hounsfield)"):
        start_draft(add_volume(scene, noise_labels(noise_scan())), STARTER, engine).result()
    volume_node = add_volume(scene, noise_scan())
    volume_node.SetAndObserveTransformNodeID(bending_transform(scene).GetID())
    with pytest.raises(abdomenct.AbdomenCTError, match="harden"):
        start_draft(volume_node, STARTER, engine)


@pytest.mark.parametrize(
    "change", [lambda node: node.GetScene().RemoveNode(node), lambda node: node.SetOrigin(9, 9, 9)]
)
def test_a_draft_is_not_laid_on_a_volume_that_changed_meanwhile(scene, engine, change):
    volume_node = add_volume(scene, noise_scan(ijk_to_ras=grid("RAS")))
    job = start_draft(volume_node, STARTER, engine)
    change(volume_node)
    with pytest.raises(abdomenct.AbdomenCTError, match="removed or changed"):
        job.result()
    assert scene.GetNumberOfNodesByClass("vtkMRMLSegmentationNode") == 0


def test_the_engines_error_reaches_the_caller(scene, engine):
    with pytest.raises(abdomenct.AbdomenCTError, match="totalsegmentator could not be downloaded"):
        start_draft(add_volume(scene, noise_scan()), DraftSettings(), engine).result()
