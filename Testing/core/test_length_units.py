"""A header's length unit is converted to millimetres. The headers are written by hand, as the formats define them."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from abdomenct import (
    AbdomenCTError,
    Source,
    Volume,
    export_project,
    init_project,
    load_scheme,
    read_labels,
    read_scan,
    write_labels,
)
from abdomenct.core.files import WRITABLE_ENDINGS, seg_nrrd
from abdomenct.core.volume import GeometryError
from abdomenct.project.revisions import State
from support.noise import grid, noise_labels, noise_scan
from support.projects import edit

SCHEME = load_scheme()
SCAN = noise_scan(ijk_to_ras=grid("LPS", tilt_degrees=(5, -8, 3)))
LABELS = noise_labels(SCAN)


def in_units(volume, mm_per_unit):
    return Volume(volume.voxels_kji, np.diag([*(1 / np.broadcast_to(mm_per_unit, 3)), 1]) @ volume.ijk_to_ras)


def save_nrrd(path, volume, units=("cm",) * 3, fields=None):
    *axes, origin = ("({},{},{})".format(*column) for column in volume.ijk_to_ras[:3].T)
    header = [
        *("NRRD0004", "type: short", "dimension: 3", "space: right-anterior-superior", "endian: little"),
        "sizes: {} {} {}".format(*volume.voxels_kji.shape[::-1]),
        *(f"space directions: {' '.join(axes)}", f"space origin: {origin}", "encoding: raw"),
        'space units: "{}" "{}" "{}"'.format(*units),
        *(f"{key}:={value}" for key, value in (fields or {}).items()),
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes("\n".join([*header, "", ""]).encode() + volume.voxels_kji.astype("<i2").tobytes())
    return path


def assert_same(volume, expected):
    assert np.array_equal(volume.voxels_kji, expected.voxels_kji)
    assert np.allclose(volume.ijk_to_ras, expected.ijk_to_ras, atol=1e-3)


@pytest.mark.parametrize(
    ("unit", "mm"),
    [("cm", 10), ("m", 1000), ("Metres", 1000), ("in", 25.4), ("\xb5m", 1e-3), ("\u03bcm", 1e-3), ("mm", 1), ("", 1)],
)
def test_an_nrrds_space_units_are_converted(tmp_path, unit, mm):
    assert_same(read_scan(save_nrrd(tmp_path / "scan.nrrd", in_units(SCAN, mm), [unit] * 3)), SCAN)


def test_space_units_belong_to_the_patients_axes_and_not_to_the_arrays(tmp_path):
    scan = noise_scan(ijk_to_ras=grid("IPL"))
    assert_same(read_scan(save_nrrd(tmp_path / "scan.nrrd", in_units(scan, (1, 10, 1000)), ("mm", "cm", "m"))), scan)


def test_an_unknown_unit_is_refused(tmp_path):
    with pytest.raises(AbdomenCTError, match=r"scan\.nrrd cannot be used: its voxel size is in 'pixel'"):
        read_scan(save_nrrd(tmp_path / "scan.nrrd", SCAN, ["pixel"] * 3))


@pytest.mark.parametrize("ending", [".mha", ".mhd"])
@pytest.mark.parametrize(("unit", "mm"), [("cm", 10), ("um", 1e-3), ("?", 1)])
def test_a_metaimages_distance_units_are_converted(tmp_path, ending, unit, mm):
    path = tmp_path / f"scan{ending}"
    sitk.WriteImage(sitk.ReadImage(save_nrrd(tmp_path / "scan.nrrd", in_units(SCAN, mm))), path)
    path.write_bytes(path.read_bytes().replace(b"NDims = 3\n", f"NDims = 3\nDistanceUnits = {unit}\n".encode()))
    assert_same(read_scan(path), SCAN)


@pytest.mark.parametrize(("unit", "mm"), [("meter", 1000), ("micron", 1e-3)])
def test_a_niftis_unit_is_converted_and_labels_may_drop_it(tmp_path, unit, mm):
    image = nibabel.Nifti1Image(SCAN.voxels_kji.T, in_units(SCAN, mm).ijk_to_ras)
    image.header.set_xyzt_units(unit, "sec")
    nibabel.save(image, tmp_path / "scan.nii")
    nibabel.save(nibabel.Nifti1Image(LABELS.voxels_kji.T, image.affine), tmp_path / "labels.nii")
    assert_same(scan := read_scan(tmp_path / "scan.nii"), SCAN)
    assert_same(read_labels(tmp_path / "labels.nii", SCHEME).aligned_to(scan), LABELS)


def test_a_cropped_segmentation_in_centimetres_comes_on_its_scans_grid(tmp_path):
    labels = LABELS.with_voxels(np.pad(LABELS.voxels_kji[1:, 2:, 3:], ((1, 0), (2, 0), (3, 0))))
    whole, shift = in_units(labels, 10), np.eye(4)
    shift[:3, 3] = 3, 2, 1
    cropped = Volume(whole.voxels_kji[1:, 2:, 3:], whole.ijk_to_ras @ shift)
    path = save_nrrd(tmp_path / "labels.seg.nrrd", cropped, fields=seg_nrrd.segment_fields(whole, SCHEME))
    assert_same(read_labels(path, SCHEME), labels)


@pytest.mark.parametrize("ending", WRITABLE_ENDINGS)
def test_written_labels_are_in_millimetres_and_overlay_their_scan(tmp_path, ending):
    scan = read_scan(save_nrrd(tmp_path / "scan.nrrd", in_units(SCAN, 10)))
    write_labels(path := tmp_path / f"labels{ending}", scan.with_voxels(LABELS.voxels_kji), SCHEME)
    assert np.allclose(sitk.ReadImage(path).GetSpacing(), SCAN.spacing_ijk_mm)
    assert_same(read_labels(path, SCHEME).aligned_to(scan), LABELS)


def test_only_the_scans_own_unit_makes_labels_of_another_size_fit(tmp_path):
    in_cm = read_scan(save_nrrd(tmp_path / "scan.nrrd", in_units(SCAN, 10)))
    for labels, scan in ((in_units(LABELS, 10), SCAN), (in_units(LABELS, 1000), in_cm)):
        with pytest.raises(GeometryError, match="spacings differ"):
            labels.aligned_to(scan)


def test_labels_that_a_project_stored_without_the_unit_still_open_and_export(tmp_path):
    """Release 0.3.0 stored the scan's numbers as millimetres."""
    save_nrrd(tmp_path / "images/a.nrrd", in_units(SCAN, 10))
    project = init_project(tmp_path / "project", Source(tmp_path / "images")).project
    case = project.case("a")
    case.history.save(edit("Ann", 0, State.SUBMITTED), in_units(LABELS, 10))

    assert case.scan_fingerprint() == in_units(SCAN, 10).fingerprint()
    assert_same(case.labels_on(case.read_scan(), 1), LABELS)
    export_project(project.folder, tmp_path / "export", "abdomenct1k")
    assert_same(read_labels(next((tmp_path / "export").rglob("a.nii.gz")), SCHEME), LABELS)
