"""PixelPaddingValue and PixelPaddingRangeLimit."""

import os

import numpy as np
import pytest

from abdomenct import Source, init_project, read_scan
from abdomenct.core.files import write_volume
from abdomenct.core.files.dicom import padding
from abdomenct.core.files.scan_identity import volume_digest
from support import dicom
from support.noise import noise_labels

ROWS, COLUMNS = np.indices((43, 37))
OUTSIDE = np.hypot((ROWS - 21) / 22, (COLUMNS - 18) / 19) > 1
IN_THE_BODY = (ROWS // 4 == 5) & (COLUMNS // 4 == 4)


def series(data, fill, declared, *, bits=16, signed=True, slope=1, intercept=-1024, outside=OUTSIDE):
    """Slices with the stored value ``fill`` outside the field of view and inside the body, and the right voxels."""
    images, expected_kji = dicom.changed(dicom.small_series(data)[:4]), []
    for image in images:
        hu = (image.pixel_array + int(image.RescaleIntercept)).clip(-1024, 1500)
        stored = np.where(outside | IN_THE_BODY, fill, (hu - intercept) // slope)
        image.set_pixel_data(stored.astype("i2" if signed else "u2"), "MONOCHROME2", bits, generate_instance_uid=False)
        image.RescaleSlope, image.RescaleIntercept = slope, intercept
        image.pop("PixelPaddingValue", None)
        for keyword, value in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), declared, strict=False):
            image.add_new(keyword, "SS" if value < 0 else "US", value)
        expected_kji.append(np.where(outside, -1024, stored * slope + intercept))
    return images, np.array(expected_kji)


def read(folder, images):
    return read_scan(dicom.save(folder, images)[0].parent)


@pytest.mark.parametrize(
    ("fill", "declared", "encoding"),
    [
        pytest.param(4095, [4095], {"bits": 12, "signed": False}, id="highest"),
        pytest.param(4095, [-1], {"bits": 12, "signed": False}, id="signed field, unsigned pixels"),
        pytest.param(-100, [65436], {"intercept": 0}, id="unsigned field, signed pixels"),
        pytest.param(0, [0], {"intercept": 0}, id="water"),
        pytest.param(30000, [30000], {"slope": 0.5}, id="slope"),
        pytest.param(4000 + (ROWS + COLUMNS) % 96, [4095, 4000], {"signed": False}, id="range"),
        pytest.param(100, [-900, 200], {"intercept": 0, "outside": (ROWS < 16) & (COLUMNS < 16)}, id="wide range"),
    ],
)
def test_padding_is_air_and_the_same_value_in_the_body_stays(tmp_path, data, fill, declared, encoding):
    images, expected_kji = series(data, fill, declared, **encoding)
    voxels_kji = read(tmp_path, images).voxels_kji
    assert np.mean(voxels_kji != expected_kji) < 0.0005  # A pixel of that very value can touch the padding.
    assert (voxels_kji[:, encoding.get("outside", OUTSIDE)] == -1024).all()
    assert np.array_equal(voxels_kji[:, IN_THE_BODY], expected_kji[:, IN_THE_BODY])


def test_each_frame_has_its_own_rescaling(tmp_path, data):
    images, _ = series(data, 4000, [4000, 4003])  # Each frame's stored values are shifted by its number.
    assert np.array_equal(
        read(tmp_path / "frames", [dicom.enhanced(images)]).voxels_kji, read(tmp_path / "slices", images).voxels_kji
    )


def test_tissue_in_a_corner_is_no_padding(tmp_path, data):
    images, _ = series(data, 1064, [1064], outside=ROWS + COLUMNS < 2)
    assert (read(tmp_path, images).voxels_kji[:, 0, 0] == 40).all()


def test_a_project_and_a_model_from_before_padding_was_air_still_know_the_scan(tmp_path, data, monkeypatch):
    folder = tmp_path / "scans/a"
    with monkeypatch.context() as earlier:
        earlier.setattr(padding, "_declared_range_hu", lambda *_: None)
        as_stored = read(folder, series(data, 4095, [4095])[0])
        write_volume(tmp_path / "labels/a.nii", noise_labels(as_stored))
        case = init_project(tmp_path / "project", Source(folder.parent, tmp_path / "labels")).project.case("a")
        case.read_scan()
    os.utime(folder / "IM0", (1, 1))  # As after a copy, so that the voxels are compared again.

    scan = case.read_scan()
    assert (as_stored.voxels_kji[0, 0, 0], scan.voxels_kji[0, 0, 0]) == (3071, -1024)
    assert case.is_scan(folder)
    assert (scan.fingerprint(), volume_digest(scan)) == (as_stored.fingerprint(), volume_digest(as_stored))
