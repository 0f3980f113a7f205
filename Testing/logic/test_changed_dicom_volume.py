"""Volumes from the DICOM module, which keep their list of files whatever is done to them."""

import numpy as np
import pytest
import slicer
import slicer.util
import vtk

from abdomenct import AbdomenCTError, read_scan
from AbdomenCT1KLib.logic.scene import volume_from_node
from AbdomenCT1KSegmentLib.logic import loaded_scan
from AbdomenCT1KSegmentLib.logic.loaded_scan import LoadedScan
from support import dicom
from support.mrml import load_volume


@pytest.fixture
def load(scene, tmp_path, monkeypatch):
    """Leaves a node as the DICOM module does. The wheel has no database; Testing/Slicer tries the real one."""

    def load(images):
        paths = dicom.save(tmp_path, images)
        node = load_volume(scene, paths[0])
        node.SetAndObserveStorageNodeID(None)
        monkeypatch.setattr(loaded_scan, "_files_in_dicom_database", lambda _node: paths)
        return node

    return load


def crop(node):
    slicer.util.updateVolumeFromArray(node, slicer.util.arrayFromVolume(node)[:, 5:-5, 3:].copy())


def shorten(node):
    slicer.util.updateVolumeFromArray(node, slicer.util.arrayFromVolume(node)[2:].copy())


def mask(node):
    slicer.util.arrayFromVolume(node)[4, 20, 18:20] = -1000


def harden_a_turn(node):
    node.ApplyTransformMatrix(slicer.util.vtkMatrixFromArray(np.diag([-1.0, -1.0, 1.0, 1.0])))


def bend(node, name):
    transform = node.GetScene().AddNewNodeByClass("vtkMRMLTransformNode", name)
    transform.SetAndObserveTransformToParent(vtk.vtkThinPlateSplineTransform())
    node.SetAndObserveTransformNodeID(transform.GetID())


@pytest.mark.parametrize("change", [crop, shorten, mask, harden_a_turn])
@pytest.mark.parametrize("kind", [list, dicom.uneven])
def test_a_changed_volume_is_taken_as_it_is_shown(load, data, kind, change):
    change(node := load(kind(dicom.small_series(data))))
    read = LoadedScan(node).read()
    assert read.is_on_node
    assert dicom.same(read.scan, volume_from_node(node))


@pytest.mark.parametrize("kind", [list, dicom.uneven, dicom.tilted, lambda images: [dicom.enhanced(images)]])
def test_an_unchanged_volume_is_read_from_its_files(load, data, tmp_path, kind):
    read, expected = LoadedScan(load(kind(dicom.small_series(data)))).read(), read_scan(tmp_path)
    assert dicom.same(read.scan.aligned_to(expected), expected)


def test_only_slicers_own_bend_of_an_unchanged_volume_is_passed_over(load, data, tmp_path):
    bend(node := load(dicom.uneven(dicom.small_series(data))), "loaded acquisition transform")
    assert dicom.same(LoadedScan(node).read().scan, read_scan(tmp_path))
    bend(node, "registration")
    with pytest.raises(AbdomenCTError, match="harden"):
        LoadedScan(node).read()
    bend(node, "loaded acquisition transform")
    mask(node)
    with pytest.raises(AbdomenCTError, match="harden"):
        LoadedScan(node).read()


def test_an_empty_file_of_another_series_blocks_nothing(load, data, tmp_path):
    node = load(dicom.small_series(data))
    expected = read_scan(tmp_path)
    (tmp_path / "other.dcm").touch()
    assert dicom.same(LoadedScan(node).read().scan.aligned_to(expected), expected)
