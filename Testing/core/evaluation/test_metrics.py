import math
from dataclasses import astuple
from unittest.mock import Mock

import nibabel
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from abdomenct.core.evaluation.element_areas import element_areas_mm2
from abdomenct.core.evaluation.metrics import compare_labels, compare_masks, worst_slice
from abdomenct.core.files import read_labels, write_volume
from abdomenct.core.scheme import load_scheme
from abdomenct.core.volume import Volume
from support.evaluation_cohort import boxes, read_rows
from support.surface_distance_oracle import oracle_metrics, oracle_surfaces

SCHEME = load_scheme()
LIVER = SCHEME.organs[0]


def random_pair(random):
    """From single-voxel noise to smooth lumps, most of them cut by the edge of the volume."""
    shape, grain = random.integers(1, 30, 3) + np.array([0, 2, 4]), random.choice([0, 1, 2, 4])
    first, second = (ndimage.gaussian_filter(random.normal(size=shape), grain) for _ in range(2))
    fields = first, first + random.choice([0.2, 1, 20]) * second
    return [field > np.quantile(field, random.uniform(0.3, 0.98)) for field in fields]


def test_every_element_has_the_oracles_area():
    from surface_distance.lookup_tables import create_table_neighbour_code_to_surface_area

    spacing_mm = np.array([3.7, 0.6, 1.1])
    bits_reversed = [int(f"{code:08b}"[::-1], 2) for code in range(256)]
    expected = create_table_neighbour_code_to_surface_area(spacing_mm)[bits_reversed]
    assert element_areas_mm2(spacing_mm) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_random_shapes_score_as_the_oracle_does(monkeypatch, seed):
    if seed % 2:  # As in a large organ.
        monkeypatch.setattr("abdomenct.core.evaluation.near_search._REACH_VOXELS", seed)
        monkeypatch.setattr("abdomenct.core.evaluation.surfaces._BATCH_VOXELS", 1000)
    random = np.random.default_rng(seed)
    for trial in range(20):
        reference, predicted = random_pair(random)
        if trial % 2:
            spacing_mm, tolerance_mm = random.uniform(0.4, 5, 3), random.uniform(0.5, 7)
        else:  # Round numbers put many distances exactly on the tolerance.
            spacing_mm = random.choice([0.5, 0.6, 0.75, 0.8, 1, 2.5, 5], 3).astype(np.float32).astype(float)
            tolerance_mm = random.choice([0.5, 1, 2, 3, 5, 7])
        expected = oracle_metrics(reference, predicted, spacing_mm, tolerance_mm)
        everything = compare_masks(reference, predicted, spacing_mm, tolerance_mm)
        overlaps = compare_masks(reference, predicted, spacing_mm, tolerance_mm, distances=False)
        assert astuple(everything)[:4] == pytest.approx(expected, abs=1e-9)
        assert astuple(overlaps)[:4] == pytest.approx((*expected[:2], math.nan, math.nan), abs=1e-9, nan_ok=True)


def test_masks_that_store_true_as_255_score_the_same():
    """Pillow's one-bit images give such arrays."""
    masks = random_pair(np.random.default_rng(0))
    stored = [(mask * np.uint8(255)).view(bool) for mask in masks]
    assert compare_masks(*stored, (2, 1, 1)) == compare_masks(*masks, (2, 1, 1))


@pytest.mark.parametrize(
    ("reference", "prediction", "organ", "value", "options"),
    [
        ("full/ircad_17_people", "full/ircad_17_model", "liver", 1, []),
        ("full/kits_00000_people", "full/kits_00000_model", "kidney", 2, []),
        *(
            (f"pairs/{case}_rater1", f"pairs/{case}_rater2", "kidney", 1, ["--reference-labels", "--prediction-labels"])
            for case in ("kits_00030", "kits_00058")
        ),
    ],
)
def test_real_files_score_as_with_nibabel_and_the_oracle(
    run, data, tmp_path, reference, prediction, organ, value, options
):
    paths = [data / f"{name}.nii.gz" for name in (reference, prediction)]
    labels = [f"{option}=1=kidney" for option in options]
    assert run("evaluate", *paths, "-o", tmp_path, "--organs", organ, "--no-report", *labels)[0] == 0
    images = [nibabel.load(path) for path in paths]
    masks, spacing_mm = [np.asarray(image.dataobj) == value for image in images], images[0].header.get_zooms()
    volumes_ml = [mask.sum() * math.prod(map(float, spacing_mm)) / 1000 for mask in masks]
    [row] = read_rows(tmp_path / "scores.csv")
    found = [float(cell) for cell in list(row.values())[2:]]
    assert found == pytest.approx([*oracle_metrics(*masks, spacing_mm), *volumes_ml], abs=1e-6)


@pytest.mark.parametrize(("gap", "transforms"), [(3, 0), (60, 2)])
def test_distant_surfaces_score_as_the_oracle_does_by_tree_and_by_transform(monkeypatch, gap, transforms):
    reference, predicted = np.zeros((2, 90, 24, 24), bool)
    reference[:12], predicted[gap : gap + 12] = True, True
    predicted[:, :5], predicted[-1, -1, -1] = False, True
    expected = oracle_metrics(reference, predicted, (1.1, 0.7, 0.9), 7)
    transform = Mock(wraps=ndimage.distance_transform_edt)
    monkeypatch.setattr(ndimage, "distance_transform_edt", transform)
    assert astuple(compare_masks(reference, predicted, (1.1, 0.7, 0.9), 7))[:4] == pytest.approx(expected, abs=1e-9)
    assert transform.call_count == transforms


@pytest.mark.parametrize("seed", range(3))
def test_noise_scores_as_the_oracle_does_by_its_shortcuts(monkeypatch, seed):
    for name, value in {"_MANY_ELEMENTS": 0, "_BATCH_VOXELS": 1000, "spatial": None}.items():
        monkeypatch.setattr(f"abdomenct.core.evaluation.surfaces.{name}", value)
    monkeypatch.setattr("abdomenct.core.evaluation.near_search._REACH_VOXELS", 4)
    reference, predicted = np.zeros((20, 30, 30), bool), np.random.default_rng(seed).random((20, 30, 30)) < 0.3
    reference[3:8, 4:12, 5:11] = True
    expected = oracle_metrics(reference, predicted, (1.1, 0.7, 0.9), 2)
    assert astuple(compare_masks(reference, predicted, (1.1, 0.7, 0.9), 2))[:4] == pytest.approx(expected, abs=1e-9)


def test_empty_masks():
    empty, full = np.zeros((3, 4, 5), bool), np.ones((3, 4, 5), bool)
    for masks, expected in [
        ((empty, empty), (1, 1, math.nan, math.nan, 0, 0)),
        ((full, empty), (0, 0, math.nan, math.nan, 0.12, 0)),
        ((empty, full), (0, 0, math.nan, math.nan, 0, 0.12)),
        ((full, full), (1, 1, 0, 0, 0.12, 0.12)),
    ]:
        assert astuple(compare_masks(*masks, (2, 1, 1))) == pytest.approx(expected, nan_ok=True)


def test_what_is_not_a_mask_or_a_spacing_is_refused():
    mask = np.ones((3, 4, 5), bool)
    for arguments in [(mask * 2, mask, (1, 1, 1)), (mask, mask[:1], (1, 1, 1)), (mask, mask, (1, 0, 1))]:
        with pytest.raises(ValueError, match="not"):
            compare_masks(*arguments)


@pytest.mark.parametrize("seed", range(8))
def test_neither_a_tilt_nor_the_file_type_moves_a_distance_across_the_tolerance(tmp_path, seed):
    ijk_to_ras = np.eye(4)
    ijk_to_ras[:3, :3] = Rotation.random(random_state=seed).as_matrix().round(6) * (1, 0.8, 2.5)
    expected = oracle_metrics(boxes().voxels_kji == 1, boxes(1).voxels_kji == 1, np.float32([2.5, 0.8, 1]))
    assert expected[1] == 1
    for ending in ("nii.gz", "nrrd"):
        write_volume(tmp_path / f"a.{ending}", Volume(boxes().voxels_kji, ijk_to_ras))
        reference = read_labels(tmp_path / f"a.{ending}", SCHEME)
        found = compare_labels(reference, reference.with_voxels(boxes(1).voxels_kji), {LIVER: 1.0})["liver"]
        assert astuple(found)[:4] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_nothing_in_voxels_that_are_not_annotated_changes_a_score(seed):
    random = np.random.default_rng(seed)
    reference, predicted = random_pair(random)
    annotated = np.ones(reference.shape, bool)
    annotated[..., -2:] = False
    scribbled = [np.where(annotated, mask, random.random(mask.shape) < 0.5) for mask in (reference, predicted)]
    first = compare_masks(reference, predicted, (2, 1, 1), annotated_kji=annotated)
    assert astuple(compare_masks(*scribbled, (2, 1, 1), annotated_kji=annotated)) == pytest.approx(
        astuple(first), nan_ok=True
    )


def test_the_cut_at_the_end_of_the_annotation_is_no_surface():
    reference, predicted = np.zeros((2, 10, 30, 30), bool)
    reference[:, 5:25, 5:25], predicted[:, 8:22, 8:22] = True, True  # The walls are 3 mm apart.
    annotated = np.zeros(reference.shape, bool)
    annotated[3:7] = True
    found = compare_masks(reference, predicted, (1, 1, 1), annotated_kji=annotated)
    assert (found.dsc, found.nsd) == (pytest.approx(2 * 14**2 / (14**2 + 20**2)), 0)
    assert 3 <= found.assd_mm < 3.2
    as_if_cut = oracle_surfaces(reference & annotated, predicted & annotated, (1, 1, 1))
    assert as_if_cut["distances_pred_to_gt"].min() == 0


def test_a_distant_gap_in_the_annotation_changes_nothing():
    gapped = boxes()
    gapped.voxels_kji[-1] = 255
    assert compare_labels(gapped, boxes(3), {LIVER: 1.0}) == compare_labels(boxes(), boxes(3), {LIVER: 1.0})


def test_single_annotated_slices_give_a_dsc_but_no_surface():
    sparse = boxes()
    sparse.voxels_kji[::2] = 255
    found = compare_labels(sparse, boxes(2), {LIVER: 1.0})["liver"]
    assert astuple(found) == pytest.approx((0.8, math.nan, math.nan, math.nan, 0.2, 0.2), nan_ok=True)


def test_the_worst_slice_has_the_most_wrong_annotated_voxels():
    reference, predicted = boxes().voxels_kji, boxes().voxels_kji
    predicted[2, 2, 2], predicted[3, 2:4], predicted[6], reference[6] = 0, 0, 1, 255
    assert worst_slice(reference, predicted, LIVER) == 3
