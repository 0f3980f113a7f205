"""Scans that are shorter than a tile, with the starter model."""

import numpy as np
import pytest

from abdomenct import Volume, load_scheme, read_labels, read_scan
from abdomenct.inference.network_grid import NetworkGrid
from abdomenct.inference.predictor import Predictor
from abdomenct.models.loading import load_model
from support.volumes import dsc

LIVER, KIDNEY, SPLEEN = 1, 2, 3
pytestmark = pytest.mark.usefixtures("remembered_tiles")


@pytest.fixture(scope="module")
def starter():
    return load_model("starter")


@pytest.fixture(scope="module")
def with_locator(starter):
    return Predictor(starter, "cpu", starter)


@pytest.fixture(scope="module")
def slab(data):
    """Cuts a scan and its labels through the widest part of an organ."""
    scan = read_scan(data / "cohort/images/crlm_1006_0000.nii.gz").reoriented("RAS")
    labels_kji = read_labels(data / "cohort/labels/crlm_1006.nii.gz", load_scheme()).aligned_to(scan).voxels_kji

    def cut(organ, thickness_mm, axis=0):
        widest = np.moveaxis(labels_kji == organ, axis, 0).sum(axis=(1, 2)).argmax()
        kept = widest + np.arange(count := round(thickness_mm / scan.spacing_kji_mm[axis])) - count // 2
        return Volume(scan.voxels_kji.take(kept, axis), scan.ijk_to_ras), labels_kji.take(kept, axis)

    return cut


def padded(scan, hu, axis=0):
    widths = [(9, 40) if index == axis else (0, 0) for index in range(3)]
    return Volume(np.pad(scan.voxels_kji, widths, constant_values=hu), scan.ijk_to_ras)


@pytest.mark.parametrize(
    ("organ", "thickness_mm", "axis", "orientation"),
    [(LIVER, 40, 0, "RAS"), (KIDNEY, 15, 0, "IPL"), (SPLEEN, 30, 0, "LPS"), (LIVER, 60, 2, "ASL")],
)
def test_a_slab_gets_its_organ(with_locator, slab, organ, thickness_mm, axis, orientation):
    scan, expected_kji = slab(organ, thickness_mm, axis)
    labels = with_locator.predict(scan.reoriented(orientation)).aligned_to(scan)
    assert dsc(labels.voxels_kji == organ, expected_kji == organ) > 0.9


def test_a_slab_gets_its_liver_through_torch_and_without_a_locator(starter, slab):
    scan, expected_kji = slab(LIVER, 40)
    labels = Predictor(starter, "cpu:0").predict(scan, step=1)
    assert dsc(labels.voxels_kji == LIVER, expected_kji == LIVER) > 0.95


def test_the_real_short_series_has_the_liver_of_its_published_labels(data, with_locator):
    labels = with_locator.predict(read_scan(data / "dicom/jpeg2000"))
    assert np.count_nonzero(labels.voxels_kji == LIVER) * labels.voxel_ml == pytest.approx(699, rel=0.05)


def test_blank_slices_change_no_label(with_locator, slab):
    scan, _ = slab(LIVER, 40)
    expected = padded(with_locator.predict(scan), 0)
    assert np.array_equal(with_locator.predict(padded(scan, -1024)).voxels_kji, expected.voxels_kji)


@pytest.mark.parametrize(("hu", "axis"), [(-3024, 0), (-125, 0), (0, 0), (-1000, 1), (-1024, 2)])
def test_the_network_sees_a_slab_without_its_blank_slices(starter, slab, hu, axis):
    scan, _ = slab(LIVER, 40, axis)
    alone, within = (NetworkGrid(volume, "RAS", starter.plans) for volume in (scan, padded(scan, hu, axis)))
    assert within.shape == alone.shape


def test_air_beside_the_skin_and_a_long_scans_blank_slices_stay(starter):
    distances = np.linalg.norm(np.indices((60, 50, 50))[1:] - 25, axis=0)
    infant = Volume(np.where(distances < 15, 40, -1000), np.diag([3, 3, 3, 1]))
    assert NetworkGrid(padded(infant, -1000), "RAS", starter.plans).shape == (109, 50, 50)
