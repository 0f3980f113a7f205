"""Segmenting in memory, and keeping the model loaded."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import abdomenct
from abdomenct.inference import predictor
from abdomenct.inference.torch_network import TorchNetwork
from support.nnunet_models import tiny_plans, write_model
from support.noise import noise_scan
from support.phantom import trimmed_phantom
from support.volumes import save_with_nibabel


def test_each_type_gets_the_labels_that_segment_writes_even_from_threads(tmp_path):
    path = save_with_nibabel(tmp_path / "scan.nii", trimmed_phantom()[0].reoriented("PIL"))
    [result] = abdomenct.segment(path, tmp_path / "labels.nii", "starter", device="cpu")
    expected_ijk = np.asarray(nib.load(result.output).dataobj)
    assert set(np.unique(expected_ijk)) == {0, 1, 2, 3, 4}
    with ThreadPoolExecutor() as pool:
        images = abdomenct.read_scan(path), sitk.ReadImage(path), nib.load(path)
        volume, itk, nifti = pool.map(lambda image: abdomenct.predict(image, model="starter", device="cpu"), images)
    for labels_ijk in (volume.voxels_kji.T, sitk.GetArrayFromImage(itk).T, np.asarray(nifti.dataobj)):
        np.testing.assert_array_equal(labels_ijk, expected_ijk, strict=True)


def test_a_model_is_loaded_again_only_when_its_files_change_or_another_has_run(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(
        predictor,
        "_open_network",
        lambda model, device, _: opened.append(model.name) or TorchNetwork(model, device),
    )
    mine = write_model(tmp_path / "mine", tiny_plans())
    blank = write_model(tmp_path / "blank", tiny_plans(), background_bias=1000)
    scan = noise_scan((10, 30, 30))

    def has_labels(folder):
        return abdomenct.predict(scan, folder, locator="none", device="cpu", postprocessing=False).voxels_kji.any()

    assert has_labels(mine) and has_labels(mine) and len(opened) == 2  # The starter checks the orientation.
    with pytest.warns(abdomenct.AbdomenCTWarning, match="Found no liver"):
        assert not has_labels(blank)
    assert has_labels(mine) and len(opened) == 4
    shutil.copytree(blank, mine, dirs_exist_ok=True)
    assert not has_labels(mine) and len(opened) == 5
    abdomenct.unload_models()
    assert not has_labels(mine) and len(opened) == 7
