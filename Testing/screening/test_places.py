"""The places to check in one case, and the uncertainty that drafting keeps for them."""

import json
import math

import numpy as np
import pytest
from scipy import ndimage

import abdomenct
from abdomenct import AbdomenCTError, Source, read_labels, read_scan
from abdomenct.core.files import write_volume
from abdomenct.core.files.uncertainty import Uncertainty, read_uncertainty, write_uncertainty
from abdomenct.core.resampling import whole_box
from abdomenct.project.revisions import Origin, Revision, State
from abdomenct.project.uncertainties import keep_uncertainty, kept_uncertainty
from abdomenct.screening.features import voxel_at
from abdomenct.screening.places.place import Repair
from abdomenct.screening.places.repairs import repair_box, repair_region
from abdomenct.screening.places.search import Found, places_to_check
from support.places import ball, deepest_kji, faulty_abdomen, with_lesion_left_out
from support.screening import LIVER, PANCREAS, SCHEME, abdomen, without


@pytest.mark.parametrize("step", [2, 3])
def test_sound_labels_have_no_serious_place_and_no_defect_however_coarse(step):
    assert not any(place.is_serious or place.has_exact_repair for place in places_to_check(*abdomen(step=step), SCHEME))


def test_skipped_slices_are_the_place_and_not_the_parts_that_they_separate():
    scan, labels = abdomen(step=2)
    first, *others = places_to_check(scan, without(labels, LIVER, np.s_[35:36]), SCHEME)
    assert (first.kind, first.voxel_kji(scan)[0]) == ("skipped slices", 35)
    assert "split" not in [place.kind for place in others]


@pytest.mark.parametrize("orientation", ["RAS", "IPL"])
def test_each_defect_gets_the_repair_that_undoes_it(orientation):
    scan, right, wrong = (volume.reoriented(orientation) for volume in faulty_abdomen())
    places = [place for place in places_to_check(scan, wrong, SCHEME) if place.has_exact_repair]
    assert {(place.organ, place.repair, place.to_organ) for place in places} == {
        ("liver", Repair.FILL, ""),
        ("spleen", Repair.REMOVE, ""),
        ("pancreas", Repair.GIVE, "liver"),
    }
    for place in places:
        box, organ = repair_box(place, scan), SCHEME.find(place.organ)
        region = repair_region(place, organ, scan, wrong.voxels_kji[box])
        assert region.sum() * scan.voxel_ml == pytest.approx(place.volume_ml, rel=0.2)
        wrong.voxels_kji[box][region] = 0 if place.repair == Repair.REMOVE else LIVER.value
        assert repair_region(place, organ, scan, wrong.voxels_kji[box]) is None
    np.testing.assert_array_equal(wrong.voxels_kji, right.voxels_kji)


def test_a_component_that_has_been_joined_to_its_organ_is_not_removed():
    scan, _, wrong = faulty_abdomen()
    place = next(place for place in places_to_check(scan, wrong, SCHEME) if place.repair == Repair.REMOVE)
    (k, j, _), spleen = place.voxel_kji(scan), SCHEME.find("spleen")
    wrong.voxels_kji[k, j] = spleen.value
    assert repair_region(place, spleen, scan, wrong.voxels_kji[repair_box(place, scan)]) is None


def test_a_missing_kidney_is_a_place_and_sparse_labels_have_none():
    scan, labels = abdomen(step=2)
    kidneys, _ = ndimage.label(labels.voxels_kji == SCHEME.find("kidney").value)
    labels.voxels_kji[kidneys == 1] = 0
    first = places_to_check(scan, labels, SCHEME)[0]
    assert (first.organ, first.kind, first.repair) == ("kidney", "missing", None)
    labels.voxels_kji[::2] = 255
    assert places_to_check(scan, labels, SCHEME) == []


def test_where_the_model_is_unsure_is_a_place_until_someone_decides():
    scan, labels = abdomen(step=2)
    liver = labels.voxels_kji == LIVER.value
    tip_kji = max(np.argwhere(liver), key=lambda voxel_kji: voxel_kji[2])
    unsure = liver & ball(scan, tip_kji, 25)
    uncertainty = Uncertainty({"liver": scan.with_voxels(np.where(unsure, 1.0, np.where(liver, 8.0, -8.0)))})
    place, *others = (place for place in places_to_check(scan, labels, SCHEME, uncertainty) if "unsure" in place.kind)
    assert all(unsure[each.voxel_kji(scan)] for each in (place, *others)) and place.repair is None
    labels.voxels_kji[unsure] = 0
    assert [place for place in places_to_check(scan, labels, SCHEME, uncertainty) if "unsure" in place.kind] == []


@pytest.mark.parametrize(("case", "tumour_ras"), [("hcc_007", (127, -36, -115)), ("hcc_009", (17, 51, -384))])
def test_a_tumour_that_was_left_out_comes_first_with_no_model(data, case, tumour_ras):
    files = data / f"cohort/images/{case}_0000.nii.gz", data / f"cohort/labels/{case}.nii.gz"
    first = abdomenct.find_places(*files)[0]
    assert first.is_serious and math.dist(first.position_ras, tumour_ras) < 25
    assert "liver" in (first.organ, first.to_organ)


def test_a_tumour_that_hangs_from_the_liver_is_found_with_none_of_it_labelled_as_pancreas(data):
    scan = read_scan(data / "cohort/images/hcc_009_0000.nii.gz")
    labels = read_labels(data / "cohort/labels/hcc_009.nii.gz", SCHEME).aligned_to(scan)
    labels.voxels_kji[labels.voxels_kji == PANCREAS.value] = 0
    places = places_to_check(scan, labels, SCHEME)[:3]
    assert any(place.is_serious and math.dist(place.position_ras, (17, 51, -384)) < 25 for place in places)


def test_a_lesion_is_stroked_from_end_to_end_and_stays_serious_until_all_of_it_is_added():
    scan, labels, lesion = with_lesion_left_out()
    earlier = Found(places_to_check(scan, labels, SCHEME), labels)
    place = earlier.places[0]
    stroke_kji = np.rint([voxel_at(scan.ijk_to_ras, point_ras) for point_ras in place.stroke_ras]).astype(int)
    assert place.is_serious and place.repair == Repair.ADD and len(stroke_kji) > 1 and lesion[*stroke_kji.T].all()

    def serious(added, earlier):
        edited = labels.with_voxels(np.where(added, np.uint8(LIVER.value), labels.voxels_kji))
        return [
            place for place in places_to_check(scan, edited, SCHEME, None, [LIVER], earlier=earlier) if place.is_serious
        ]

    inner = lesion & (ndimage.distance_transform_edt(labels.voxels_kji != LIVER.value, scan.spacing_kji_mm) < 19)
    assert not serious(inner, None)  # The indentation is now too shallow.
    assert (lesion & ~inner)[serious(inner, earlier)[0].voxel_kji(scan)]
    assert not serious(lesion, earlier)


def test_a_part_that_is_cut_off_from_its_organ_is_neither_removed_nor_given_away():
    scan, labels = abdomen(step=2)
    last_i = np.argwhere(labels.voxels_kji == LIVER.value)[:, 2].max()
    cut = without(labels, LIVER, np.s_[:, :, last_i - 4 : last_i - 2])
    parts = [place for place in places_to_check(scan, cut, SCHEME, None, [LIVER]) if place.kind in ("island", "split")]
    assert parts and not any(place.repair for place in parts)


def test_fat_in_a_kidneys_label_is_a_place_that_submitting_does_not_ask_about():
    scan, labels = abdomen(step=2)
    kidney = SCHEME.find("kidney")
    scan.voxels_kji[fat := ball(scan, deepest_kji(scan, labels.voxels_kji == kidney.value), 11)] = -90
    labels.voxels_kji[fat] = kidney.value
    place = next(place for place in places_to_check(scan, labels, SCHEME, None, [kidney]) if place.kind == "fat")
    assert fat[place.voxel_kji(scan)] and not (place.is_serious or place.repair)


def test_a_gallbladder_and_a_porta_hepatis_are_not_serious(data):
    files = data / "cohort/images/hcc_002_0000.nii.gz", data / "cohort/labels/hcc_002.nii.gz"
    assert not any(place.is_serious for place in abdomenct.find_places(*files))


def test_drafting_keeps_an_uncertainty_that_fits_the_draft(tmp_path, run):
    write_volume(scan_path := tmp_path / "scans/a.nii", abdomen(step=2)[0].reoriented("IPL"))
    scan, output = read_scan(scan_path), tmp_path / "a.nii.gz"
    project = abdomenct.init_project(tmp_path / "project", Source(scan_path.parent)).project
    abdomenct.draft_project(project.folder, "starter")
    assert run("segment", scan_path, "-o", output, "--model", "starter", "--uncertainty")[0] == 0
    liver = read_labels(output, SCHEME).aligned_to(scan).voxels_kji == LIVER.value
    for uncertainty in (kept_uncertainty(project.case("a")), read_uncertainty(tmp_path / "a.uncertainty.npz")):
        log_odds = uncertainty.on(scan, whole_box(liver.shape), "liver")
        assert np.count_nonzero((log_odds > 0) != liver) < 0.02 * liver.sum()
    assert not abdomenct.check_project(project.folder)
    status, out, _ = run("places", scan_path, output, "--progress", "json")
    assert status == 0 and any("unsure" in json.loads(line).get("kind", "") for line in out.splitlines())

    (project.folder / "uncertainty/a.npz").write_bytes(b"PK cut short")
    assert kept_uncertainty(project.case("a")) is None


def test_an_uncertainty_serves_only_its_draft_and_corrections_of_it(tmp_path):
    scan, labels = abdomen(step=3)
    other = labels.with_voxels(labels.voxels_kji * (labels.voxels_kji != PANCREAS.value))
    write_volume(tmp_path / "scans/a.nii", scan)
    write_volume(tmp_path / "labels/a.nii", other)
    case = abdomenct.init_project(tmp_path / "project", Source(tmp_path / "scans")).project.case("a")

    def save(state, origin, parent, voxels):
        return case.history.save(Revision("Ada", state, origin, ["liver"], parent, "starter"), voxels)

    keep_uncertainty(case, save(State.DRAFTED, Origin.MODEL, 0, labels), Uncertainty({"liver": labels}))
    assert kept_uncertainty(case)
    abdomenct.add_cases(case.project.folder, Source(tmp_path / "scans", tmp_path / "labels", replace=True))
    assert case.history.latest().from_file and not kept_uncertainty(case)
    save(State.IN_PROGRESS, Origin.EDITED, 2, other)
    assert not kept_uncertainty(case)
    case.history.restore(1, 3, "Ada")
    assert kept_uncertainty(case)
    save(State.IN_PROGRESS, Origin.EDITED, 4, other)
    assert kept_uncertainty(case)
    save(State.DRAFTED, Origin.MODEL, 5, labels)  # The edit was undone.
    assert kept_uncertainty(case)
    save(State.DRAFTED, Origin.MODEL, 6, other)  # Another draft, which kept no uncertainty.
    assert not kept_uncertainty(case)
    keep_uncertainty(case, save(State.DRAFTED, Origin.MODEL, 0, other), Uncertainty({"spleen": other}))
    assert list(kept_uncertainty(case).log_odds) == ["spleen"]
    case.history.restore(1, 8, "Ada")
    assert list(kept_uncertainty(case).log_odds) == ["liver"]


def test_a_damaged_or_newer_uncertainty_is_named(tmp_path):
    _, labels = abdomen(step=2)
    write_uncertainty(path := tmp_path / "a.npz", Uncertainty({"liver": labels}))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(AbdomenCTError, match=r"a\.npz is damaged"):
        read_uncertainty(path)
    np.savez(path, format_version=2)
    with pytest.raises(AbdomenCTError, match="newer release"):
        read_uncertainty(path)
