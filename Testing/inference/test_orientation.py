"""Drafts of scans whose header names the wrong directions, and of a paired organ by side."""

import zipfile

import numpy as np
import pytest

import abdomenct
from abdomenct import AbdomenCTError, Volume, load_scheme, read_labels, read_scan
from abdomenct.core.plausibility.turns import FLIPS, MIRRORED, TURNS, turned
from abdomenct.core.progress import NO_LISTENER
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.inference.loading import open_predictor
from abdomenct.inference.options import DraftOptions
from abdomenct.inference.orientation import orient
from support.noise import noise_scan
from support.volumes import save_with_nibabel

FLARE = load_scheme("flare22")
pytestmark = pytest.mark.usefixtures("remembered_tiles")


@pytest.fixture(scope="module")
def patient(data):
    """A test patient's trunk at the level of the organs, and its labels."""
    scan = read_scan(data / "cohort/images/cptac_c3l_00189_0000.nii.gz").reoriented("RAS")
    labels = read_labels(data / "cohort/labels/cptac_c3l_00189.nii.gz", load_scheme()).aligned_to(scan)
    box = grown_box(bounding_box(labels.voxels_kji), np.array([0, 8, 8]), scan.voxels_kji.shape)
    return Volume(scan.voxels_kji[box], scan.ijk_to_ras), labels.voxels_kji[box]


@pytest.fixture(scope="module")
def locate():
    return open_predictor("starter", None, "cpu", None, NO_LISTENER).locate


def dsc(first, second):
    return 2 * np.count_nonzero(first & second) / (first.sum() + second.sum())


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        (FLIPS[1], "left and right swapped.*--orientation RAS.*situs inversus"),
        (FLIPS[2], "front and back swapped.*--orientation RAS"),
        (FLIPS[3], "head and feet swapped.*--orientation RAS"),
    ],
)
def test_a_wrong_header_is_refused_with_the_true_orientation(patient, locate, turn, cause):
    with pytest.raises(AbdomenCTError, match=cause):
        orient(turned(patient[0], turn), None, locate, NO_LISTENER)


@pytest.mark.parametrize("turn", FLIPS[:4])
def test_a_short_scan_has_its_orientation_checked_too(patient, locate, turn):
    scan, truth_kji = patient
    middle, half = (truth_kji == 3).sum(axis=(1, 2)).argmax(), round(22 / scan.spacing_kji_mm[0])
    slab = Volume(scan.voxels_kji[middle - half : middle + half], scan.ijk_to_ras)
    assert orient(turned(slab, turn), "auto", locate, NO_LISTENER).scan.orientation == "RAS"


def test_a_slab_that_shows_a_second_organ_only_upside_down_raises_no_alarm(data, locate):
    scan = read_scan(next(data.glob("people/images/btcv_0027*"))).reoriented("RAS")
    slab = Volume(scan.voxels_kji[30:40], scan.ijk_to_ras)
    assert orient(slab, None, locate, NO_LISTENER).scan is slab


def test_dense_padding_that_no_header_declares_changes_no_label(data):
    scan = read_scan(data / "cohort/images/crlm_1004_0000.nii.gz")
    j, i = np.indices(scan.voxels_kji.shape[1:]) / scan.voxels_kji.shape[1] - 0.5
    predictor = open_predictor("starter", None, "cpu", None, NO_LISTENER, for_drafts=False)
    dense, air = (scan.with_voxels(np.where(np.hypot(j, i) > 0.5, hu, scan.voxels_kji)) for hu in (3071, -1024))
    assert np.array_equal(predictor.predict(dense, step=1).voxels_kji, predictor.predict(air, step=1).voxels_kji)


def test_exchanged_axes_are_found_too(data, locate):
    scan = read_scan(data / "cohort/images/hcc_015_0000.nii.gz")
    assert orient(turned(scan, TURNS[40]), "auto", locate, NO_LISTENER).scan.orientation == scan.orientation


def test_a_refused_scan_gets_no_file_and_right_labels_once_its_orientation_is_stated(run, patient, tmp_path):
    scan, truth_kji = patient
    path = save_with_nibabel(tmp_path / "scan.nii", wrong := turned(scan, FLIPS[2]))
    command = ("segment", path, "-o", tmp_path / "out.nii", "--model", "starter", "--device", "cpu")

    status, _, err = run(*command)
    assert (status, (tmp_path / "out.nii").exists()) == (1, False)
    assert "--orientation RAS" in err

    assert run(*command, "--orientation", "ras", "--progress", "none")[::2] == (0, "")
    labels = read_labels(tmp_path / "out.nii", load_scheme())
    assert np.allclose(labels.ijk_to_ras, wrong.ijk_to_ras, atol=1e-3)
    assert dsc(labels.voxels_kji == 2, truth_kji == 2) > 0.93
    assert run(*command, "--orientation", "up")[0] == 2


@pytest.mark.parametrize("is_inverted", [False, True])
def test_kidneys_are_split_by_the_patients_side_in_situs_inversus_too(patient, is_inverted):
    scan, truth_kji = patient
    options = DraftOptions("header" if is_inverted else None)
    predictor = open_predictor("starter", None, "cpu", FLARE, NO_LISTENER, options=options)

    labels_kji = predictor.predict(turned(scan, MIRRORED) if is_inverted else scan, step=1).voxels_kji

    assert [organ.value for organ in predictor.model.scheme.organs] == [1, 2, 3, 4, 13]
    by_the_liver = np.arange(truth_kji.shape[2]) > truth_kji.shape[2] / 2
    right, left = (truth_kji == 2) & (by_the_liver != is_inverted), (truth_kji == 2) & (by_the_liver == is_inverted)
    for value, expected in ((1, truth_kji == 1), (2, right), (13, left), (3, truth_kji == 3)):
        assert dsc(labels_kji == value, expected) > 0.92


def test_post_processing_says_what_it_removed_and_can_be_turned_off(data, tmp_path):
    path = data / "cohort/images/crlm_1006_0000.nii.gz"
    [cleaned] = abdomenct.segment(path, tmp_path / "out.nii", "starter", device="cpu")
    [raw] = abdomenct.segment(path, tmp_path / "out.nii", "starter", device="cpu", postprocessing=False)

    assert cleaned.removed
    assert (raw.status, raw.removed) == ("segmented", [])
    for removed in cleaned.removed:
        lost_ml = raw.volumes_ml[removed.organ] - cleaned.volumes_ml[removed.organ]
        assert removed.volume_ml == pytest.approx(lost_ml)


def test_warnings_are_raised_and_stay_on_the_results(tmp_path):
    for name in "ab":
        save_with_nibabel(tmp_path / f"scans/{name}.nii", noise_scan((10, 30, 30)))
    with zipfile.ZipFile(tmp_path / "scans/c.zip", "w") as archive:
        archive.write(tmp_path / "scans/a.nii", "c.nii")
    with pytest.warns(abdomenct.AbdomenCTWarning) as raised:
        results = abdomenct.segment(tmp_path / "scans", tmp_path / "out", "starter", device="cpu")

    assert results.warnings == [str(it.message) for it in raised if it.category is abdomenct.AbdomenCTWarning]
    assert "c.zip" in results.warnings[0]
    assert [[warning[0] for warning in result.warnings] for result in results] == [["a"], ["b"]]
