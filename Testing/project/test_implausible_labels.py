"""The plausibility check on import, in a project's check and in an evaluation."""

import numpy as np
import pytest
from scipy import ndimage

import abdomenct
from abdomenct import AbdomenCTWarning, Source, Volume, load_scheme, read_labels, read_scan
from abdomenct.core.files import write_volume
from abdomenct.core.plausibility.sampling import sampled
from abdomenct.core.plausibility.turns import FLIPS, MIRRORED, turned
from abdomenct.screening.folder import revision_to_screen


@pytest.fixture(scope="module")
def patient(data):
    scan = read_scan(data / "cohort/images/crlm_1006_0000.nii.gz")
    return sampled(scan), sampled(read_labels(data / "cohort/labels/crlm_1006.nii.gz", load_scheme()).aligned_to(scan))


def mirrored(labels):
    return labels.with_voxels(labels.voxels_kji[..., ::-1])


def renumbered(labels, values):
    return labels.with_voxels(np.array([0, *values], np.uint8)[labels.voxels_kji])


def in_centimetres(volume):
    """As voxels of 2 mm would be."""
    return Volume(volume.voxels_kji, volume.ijk_to_ras * (0.04, 0.04, 0.04, 1))


def data_set(folder, scan, labels):
    write_volume(folder / "images/a.nii", scan)
    write_volume(folder / "labels/a.nii", labels)
    return {"images": folder / "images", "labels": folder / "labels"}


@pytest.mark.parametrize(
    ("spoil", "kind"),
    [
        (lambda scan, labels: (scan, mirrored(labels)), "labels off their scan"),
        (lambda scan, labels: (mirrored(scan), labels), "labels off their scan"),
        (lambda scan, labels: (turned(scan, FLIPS[2]), turned(labels, FLIPS[2])), "wrong orientation"),
        (lambda scan, labels: (scan, renumbered(labels, (3, 2, 1, 4))), "other label values"),
    ],
)
def test_implausible_labels_are_kept_but_not_taken_as_finished(patient, tmp_path, spoil, kind):
    source = data_set(tmp_path, *spoil(*patient))
    with pytest.warns(AbdomenCTWarning, match="in progress"):
        added = abdomenct.init_project(tmp_path / "project", Source(**source))
    case = added.project.case("a")

    [problem] = abdomenct.check_project(added.project.folder)
    assert problem.kind == kind
    assert [problem.message in warning for warning in added.warnings] == [True]
    assert (case.history.latest().state, case.history.latest().comment) == ("in progress", problem.message)
    assert revision_to_screen(case)

    for replace, state in ((False, "in progress"), (True, "submitted"), (False, "submitted")):
        with pytest.warns(AbdomenCTWarning):
            abdomenct.add_cases(added.project.folder, Source(**source, replace=replace))
        assert case.history.latest().state == state


def test_a_table_confirms_situs_inversus(patient, tmp_path):
    (tmp_path / "cases.csv").write_text("case,orientation\na,Header\n")
    source = data_set(tmp_path, *(turned(volume, MIRRORED) for volume in patient))
    added = abdomenct.init_project(tmp_path / "project", Source(**source, cases=tmp_path / "cases.csv"))
    assert (added.warnings, added.project.case("a").history.latest().state) == ([], "submitted")
    assert abdomenct.check_project(added.project.folder) == []


def test_centimetres_are_refused_on_import_in_the_check_and_in_an_evaluation(run, patient, tmp_path):
    source = data_set(tmp_path, *map(in_centimetres, patient))
    status, _, err = run("project", "init", tmp_path / "p", "--images", source["images"], "--labels", source["labels"])
    assert (status, "centimetres" in err) == (1, True)
    assert "wrong length unit" in [problem.kind for problem in abdomenct.check_project(tmp_path / "p")]
    status, _, err = run("evaluate", source["labels"], source["labels"], "-o", tmp_path / "scores", "--no-report")
    assert (status, "centimetres" in err) == (1, True)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda labels: (labels, mirrored(labels)), "only with left and right swapped"),
        (lambda labels: (labels, renumbered(labels, (1, 2, 4, 3))), "value 4 is the reference's spleen"),
        (lambda labels: [turned(labels, FLIPS[3])] * 2, "head and feet swapped"),
        (lambda labels: [Volume(labels.voxels_kji.repeat(3, 0).repeat(3, 1).repeat(3, 2), np.eye(4))] * 2, "1 x 1 x 1"),
        (lambda labels: (labels, renumbered(labels, (1, 2, 0, 0))), None),
    ],
)
def test_an_evaluation_names_the_mistake_behind_its_scores(patient, tmp_path, spoil, cause):
    for name, labels in zip(("reference", "prediction"), spoil(patient[1]), strict=True):
        write_volume(tmp_path / name / "a.nii", labels)
    folders, heard = [tmp_path / name for name in ("reference", "prediction", "scores")], []
    evaluation = abdomenct.evaluate(*folders, report=False, progress=abdomenct.Progress(heard.append))
    assert [cause in warning for warning in evaluation.warnings] == ([True] if cause else [])
    assert evaluation.warnings == [event.message for event in heard if event.kind == "warning"]


def test_an_evaluation_checks_the_reference_against_its_scan(patient, tmp_path):
    images, labels = data_set(tmp_path, mirrored(patient[0]), patient[1]).values()
    [warning] = abdomenct.evaluate(labels, labels, tmp_path / "scores", scans=images, report=False).warnings
    assert "left and right swapped" in warning


def test_labels_that_are_merely_poor_import_as_finished_and_the_check_finds_them(patient, tmp_path):
    scan, labels = patient
    leaking_kji = np.where(ndimage.binary_dilation(labels.voxels_kji == 3, iterations=3), 3, labels.voxels_kji == 1)
    source = data_set(tmp_path, scan, labels.with_voxels(leaking_kji.astype(np.uint8)))
    project = abdomenct.init_project(tmp_path / "project", Source(**source)).project
    assert project.case("a").history.latest().state == "submitted"
    assert [problem.kind for problem in abdomenct.check_project(project.folder)] == ["labels off their scan"]
