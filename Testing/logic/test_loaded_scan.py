"""Awkward files through Slicer's own readers: the shell's scan, or the shell's message."""

import nibabel
import numpy as np
import pytest
import slicer
import slicer.util

from abdomenct import AbdomenCTError, Source, init_project, read_scan
from abdomenct.core.files import write_volume
from abdomenct.inference.requests import DraftSettings
from AbdomenCT1KLib.logic.scene import volume_from_node
from AbdomenCT1KLib.logic.segments import add_segmentation
from AbdomenCT1KLib.logic.workspace import Workspace
from AbdomenCT1KSegmentLib.logic import loaded_scan
from AbdomenCT1KSegmentLib.logic.completion_session import CompletionSession
from AbdomenCT1KSegmentLib.logic.drafting import shell_arguments, start_case_draft, start_draft, start_reading
from AbdomenCT1KSegmentLib.logic.loaded_scan import LoadedScan
from support import dicom
from support.mrml import load_volume
from support.noise import grid, noise_labels, noise_scan

SCAN = noise_scan((20, 30, 32), grid("LAS"))
HU_IJK = SCAN.voxels_kji.T
CORNER = np.indices(HU_IJK.shape)[:2].sum(axis=0) < 8


def nifti(path, voxels_ijk=HU_IJK, sform=SCAN.ijk_to_ras, qform=SCAN.ijk_to_ras, scale=None, keep=1.0):
    image = nibabel.Nifti1Image(voxels_ijk, None)
    image.set_sform(sform, 1)
    image.set_qform(qform, 1)
    if scale:
        image.header.set_slope_inter(*scale)
    nibabel.save(image, path)
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    return path


def sheared(cosine):
    return SCAN.ijk_to_ras + np.outer([1, 0, 0, 0], [0, 0, cosine * 2.5, 0])


USABLE_NIFTI = {
    "Müller 1.2 肝.NII.GZ": {},
    "nearly orthonormal.nii": {"sform": sheared(0.001)},
    "another origin in the qform.nii": {"qform": SCAN.ijk_to_ras + np.outer([9, 9, 9, 0], [0, 0, 0, 1])},
    "scaled.nii": {"voxels_ijk": (HU_IJK + 1024) * 2, "scale": (0.5, -1024)},
    "NaN padding.nii": {"voxels_ijk": np.where(CORNER, np.nan, HU_IJK).astype(np.float32)},
    "-3024 padding.nii": {"voxels_ijk": np.where(CORNER, -3024, HU_IJK)},
    "fourth axis.nii": {"voxels_ijk": HU_IJK[..., None]},
}
WRONG_NIFTI = {
    "cut short": {"keep": 0.7},
    "sform and qform disagree": {"qform": grid("RAS")},
    "sheared": {"sform": sheared(0.2)},
    "windowed to 0-255": {"voxels_ijk": HU_IJK.clip(0, 255)},
    "offset by about 1024": {"voxels_ijk": HU_IJK // 8 + 1124},
}
# How each folder is made from a series. Slicer is given the first slice.
USABLE_DICOM = {
    "shuffled, with no endings": lambda images: images,
    "beside another series": lambda images: [*images, *dicom.another_series(images, 7)],
    "beside another phase": lambda images: [*images, *dicom.changed(images, 40, AcquisitionNumber=9)],
    "with a scout": lambda images: [*images, *dicom.changed(images[:1], ImageOrientationPatient=[1, 0, 0, 0, 0, -1])],
    "with a doubled slice": lambda images: [*images, *dicom.changed(images[4:5])],
    "uneven": dicom.uneven,
    "tilted": dicom.tilted,
    "enhanced": lambda images: [dicom.enhanced(images)],
}


def test_a_file_is_read_again_only_once_it_or_the_node_has_changed(scene, tmp_path, monkeypatch):
    node = load_volume(scene, path := nifti(tmp_path / "ct.nii.gz"))
    first = LoadedScan(node).read().scan
    with monkeypatch.context() as patch:
        patch.delattr(loaded_scan, "read_placed_volume")
        again = LoadedScan(node).read().scan
    assert np.array_equal(again.voxels_kji, first.voxels_kji) and np.array_equal(again.ijk_to_ras, first.ijk_to_ras)
    slicer.util.arrayFromVolume(node)[3] += 50  # Slicer is not told.
    assert not LoadedScan(node).read().is_on_node
    slicer.util.arrayFromVolume(node)[3] -= 50
    nifti(path, keep=0.7)
    with pytest.raises(AbdomenCTError):
        LoadedScan(node).read()


@pytest.mark.parametrize("name", USABLE_NIFTI)
def test_a_nifti_gives_the_shells_voxels_in_the_nodes_order(scene, tmp_path, name):
    path = nifti(tmp_path / name, **USABLE_NIFTI[name])
    node = load_volume(scene, path)
    read, shown_kji = LoadedScan(node).read(), slicer.util.arrayFromVolume(node)
    assert read.is_on_node
    assert np.array_equal(read.scan.aligned_to(read_scan(path)).voxels_kji, read_scan(path).voxels_kji)
    assert np.array_equal(read.scan.voxels_kji[:, 10:], shown_kji[:, 10:])


def test_a_slightly_sheared_scan_that_slicer_cannot_load_is_opened_on_a_grid_that_fits_its_file(scene, tmp_path):
    image = nibabel.Nifti1Image(HU_IJK, sheared(0.003))  # With no qform to fall back on.
    nibabel.save(image, path := tmp_path / "Case_00001_0000.nii.gz")
    with pytest.raises(AssertionError, match="Slicer cannot read"):
        load_volume(scene, path)
    node = start_reading(scene, path).result()
    shown = volume_from_node(node)
    assert (node.GetName(), np.linalg.det(shown.directions_ras)) == ("Case_00001", pytest.approx(1))
    assert np.array_equal(shown.aligned_to(read_scan(path)).voxels_kji, SCAN.voxels_kji)


@pytest.mark.parametrize("cause", WRONG_NIFTI)
def test_a_wrong_nifti_is_neither_drafted_nor_completed(scene, engine, tmp_path, cause):
    path = nifti(tmp_path / "scan.nii.gz", **WRONG_NIFTI[cause])
    node = load_volume(scene, path)
    with pytest.raises(AbdomenCTError, match=cause) as in_shell:
        read_scan(path)
    completing = CompletionSession(node, add_segmentation(node, "drawn"))
    for work in (start_draft(node, DraftSettings(model="starter"), engine), completing.start()):
        assert (work.wait(), work.errors) == ("failed", [str(in_shell.value)])


def test_a_labelled_case_opens_but_is_not_drafted_if_the_shell_refuses_its_scan(scene, engine, tmp_path):
    path, workspace = nifti(tmp_path / "a.nii", qform=SCAN.ijk_to_ras @ np.diag([2, 2, 2, 1])), Workspace(scene)
    write_volume(tmp_path / "labels/a.nii", noise_labels(SCAN))
    workspace.open_project(init_project(tmp_path / "project", Source(path, tmp_path / "labels")).project.folder)
    with pytest.raises(AbdomenCTError, match="pixdim") as in_shell:
        read_scan(path)
    job = start_case_draft(workspace.open_case("a"), DraftSettings(model="starter"), engine)
    assert (job.wait(), job.errors) == ("failed", [str(in_shell.value)])
    workspace.close()


@pytest.mark.parametrize("kind", USABLE_DICOM)
def test_a_series_gives_the_shells_scan_and_a_command_that_reads_it(scene, data, tmp_path, kind):
    first = dicom.save(tmp_path / "series", USABLE_DICOM[kind](dicom.small_series(data)))[0]
    node = load_volume(scene, first)
    read, expected = LoadedScan(node).read(), read_scan(first)
    assert dicom.same(read.scan.aligned_to(expected), expected)
    assert not read.is_on_node or np.array_equal(read.scan.voxels_kji, volume_from_node(node).voxels_kji)
    assert not (read.is_on_node and kind in ("uneven", "tilted"))
    assert dicom.same(read_scan(shell_arguments(node, DraftSettings())[1]), expected)


def test_compressed_slices_are_read_and_missing_ones_are_named(scene, data, tmp_path):
    read = LoadedScan(load_volume(scene, next((data / "dicom/jpeg2000").iterdir()))).read()
    assert read.scan.fingerprint() == read_scan(data / "dicom/jpeg2000").fingerprint()
    paths = dicom.save(tmp_path, dicom.small_series(data))
    paths[5].unlink()
    with pytest.raises(AbdomenCTError, match="slices are missing"):
        LoadedScan(load_volume(scene, paths[0])).read()


def test_a_series_that_slicer_misplaces_is_not_completed(scene, data, tmp_path):
    node = load_volume(scene, dicom.save(tmp_path, dicom.uneven(dicom.small_series(data)))[0])
    with pytest.raises(AbdomenCTError, match="slices out of place"):
        CompletionSession(node, add_segmentation(node, "drawn")).start().result()


def test_a_volume_that_was_changed_in_slicer_is_taken_as_it_is_shown(scene, tmp_path):
    write_volume(tmp_path / "scan.nii", SCAN)
    node = load_volume(scene, tmp_path / "scan.nii")
    slicer.util.arrayFromVolume(node)[3] = 77
    slicer.util.arrayFromVolumeModified(node)
    read = LoadedScan(node).read()
    assert read.is_on_node and (read.scan.voxels_kji[3] == 77).all()
    assert str(tmp_path / "scan.nii") not in shell_arguments(node, DraftSettings())
