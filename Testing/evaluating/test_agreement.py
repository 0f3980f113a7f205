"""Inter-rater agreement."""

import csv
from unittest.mock import Mock

import numpy as np
import pytest

from abdomenct import Source, Volume, add_cases, assign_cases, init_project, rater_agreement
from abdomenct.core import files
from abdomenct.core.evaluation import scoring
from abdomenct.core.evaluation.lesion_tables import DETECTION_FILE
from abdomenct.core.files import read_volume, write_volume
from abdomenct.core.plausibility.labels import Implausible
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.project.readings import note_unblinded
from abdomenct.project.revisions import State
from support.raters import ANN, BOB, LIVER, blind_project, drawn, read, read_project, reading_of, same
from support.surface_distance_oracle import oracle_metrics


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_two_peoples_kidneys_agree_as_surface_distance_says(data, tmp_path, run):
    expected = {}
    for case in ("kits_00030", "kits_00058"):
        first, second = (read_volume(data / f"pairs/{case}_rater{number}.nii.gz") for number in (1, 2))
        first, second = (volume.with_voxels(volume.voxels_kji.astype(np.uint8)) for volume in (first, second))
        box = grown_box(bounding_box(first.voxels_kji + second.voxels_kji), np.full(3, 4), first.voxels_kji.shape)
        masks = [volume.voxels_kji[box] > 0 for volume in (first, second)]
        hu = np.where(masks[0], 150, np.random.default_rng(0).integers(-150, 80, masks[0].shape)).astype(np.int16)
        write_volume(tmp_path / f"images/{case}.nii", Volume(hu, first.ijk_to_ras))
        for folder, mask in zip(("first", "second"), masks, strict=True):
            write_volume(tmp_path / f"{folder}/{case}.nii", Volume(mask.astype(np.uint8), first.ijk_to_ras))
        expected[case] = oracle_metrics(*masks, first.spacing_kji_mm)
    source = {"images": tmp_path / "images", "label_values": "1=kidney", "organs": "kidney"}
    project = init_project(tmp_path / "project", Source(labels=tmp_path / "first", **source)).project
    add_cases(project.folder, Source(labels=tmp_path / "second", rater="second", first_rater="first", **source))
    assert run("project", "agreement", project.folder, "-o", tmp_path / "out", "--no-report")[0] == 0
    rows = rows_of(tmp_path / "out/scores.csv")
    assert [(row["case"], row["organ"]) for row in rows] == [(case, "kidney") for case in expected]
    for row in rows:
        found = [float(row[metric]) for metric in ("dsc", "nsd", "hd95_mm", "assd_mm")]
        assert found == pytest.approx(expected[row["case"]], abs=1e-6)


def test_each_pair_is_scored_on_what_both_annotated_and_the_report_says_what_may_mislead(tmp_path, monkeypatch):
    project = blind_project(tmp_path, "ab", ["ann", "bob", "<c>"])
    a, b = project.cases()
    for case in (a, b):
        read(case, "ann", ANN, model="starter")
        read(case, "bob", BOB, model="starter" if case is a else "")
    read(a, "<c>", drawn((1, LIVER)), organs=["liver"])
    read(b, "<c>", ANN, State.IN_PROGRESS)
    note_unblinded(a, "bob")
    read(a, "bob", BOB, model="starter")
    agreement = rater_agreement(project.folder, tmp_path / "out")
    assert {(row["method"], row["case"], row["organ"]) for row in rows_of(tmp_path / "out/scores.csv")} == {
        *(("ann vs bob", case, organ) for case in "ab" for organ in ("liver", "spleen")),
        *((f"<c> vs {rater}", "a", "liver") for rater in ("ann", "bob")),
    }
    table = {(row["Pair"], row["Metric"]): row for row in rows_of(tmp_path / "out/agreement.csv")}
    assert table["ann vs bob", "DSC (%)"]["liver"] == f"{100 * 2 * 10 / (10 + 14):.1f} ± 0.0"
    assert [table["<c> vs ann", "DSC (%)"][organ] for organ in ("liver", "spleen")] == ["100.0", ""]
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert (page.count("Worst cases"), page.count("<html"), "<c>" in page) == (3, 1, False)
    for words in ("draft of starter in 1 of 2 cases (a). A shared draft inflates", "it is not blind", "Unfinished"):
        assert words in page and words in " ".join(agreement.warnings)

    spleen = rater_agreement(project.folder, tmp_path / "out", organs=["spleen"], report=False)
    assert {(score.method, score.organ) for score in spleen.scores} == {("ann vs bob", "spleen")}
    monkeypatch.setenv("ABDOMENCT_USER", "<C>")
    assert {score.case for score in rater_agreement(project.folder, tmp_path / "out", report=False).scores} == {"a"}
    assert [bool(reading_of(case, "<c>").records.unblinding) for case in (a, b)] == [True, False]


def test_a_scan_is_read_once_to_check_every_raters_labels_against_it(tmp_path, monkeypatch):
    project = blind_project(tmp_path, "a", ["ann", "bob", "carl"])
    for rater, labels in {"ann": ANN, "bob": BOB, "carl": ANN}.items():
        read(project.case("a"), rater, labels)

    def doubting_bob(labels, _, scan):
        return Implausible("labels off their scan", "It is odd.") if scan and same(labels, BOB) else None

    monkeypatch.setattr(scoring, "check_labels", doubting_bob)
    monkeypatch.setattr(files, "read_labelled_scan", reading := Mock(wraps=files.read_labelled_scan))
    warnings = rater_agreement(project.folder, tmp_path / "out", report=False).warnings
    assert [text for text in warnings if "odd" in text] == ["bob vs carl: a: In the reference, it is odd."]
    assert reading.call_count == 1


def test_a_models_scores_stand_beside_the_raters_on_the_same_cases(tmp_path):
    project = read_project(tmp_path, "ab")
    assign_cases(project.folder, ["carl"], ["b"], blind=True)
    for name in "ab":
        write_volume(tmp_path / f"net/{name}.nii", ANN)
    table = rater_agreement(project.folder, tmp_path / "out", [tmp_path / "net"], report=False).table()
    liver = {pair: cell for pair, metric, cell, _ in table if metric == "DSC (%)"}
    assert liver == {"ann vs bob": "83.3 ± 0.0", "ann vs net": "100.0 ± 0.0", "bob vs net": "83.3 ± 0.0"}


def test_lesions_are_matched_one_by_one(tmp_path):
    project = blind_project(tmp_path, scheme="abdomenct1k-tumours")
    tumour, organs = project.scheme.find("liver tumour").value, ["liver", "liver tumour"]
    shared = (1, LIVER), (tumour, np.s_[3:5, 5:8, 5:8])
    read(project.case("a"), "ann", drawn(*shared, (tumour, np.s_[7:9, 14:17, 8:11])), organs=organs)
    read(project.case("a"), "bob", drawn(*shared), organs=organs)
    agreement = rater_agreement(project.folder, tmp_path / "out", report=False)
    assert agreement.table()[1] == ["ann vs bob", "DSC (%)", "100.0", "66.7"]
    overall = rows_of(tmp_path / "out" / DETECTION_FILE)[0]
    assert (overall["detected"], overall["missed"]) == ("1", "1")


def test_without_two_finished_readings_nothing_is_written(tmp_path, run):
    project = blind_project(tmp_path)
    read(project.case("a"), "ann", ANN)
    status, _, errors = run("project", "agreement", project.folder, "-o", tmp_path / "out")
    assert (status, "a (bob)" in errors, (tmp_path / "out").exists()) == (2, True, False)
