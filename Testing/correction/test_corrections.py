"""With a draft, completion changes only what lies near the voxels that a person changed."""

import numpy as np
import pytest

import abdomenct
from abdomenct.core.files import read_labels, read_scan, write_labels, write_volume
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.completer import Completer
from support.completion import SCHEME, correct_error, cut_error, read_case
from support.noise import grid
from support.phantom import whole_phantom

K, J, I = np.ogrid[:60, :50, :90]  # noqa: E741
ORGAN = (abs(K - 30) < 27) & (abs(J - 25) < 21) & (abs(I - 45) < 41)
FIRST, SECOND = ((abs(K - 30) < 9) & ((J - 25) ** 2 + (I - centre) ** 2 < 81) for centre in (20, 70))


@pytest.fixture(scope="module")
def scan():
    voxels_hu = np.where(ORGAN, 100, -100) + np.random.default_rng(0).normal(0, 10, ORGAN.shape)
    return Volume(voxels_hu.astype(np.int16), grid("LPS", (2, 2, 2)))


def on(*indices):
    return np.isin(K, indices)


def refined(folder, scan, labels_kji, draft_kji, **options):
    write_volume(folder / "ct.nii", scan)
    for name, voxels_kji in (("labels", labels_kji), ("draft", draft_kji)):
        write_labels(folder / f"{name}.nii", scan.with_voxels(np.uint8(voxels_kji)), SCHEME)
    paths = (folder / f"{name}.nii" for name in ("ct", "out", "labels", "draft"))
    return abdomenct.refine(*paths, **options).voxels_kji


def cohort_case(data, name):
    scan = read_scan(data / f"cohort/images/{name}_0000.nii.gz")
    return scan, read_labels(data / f"cohort/labels/{name}.nii.gz", SCHEME).aligned_to(scan)


@pytest.mark.parametrize("kind", ["missed", "spilled"])
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_cut_error_is_repaired_and_nothing_changes_far_from_it(kind, count):
    (scan, reference), organ = whole_phantom(), SCHEME.organs[count - 1]
    draft, error = cut_error(reference, organ, kind, 20, np.random.default_rng(count))
    far_ml, repaired, _, spoilt = correct_error(
        Completer(scan, SCHEME), reference, draft, error, organ, count % 3, count
    )
    assert far_ml == 0 and repaired > 0.7 and spoilt < 0.3


def test_errors_in_a_full_size_scan_are_repaired_locally(data):
    (scan, reference), random = read_case(data, "kits_00000", "people"), np.random.default_rng(0)
    completer, kidney = Completer(scan, SCHEME), SCHEME.find("kidney")
    for kind, axis in (("missed", 0), ("spilled", 1)):
        draft, error = cut_error(reference, kidney, kind, 20, random)
        far_ml, _, between, _ = correct_error(completer, reference, draft, error, kidney, axis, 3)
        assert far_ml == 0 and between > 0.85


def test_adding_a_tumour_to_the_right_lobe_leaves_the_left_lobe(data):
    (scan, draft), path = cohort_case(data, "hcc_007"), data.parent / "faults/hcc_007_four_slices_corrected.nii.gz"
    if not path.exists():
        pytest.skip("The corrected slices are not beside the test data.")
    result = Completer(scan, SCHEME).complete(read_labels(path, SCHEME), {"liver": {"k": [85, 95, 103, 108]}}, draft)
    changed = result.voxels_kji != draft.voxels_kji
    assert not draft.voxels_kji[changed].any()
    assert changed[86:108].sum(axis=(1, 2)).min() > 300


def test_the_liver_takes_its_tumour_from_the_draft_of_the_pancreas(data):
    scan, draft = cohort_case(data, "hcc_009")
    k, j, i = np.indices(draft.voxels_kji.shape)
    tumour, slices = ((j - 61) / 13) ** 2 + ((i - 90) / 18) ** 2 < 1, [31, 35, 39, 43]
    edited = draft.with_voxels(np.where(tumour & np.isin(k, slices), np.uint8(1), draft.voxels_kji))
    result_kji = Completer(scan, SCHEME).complete(edited, {"liver": {"k": slices}}, draft).voxels_kji
    wrong, right = ((draft.voxels_kji == 4) & part for part in (tumour & (abs(k - 37) <= 6), j > 76))
    assert wrong.sum() * scan.voxel_ml > 20 and np.mean(result_kji[wrong] == 1) > 0.97
    assert np.mean(result_kji[right] == 4) > 0.99


@pytest.mark.parametrize("crf", ["band", "paper-fast"])
def test_a_stroke_speaks_only_for_its_own_place(scan, tmp_path, crf):
    draft = ORGAN & ~FIRST & ~SECOND
    # The first hole is outlined twice. Between those slices, it gets a stroke and the second hole an outline.
    edited = draft | FIRST & on(24, 36) | FIRST & on(28) & (J == 25) | SECOND & on(32)
    result = refined(tmp_path, scan, edited, draft, crf=crf) == 1
    assert result[FIRST & on(*range(24, 37))].all() and result[SECOND & on(31, 33)].mean() > 0.9
    np.testing.assert_array_equal(result & ~FIRST & ~SECOND, draft)


def test_an_error_that_touches_another_is_completed_from_its_own_slices(scan, tmp_path):
    organ = ORGAN & (I < 60)
    hole, spill = ((abs(K - 30) < 9) & (abs(J - 25) < 7) & (abs(I - centre) < 6) for centre in (54, 65))
    draft = organ & ~hole | spill
    result = refined(tmp_path, scan, (draft | hole & on(24, 36)) & ~(spill & on(28, 32)), draft) == 1
    assert result[hole & on(*range(24, 37))].mean() > 0.9 and result[spill & on(29, 30, 31)].mean() < 0.1


@pytest.mark.parametrize("indices", [(29, 30, 31), (28, 29, 30, 31), (24, 25, 26, 35), (24, 30, 36)])
@pytest.mark.parametrize("has_island", [False, True])
def test_each_edit_of_a_copy_of_the_draft_is_completed_by_itself(scan, tmp_path, indices, has_island):
    organ, island = ORGAN & (I < 60), has_island & ((K - 30) ** 2 + (J - 25) ** 2 + (I - 75) ** 2 < 7**2)
    result = refined(tmp_path, scan, organ & ~FIRST | FIRST & on(*indices), organ & ~FIRST | island) == 1
    assert result[FIRST & ~on(*indices)].mean() > 0.8
    np.testing.assert_array_equal(result & ~FIRST, organ & ~FIRST)


def test_an_edit_in_3d_stays_as_it_is_and_the_user_is_told(scan, tmp_path):
    edited = ORGAN & ~FIRST | ((K - 30) ** 2 + (J - 25) ** 2 + (I - 20) ** 2 < 6**2)
    with pytest.warns(UserWarning) as caught:
        np.testing.assert_array_equal(refined(tmp_path, scan, edited, ORGAN & ~FIRST), edited)
    assert "Nothing was completed" in str(caught[-1].message)


def test_adjacent_slices_without_the_rest_of_the_draft_are_no_copy_of_it(scan, tmp_path):
    result = refined(tmp_path, scan, ORGAN & on(*range(27, 34)), ORGAN & ~FIRST) == 1
    assert result[ORGAN & ~FIRST].all() and result[FIRST].mean() > 0.9


@pytest.mark.parametrize("others", [(), (27, 33)], ids=["never drawn", "drawn on other slices"])
def test_with_255_one_kidney_is_corrected_and_the_other_stays(scan, tmp_path, others):
    spill = (abs(K - 42) < 4) & (abs(J - 25) < 5) & (abs(I - 20) < 5)
    sparse = np.where(on(24, 30, 36, 40, *others), 2 * (FIRST & ~on(*others) | SECOND & on(*others)), 255)
    result = refined(tmp_path, scan, sparse, 2 * (FIRST | SECOND | spill)) == 2
    assert result[SECOND].all() and result[FIRST & (K <= 36)].all()  # No slice says where, from 37 to 39, it ends.
    assert others or result[spill & (K >= 40)].mean() < 0.1


def test_with_255_the_missed_part_alone_is_added_and_an_empty_slice_ends_it(scan, tmp_path):
    missed = ORGAN & (abs(K - 30) < 9) & (I < 40)
    result = refined(tmp_path, scan, np.where(on(23, 30, 37, 42), missed, 255), ORGAN & ~missed)
    assert result[missed].mean() > 0.97
    np.testing.assert_array_equal(result & ~missed, ORGAN & ~missed)


def test_with_255_whole_slices_erase_a_false_island_and_an_empty_one_ends_the_organ(scan, tmp_path):
    organ, island = ORGAN & (I < 60) & (K < 45), (abs(K - 30) < 3) & (abs(J - 25) < 4) & (abs(I - 75) < 4)
    result = refined(tmp_path, scan, np.where(on(20, 30, 44, 47), organ, 255), ORGAN & (I < 60) & (K < 50) | island)
    assert result[organ].all() and not result[island].any() and not result[47:].any()


def test_a_stroke_among_outlines_does_not_erase_its_slice(scan, tmp_path):
    sparse = ORGAN & (on(10, 24, 36, 50) | on(30) & (abs(J - 25) < 2))
    np.testing.assert_array_equal(refined(tmp_path, scan, sparse, ORGAN & ~FIRST) & ~FIRST, ORGAN & ~FIRST)


def test_a_file_with_only_the_missed_part_adds_it_and_removes_nothing(scan, tmp_path):
    missed = ORGAN & (abs(K - 30) < 9) & (I < 40)
    result = refined(tmp_path, scan, missed & on(23, 30, 37), ORGAN & ~missed)
    assert result[missed].mean() > 0.97
    np.testing.assert_array_equal(result & ~missed, ORGAN & ~missed)


def test_a_stroke_in_one_kidney_beside_an_outline_of_the_other_erases_neither(scan, tmp_path):
    kidneys = FIRST | SECOND
    sparse = on(30) & (FIRST | SECOND & (abs(J - 25) < 2))
    assert (refined(tmp_path, scan, 2 * sparse, 2 * kidneys)[kidneys] == 2).all()


def test_a_large_error_is_filled_between_distant_slices(scan):
    hole = (abs(K - 30) < 16) & ((J - 25) ** 2 + (I - 45) ** 2 < 17**2)
    labels, draft = (scan.with_voxels(np.uint8(mask)) for mask in (ORGAN, ORGAN & ~hole))
    assert Completer(scan, SCHEME).complete(labels, {"liver": {"k": [17, 43]}}, draft).voxels_kji[hole].mean() > 0.97
