import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import abdomenct
from abdomenct import Volume, load_scheme, read_labels, read_scan
from abdomenct.core.files import write_volume
from abdomenct.core.resampling import bounding_box
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.project.project import Case
from abdomenct.project.revisions import State
from abdomenct.screening import folder as screening_module
from abdomenct.screening.checks import check_slices
from abdomenct.screening.crops import CaseGrids, Crop
from abdomenct.screening.features import SUSPECT
from abdomenct.screening.folder import Screening
from abdomenct.screening.measurements import MeasuredCase, measure_case
from abdomenct.screening.morphology import dilated, eroded
from abdomenct.screening.ranking import SUSPECT_SCORE, check_case, rank
from abdomenct.screening.report import ScreeningReport
from abdomenct.screening.verdicts import label_digest, mark_right, patch_digest, unmark_right
from support.planting import plant_one, points_into
from support.projects import edit, small_project
from support.screening import KIDNEY, LIVER, PANCREAS, SCHEME, SPLEEN, abdomen, project_of, without


def suspects(scan, labels, scheme=SCHEME):
    ranked = rank([MeasuredCase("a", "", measure_case(scan, labels, scheme, scheme.organs))], scheme)
    return {it.organ: it for it in ranked if it.score >= SUSPECT_SCORE}


def rows(folder):
    with (folder / "findings.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def real(data):
    scan = read_scan(data / "cohort/images/crlm_1006_0000.nii.gz")
    return scan, read_labels(data / "cohort/labels/crlm_1006.nii.gz", SCHEME).aligned_to(scan)


@pytest.mark.parametrize(
    ("organ", "kind", "words"),
    [
        (SPLEEN, "missing", "No spleen"),
        (KIDNEY, "missing", "t kidney is labelled"),
        (KIDNEY, "skipped", "skipped on 2 axial slices"),
        (LIVER, "hole", "has a hole"),
        (PANCREAS, "island", "A separate component"),
        (SPLEEN, "cut", "ends flat"),
        (SPLEEN, "mirrored", "mirrored"),
        (LIVER, "swapped", "may be swapped"),
        (SPLEEN, "swollen", "fat, gas or bone"),
    ],
)
def test_each_kind_of_error_in_a_real_scan_is_named_and_pointed_at(real, organ, kind, words):
    wrong, errors = plant_one("a", *real, organ, kind, 1, np.random.default_rng(3), SCHEME)
    (error,) = (error for error in errors if error.organ == organ.name)
    found = suspects(real[0], wrong)
    assert words in found[organ.name].reason
    assert set(found) <= {error.organ for error in errors}
    assert points_into(error, wrong, found[organ.name].place_ras, within_mm=25 if kind == "missing" else 5)


@pytest.mark.parametrize(
    ("name", "kind", "organs"), [("ircad_17", "people", [LIVER]), ("hcc_011", "model", SCHEME.organs)]
)
def test_good_labels_at_full_resolution_raise_no_question(data, tmp_path, name, kind, organs):
    scan = read_scan(data / f"full/{name}_ct.nii.gz")
    labels = read_labels(data / f"full/{name}_{kind}.nii.gz", SCHEME).aligned_to(scan)
    case = project_of(tmp_path, {"a": abdomen(step=3)}).case("a")
    assert check_case(case, scan, labels, organs) == []


@pytest.mark.parametrize("kept", [np.s_[:62], np.s_[45:], np.s_[30:70], np.s_[72:]])
def test_what_the_scans_own_edge_cuts_off_is_no_error(kept):
    scan, labels = abdomen()
    assert suspects(*(Volume(it.voxels_kji[kept], it.ijk_to_ras) for it in (scan, labels))) == {}
    if kept.stop == 62:  # The same cut, made in the label alone.
        assert "ends flat" in suspects(scan, without(labels, LIVER, np.s_[62:]))["liver"].reason


@pytest.mark.parametrize(("beyond_hu", "is_cut"), [(100, False), (10, True), (190, True)])
def test_the_liver_above_a_kidney_with_a_cyst_is_like_neither_of_its_tissues(beyond_hu, is_cut):
    mask = np.zeros((30, 40, 40), bool)
    mask[:20, 10:30, 10:30] = True
    hu = np.where(mask, np.where(np.arange(40) < 20, 10, 190), beyond_hu)
    hu += np.random.default_rng(0).integers(-10, 11, hu.shape)
    crop = Crop.around(Volume(hu.astype(np.int16), np.diag([2.0, 2, 2, 1])), bounding_box(mask))
    flat = [found for found in check_slices(crop, mask[crop.box], "kidney") if "axial" in found.reason]
    assert any(found.strength >= SUSPECT for found in flat) == is_cut


def test_left_and_right_kidney_swapped_in_a_scheme_with_both():
    scheme, (scan, labels) = load_scheme("flare22"), abdomen()
    value_of = np.array([0, *(scheme.find(name).value for name in ("liver", "left kidney", "spleen", "pancreas"))])
    voxels = value_of[labels.voxels_kji].astype(np.uint8)
    left_half = voxels[..., :72]
    left_half[left_half == value_of[2]] = scheme.find("right kidney").value
    found = suspects(scan, labels.with_voxels(voxels), scheme)
    assert all("swapped" in found[scheme.find(f"{side} kidney").name].reason for side in ("left", "right"))


@pytest.mark.parametrize("seed", range(12))
def test_dabs_and_dropped_slices_anywhere_are_scored(seed):
    random, (scan, labels) = np.random.default_rng(seed), abdomen(step=2)
    voxels = labels.voxels_kji
    for _ in range(3):
        np.moveaxis(voxels, random.integers(3), 0)[random.integers(50) :: random.integers(2, 60)] = 0
        corner, size = random.integers(0, voxels.shape), random.integers(1, 8, 3)
        voxels[tuple(map(slice, corner, corner + size))] = random.integers(1, 5)
    spacing_mm = [*random.uniform(0.5, 3, 2), random.uniform(0.5, 6), 1]
    scan, labels = (Volume(it.voxels_kji, np.diag(spacing_mm)) for it in (scan, labels))
    ranked = rank([MeasuredCase("a", "", measure_case(scan, labels, SCHEME, SCHEME.organs))], SCHEME)
    assert [0 <= it.score < 1 and np.isfinite(it.place_ras).all() for it in ranked] == [True] * 4


def test_a_label_that_is_too_small_all_round_stands_out_beside_other_cases(real):
    wrong, _ = plant_one("a", *real, LIVER, "shrunken", 2, np.random.default_rng(3), SCHEME)
    right, shrunken = (measure_case(real[0], labels, SCHEME, [LIVER]) for labels in (real[1], wrong))
    first = rank([MeasuredCase(str(index), "", right if index else shrunken) for index in range(12)], SCHEME)[0]
    assert (first.case, "continues outside" in first.reason) == ("0", True)


def test_a_missing_kidney_is_pointed_at_although_the_other_holds_some_fat():
    scan, labels = abdomen()
    labels = without(labels, KIDNEY, np.s_[..., :72])
    labels.voxels_kji[32:35, 40:43, 92:95] = KIDNEY.value
    assert suspects(scan, labels)["kidney"].place_ras[0] < -40


def test_a_dab_on_one_distant_slice_is_an_island():
    scan, labels = abdomen()
    labels.voxels_kji[5, 50:55, 70:75] = SPLEEN.value
    assert suspects(scan, labels)["spleen"].kind == "island"


def test_an_unknown_organ_is_only_missed_where_most_cases_have_it():
    scheme, (scan, labels) = LabelScheme("own", (Organ(3, "stent", (1, 1, 1)),)), abdomen(step=3)
    has, lacks = (measure_case(scan, it, scheme, scheme.organs) for it in (labels, without(labels, SPLEEN, np.s_[:])))
    for count, is_suspect in ((1, True), (20, False)):
        cases = [MeasuredCase(str(index), "", lacks if index < count else has) for index in range(30)]
        assert (rank(cases, scheme)[0].score >= SUSPECT_SCORE) == is_suspect


def test_a_draft_stays_in_the_list_while_it_is_corrected_but_a_new_drawing_is_not_in_it(tmp_path):
    project = small_project(tmp_path, labelled="", unlabelled="ab")
    for name, states in (("a", [State.DRAFTED, State.IN_PROGRESS]), ("b", [State.IN_PROGRESS])):
        for parent, state in enumerate(states):
            project.case(name).history.save(edit("someone", parent, state), abdomen(step=3)[1])
    assert [bool(screening_module.revision_to_screen(case)) for case in project.cases()] == [True, False]


def test_attenuation_is_judged_within_a_phase():
    def measured(name, phase, enhancement_hu):
        scan, labels = abdomen(step=2)
        scan = scan.with_voxels(scan.voxels_kji + (labels.voxels_kji == SPLEEN.value) * np.int16(enhancement_hu))
        return MeasuredCase(name, phase, measure_case(scan, labels, SCHEME, [SPLEEN]))

    bright, dark = measured("", "portal", 60), measured("", "unenhanced", -85)
    peers = [MeasuredCase(f"{it.phase}{index}", it.phase, it.organs) for it in (bright, dark) for index in range(30)]
    first, second, *_ = rank([*peers, MeasuredCase("odd", "portal", dark.organs)], SCHEME)
    assert (first.case, first.kind) == ("odd", "attenuation")
    assert "unusually dark" in first.reason
    assert second.score < SUSPECT_SCORE


@pytest.mark.parametrize(("orientation", "slices"), [("LPS", (70, 71)), ("RPI", (36, 37)), ("IPL", (36, 37))])
def test_the_slice_is_counted_in_the_scans_own_file(tmp_path, run, orientation, slices):
    scan, labels = abdomen()
    project = project_of(tmp_path, {"=a<b>": (scan, without(labels, LIVER, np.s_[70:72]))}, orientation=orientation)
    before = {path: path.read_bytes() for path in project.folder.rglob("revisions/*/*")}

    status, output, _ = run("screen", project.folder, "-o", tmp_path / "out", "--checks-only")

    first, *others = rows(tmp_path / "out")
    assert (status, list(first)[:5]) == (0, ["case", "organ", "score", "reason", "slice"])
    assert (first["case"], first["organ"]) == ("'=a<b>", "liver")
    assert int(first["slice"]) in slices
    assert first["slice"] == first["i" if orientation == "IPL" else "k"]
    assert [float(row["score"]) < SUSPECT_SCORE for row in others] == [True] * 3
    assert "Suspect labels: 1 of 4" in output
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert (report.count("<img "), "<b>=a&lt;b&gt;</b>" in report) == (4, True)
    assert before == {path: path.read_bytes() for path in project.folder.rglob("revisions/*/*")}


def test_a_scan_is_read_once_with_its_pictures_and_a_report_lists_all_of_ten_thousand_findings(tmp_path, monkeypatch):
    scan, labels = abdomen(step=4)
    project, reads = project_of(tmp_path, {"a": (scan, without(labels, SPLEEN, np.s_[:]))}), []
    for method in ("read_scan", "read_scan_to_show"):
        monkeypatch.setattr(Case, method, lambda case: reads.append(case) or read_scan(case.scan_path))
    report = ScreeningReport(screening := Screening(tmp_path / "out", project))
    screening.run_checks(report=report.html)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert (len(reads), page.count("<img ")) == (1, 4)

    shutil.rmtree(tmp_path / "out/steps/pictures")
    assert (ScreeningReport(screening).html(screening.findings()), len(reads)) == (page, 2)

    first = screening.findings()[0]
    page = report.html([replace(first, slice=number) for number in range(10_000)])
    assert (page.count("<img "), page.count("<tr><td>"), page.count("<details open>")) == (100, 9900, 1)
    assert "<summary>9601 to 10000: " in page


def test_only_the_highest_scores_are_drawn_ahead(tmp_path, monkeypatch):
    scan, labels = abdomen(step=4)
    project, drawn = project_of(tmp_path, {"a": (scan, without(labels, SPLEEN, np.s_[:]))}), []
    monkeypatch.setattr("abdomenct.screening.report._MOST_DRAWN_AHEAD", 1)
    monkeypatch.setattr("abdomenct.screening.report.slice_picture", lambda axial, _: drawn.append(axial) or "")
    ScreeningReport(screening := Screening(tmp_path / "out", project))
    screening.run_checks()
    assert [axial.reference.any() for axial in drawn] == [False]  # The missing spleen.


@pytest.mark.parametrize("shape", [(7, 8, 9), (1, 6, 2)])
def test_erosion_and_dilation_are_scipys(shape):
    mask = np.random.default_rng(0).random(shape) < 0.85
    assert np.array_equal(dilated(~mask), ndimage.binary_dilation(~mask))
    assert np.array_equal(eroded(mask), ndimage.binary_erosion(mask))
    assert np.array_equal(eroded(mask, from_edge=False), ndimage.binary_erosion(mask, border_value=1))


@pytest.mark.parametrize("orientation", ["RAS", "LPS", "IPL"])
def test_a_labels_box_gives_the_digest_and_the_coarse_labels_of_the_whole_scan(orientation):
    voxels_kji = np.zeros((9, 20, 23), np.uint8)
    voxels_kji[3:8, 5:17, 4:15] = np.random.default_rng(0).integers(0, 3, (5, 12, 11))
    upright = Volume(voxels_kji, np.diag([0.8, 0.6, 1.2, 1]))
    grids = CaseGrids(*[upright.reoriented(orientation)] * 2, SCHEME)
    assert np.array_equal(grids.coarse_labels_kji, voxels_kji[::2, ::4, ::3])
    for organ in (LIVER, SPLEEN):
        assert patch_digest(grids.given_voxels_of(organ)) == label_digest(organ.mask_in(voxels_kji))


@pytest.mark.parametrize("spacing_ijk_mm", [(0.8, 0.6, 1.2), (1.2, 3, 5)])
def test_the_coarse_scan_is_scipys_mean_filter_in_plane(spacing_ijk_mm):
    scan = Volume(np.random.default_rng(0).integers(-1000, 1000, (45, 21, 22), np.int16), np.diag([*spacing_ijk_mm, 1]))
    grids = CaseGrids(scan, scan.with_voxels(np.zeros(scan.voxels_kji.shape, np.uint8)), SCHEME)
    assert not grids.coarse_crop(np.s_[8:9, 0:1, 0:1]).scan.voxels_kji[[0, -1]].any()  # Only what is asked for is made.
    coarse = grids.coarse_crop(np.s_[0:45, 0:1, 0:1]).scan
    k, j, i = np.rint(coarse.spacing_kji_mm / scan.spacing_kji_mm).astype(int)
    assert np.array_equal(
        coarse.voxels_kji, ndimage.uniform_filter(scan.voxels_kji, (1, j, i), np.float32)[::k, ::j, ::i]
    )


def test_only_changed_cases_are_measured_again_and_a_verdict_holds_until_its_label_changes(tmp_path, monkeypatch):
    scan, labels = abdomen(step=2)
    no_spleen = without(labels, SPLEEN, np.s_[:])
    project = project_of(tmp_path, {"a": (scan, no_spleen), "b": abdomen(1, step=2)})
    case, measured = project.case("a"), []
    monkeypatch.setattr(screening_module, "measure_case", lambda *it: measured.append(1) or measure_case(*it))

    def listed():
        screening = Screening(tmp_path / "out", project)
        screening.run_checks()
        return {(it.case, it.organ): it for it in screening.open_findings()}

    finding = listed()["a", SPLEEN]
    mark_right(case, SPLEEN, finding.label_digest, "reviewer")
    assert finding.is_suspect
    assert ("a", SPLEEN) not in listed()
    case.history.save(edit("reviewer", 1, State.APPROVED), no_spleen.reoriented("IPL"))
    assert ("a", SPLEEN) not in listed()
    assert len(measured) == 2

    case.history.save(edit("reviewer", 2), without(no_spleen, LIVER, np.s_[35]))
    assert (("a", SPLEEN) in listed(), listed()["a", LIVER].is_suspect) == (False, True)
    case.history.save(edit("reviewer", 3), without(labels, SPLEEN, np.s_[35:]))
    assert listed()["a", SPLEEN].is_suspect
    assert len(measured) == 4
    case.history.save(edit("reviewer", 4, State.SENT_BACK), labels)
    case.history.save(edit("annotator", 5), labels)
    assert {name for name, _ in listed()} == {"b"}


def test_a_verdict_on_a_vanished_share_fails_and_does_not_rebuild_it(tmp_path):
    project = project_of(tmp_path, {"a": abdomen(step=4)})
    case = project.case("a")
    shutil.rmtree(project.folder)
    with pytest.raises(FileNotFoundError):
        mark_right(case, SPLEEN, "digest", "reviewer")
    with pytest.raises(FileNotFoundError):
        unmark_right(case, SPLEEN, "digest")
    assert not project.folder.exists()


@pytest.mark.parametrize("during", ["screening.folder.measure_case", "screening.report.slice_picture"])
def test_a_screening_inside_a_share_that_vanishes_does_not_rebuild_it(tmp_path, run, monkeypatch, during):
    project = project_of(tmp_path, {"a": abdomen(step=4)})

    def vanish(*arguments):
        shutil.rmtree(project.folder)
        return measure_case(*arguments) if "measure" in during else ""

    monkeypatch.setattr(f"abdomenct.{during}", vanish)
    status, _, err = run("screen", project.folder, "-o", project.folder / "screening", "--checks-only")
    assert status == 1 and "project.json: No such file" in err
    assert not project.folder.exists()


def test_a_bad_case_is_reported_and_an_edited_list_is_kept(tmp_path, run):
    project = project_of(tmp_path, {name: abdomen(seed, step=3) for seed, name in enumerate("abc")})
    (tmp_path / "images/a.nii").unlink()
    empty = abdomen(1, step=3)[1]
    project.case("b").history.save(edit("someone", 1, State.SUBMITTED), empty.with_voxels(empty.voxels_kji * 0))
    arguments = "screen", project.folder, "-o", tmp_path / "out", "--checks-only"

    status, _, errors = run(*arguments)
    assert (status, "a is not screened. The scan of a is no longer at" in errors) == (1, True)
    assert next(row["reason"] for row in rows(tmp_path / "out") if row["case"] == "b").startswith("No ")
    assert len(rows(tmp_path / "out")) == 8

    write_volume(tmp_path / "images/a.nii", abdomen(0, step=3)[0].reoriented("LPS"))
    (tmp_path / "out/findings.csv").write_text("my notes")
    assert (run(*arguments)[0], (tmp_path / "out/findings.csv").read_text()) == (2, "my notes")
    assert (run(*arguments, "--overwrite")[0], len(rows(tmp_path / "out"))) == (0, 12)

    shutil.rmtree(project.folder)
    other = project_of(tmp_path, {"a": abdomen(step=3)})
    with pytest.raises(abdomenct.UsageError, match="another project"):
        abdomenct.screen(other.folder, tmp_path / "out", checks_only=True)
