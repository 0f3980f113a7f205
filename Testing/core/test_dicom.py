import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from abdomenct import AbdomenCTError, read_scan
from support.noise import ORIENTATIONS, grid, noise_scan
from support.volumes import save_as_dicom


@pytest.mark.parametrize("series", ["crlm_1004", "jpeg2000"])
def test_real_series_equal_simpleitk(data, series):
    folder = data / "dicom" / series
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    scan = read_scan(folder)
    assert np.array_equal(scan.voxels_kji, sitk.GetArrayFromImage(expected))
    corner_lps = expected.TransformIndexToPhysicalPoint((500, 300, 19))
    assert np.allclose((scan.ijk_to_ras @ [500, 300, 19, 1])[:3] * (-1, -1, 1), corner_lps, atol=1e-3)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_shuffled_slices_beside_a_scout_give_the_scan(tmp_path, orientation):
    scan = noise_scan(ijk_to_ras=grid(orientation, tilt_degrees=(3, 0, 7)))
    save_as_dicom(tmp_path, scan)
    save_as_dicom(tmp_path, noise_scan((2, 5, 5)), "SCOUT", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    assert np.array_equal(read_scan(tmp_path).aligned_to(scan).voxels_kji, scan.voxels_kji)


def _cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def _tilt(paths):
    for k, path in enumerate(paths):
        image = pydicom.dcmread(path)
        image.ImagePositionPatient[1] += 0.5 * k
        image.save_as(path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda paths: paths[2].unlink(), "missing or unevenly spaced"),
        (lambda paths: paths[2].with_name("copy").write_bytes(paths[2].read_bytes()), "one position"),
        (lambda paths: save_as_dicom(paths[0].parent, noise_scan(), "B", SeriesNumber=7), "series 7 with 6 slices"),
        (lambda paths: _cut(paths[-1], -100), "cut short"),
        (lambda paths: _cut(paths[-1], 500), "cut short"),
        (lambda paths: _cut(paths[0], 200), "cut short"),
        (_tilt, "tilted gantry"),
    ],
)
def test_a_faulty_series_is_refused_with_its_cause(tmp_path, spoil, cause):
    spoil(save_as_dicom(tmp_path, noise_scan()))
    with pytest.raises(AbdomenCTError, match=cause) as raised:
        read_scan(tmp_path)
    assert "Secret" not in str(raised.value)


def test_an_mr_series_is_refused(tmp_path):
    save_as_dicom(tmp_path, noise_scan(), Modality="MR")
    with pytest.raises(AbdomenCTError, match="MR images, not CT"):
        read_scan(tmp_path)
