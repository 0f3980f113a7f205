"""Lesions that a label leaves out are found with no model."""

import math

import numpy as np
import pytest
from scipy import ndimage

from abdomenct import Volume, read_labels, read_scan
from abdomenct.core.patches import Patch
from abdomenct.core.resampling import whole_box
from abdomenct.correction.completion.probabilities import Probabilities
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import voxel_at
from abdomenct.screening.lesions.lattice import Lattice
from abdomenct.screening.measurements import MeasuredCase, measure_case
from abdomenct.screening.ranking import SUSPECT_SCORE, check_case, rank
from support.places import ball, with_lesion_left_out
from support.screening import LIVER, PANCREAS, SCHEME, abdomen, project_of


def ranked_liver(scan, labels, prediction=None):
    (ranked,) = rank([MeasuredCase("a", "", measure_case(scan, labels, SCHEME, [LIVER], prediction, [LIVER]))], SCHEME)
    return ranked


def cohort(data, name):
    scan = read_scan(data / f"cohort/images/{name}_0000.nii.gz")
    return scan, read_labels(data / f"cohort/labels/{name}.nii.gz", SCHEME).aligned_to(scan)


@pytest.mark.parametrize(
    ("name", "kind", "tumour_ras"),
    [("hcc_007", "indentation", (127, -36, -115)), ("hcc_009", "cut lesion", (17, 51, -384))],
)
def test_a_real_tumour_is_suspect_although_the_model_makes_the_same_mistake(data, name, kind, tumour_ras):
    scan, labels = cohort(data, name)
    log_odds = np.where(labels.voxels_kji == LIVER.value, 9, -9).astype(np.float32)
    ranked = ranked_liver(scan, labels, Probabilities(labels, {1: Patch(whole_box(log_odds.shape), log_odds)}))
    assert (ranked.kind, ranked.score >= SUSPECT_SCORE, "lesion" in ranked.reason) == (kind, True, True)
    assert math.dist(ranked.place_ras, tumour_ras) < 25


@pytest.mark.parametrize("name", ["hcc_007_earlier", "hcc_009_earlier"])
def test_a_large_tumour_that_is_labelled_is_not_suspect(data, name):
    assert ranked_liver(*cohort(data, name)).score < SUSPECT_SCORE


def test_a_lesion_counts_as_left_out_if_a_stray_part_of_another_organ_covers_it():
    scan, labels, lesion = with_lesion_left_out()
    scan.voxels_kji[lesion] -= 40
    core_kji = np.argwhere(lesion).mean(axis=0)
    labels.voxels_kji[lesion & ball(scan, core_kji, 22)] = PANCREAS.value
    ranked = ranked_liver(scan, labels)
    assert ranked.kind == "indentation"
    assert labels.voxels_kji[*np.rint(voxel_at(scan.ijk_to_ras, ranked.place_ras)).astype(int)] == PANCREAS.value


def test_submitting_leaves_a_lesion_to_the_places_so_that_it_asks_once(tmp_path):
    scan, labels, lesion = with_lesion_left_out()
    scan.voxels_kji[lesion] -= 40
    case = project_of(tmp_path, {"a": abdomen(step=4)}).case("a")
    assert ranked_liver(scan, labels).kind == "indentation"
    assert check_case(case, scan, labels, [LIVER]) == []


def test_the_closing_is_that_of_a_distance_transform():
    spacing_mm = (7.0, 5.0, 4.0)
    mask = np.random.default_rng(0).random((9, 14, 17)) > 0.97
    crop = Crop(Volume(np.zeros(mask.shape, np.int16), np.diag([*spacing_mm[::-1], 1])), whole_box(mask.shape))
    dilated = ndimage.distance_transform_edt(~np.pad(mask, 8), spacing_mm) <= 20
    closed = (ndimage.distance_transform_edt(dilated, spacing_mm) > 17.6)[8:-8, 8:-8, 8:-8]
    assert mask.sum() < closed.sum() < mask.size
    np.testing.assert_array_equal(Lattice(crop).closed(mask, 20), closed)
