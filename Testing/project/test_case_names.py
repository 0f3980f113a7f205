"""Scans, labels and tables find each other however macOS or a spreadsheet has respelt a case's name."""

import csv
import unicodedata
from pathlib import Path

import pytest

from abdomenct import Source, UsageError, add_cases, init_project
from abdomenct.core.evaluation.plan import plan_evaluation
from abdomenct.core.files import write_volume
from support.noise import noise_labels, noise_scan

TYPED = unicodedata.normalize("NFC", "Fall Müller 1.2")
MACOS = unicodedata.normalize("NFD", TYPED)
LABELS = noise_labels(noise_scan())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(scans, table, labels=None):
    for seed, name in enumerate(scans):
        write_volume(f"images/{name}.nii.gz", noise_scan(seed=seed))
    Path("cases.csv").write_text(table, encoding="utf-8")
    return init_project("project", Source("images", labels, "cases.csv")).project


@pytest.mark.parametrize(("scan", "other"), [(MACOS, TYPED), (TYPED, MACOS), (TYPED, MACOS.upper())])
@pytest.mark.parametrize("pattern", ["{}.NII.GZ", "{}_liver.nii", "{}/liver.nii"])
def test_a_scan_finds_its_labels_and_its_row(scan, other, pattern):
    write_volume(path := Path("labels", pattern.format(other)), LABELS.with_voxels(LABELS.voxels_kji % 2))
    path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    project = init([scan], f"case,patient\n{other},{MACOS}\n", "labels")
    assert [(case.name, case.columns, case.history.numbers()) for case in project.cases()] == [
        (scan, {"patient": TYPED}, [1])
    ]


def test_scans_that_come_back_from_macos_are_the_same_cases():
    project = init([TYPED], f"case\n{TYPED}\n")
    Path(f"images/{TYPED}.nii.gz").rename(f"images/{MACOS}.nii.gz")
    assert add_cases("project", Source("images")).new_cases == []
    assert project.case(MACOS).read_scan().fingerprint() == noise_scan().fingerprint()

    write_volume(f"images/more/{TYPED}.nii.gz", noise_scan(seed=1))
    with pytest.raises(UsageError, match="are both case"):
        add_cases("project", Source("images"))


def test_evaluate_pairs_files_and_rows(run):
    for path in (f"truth/{MACOS}.nii", f"model/{TYPED}.nii", "truth/007.nii", "model/007.nii"):
        write_volume(path, LABELS)
    Path("cases.csv").write_text(f"case,annotated_organs\n{TYPED},liver\n7,spleen\n", encoding="utf-8")
    assert run("evaluate", "truth", "model", "-o", "out", "--cases", "cases.csv", "--no-report", "--workers", 1)[0] == 0
    rows = csv.DictReader(Path("out/scores.csv").read_text(encoding="utf-8").splitlines())
    assert {(row["case"], row["organ"], float(row["dsc"])) for row in rows} == {
        ("007", "spleen", 1),
        (MACOS, "liver", 1),
    }


def test_ids_that_a_spreadsheet_stripped_of_zeros_find_their_cases():
    project = init(["000", "007", "08", "8", "100"], "\ufeffStudy;\n;\nCASE;Split\n0;a\n7;b\n;\n8;c\n100;d\n")
    splits = {case.name: case.columns.get("split") for case in project.cases()}
    assert splits == {"000": "a", "007": "b", "08": None, "8": "c", "100": "d"}


@pytest.mark.parametrize(("table", "cause"), [("7,x\n", "may be 007 or 07"), ("a,x\nA,y\n", "gives case 'a' twice")])
def test_a_row_is_never_given_to_a_case_by_guess(table, cause):
    with pytest.raises(UsageError, match=cause):
        init(["007", "07", "a"], f"case,split\n{table}")


def test_a_case_numbered_like_nnunets_channel_keeps_its_labels_row_and_scan():
    for name in ("case_0000", "case_0001"):
        write_volume(f"labels/{name}.nii.gz", LABELS)
    project = init(["case_0000_0000", "case_0001_0000"], "case,split\ncase_0000,test\ncase_0001,train\n", "labels")
    case = project.case("case_0000")
    assert (case.columns, case.history.numbers()) == ({"split": "test"}, [1])
    scans = plan_evaluation("labels", "labels", scans="images").scans
    assert [path.name for path in scans.values()] == ["case_0000_0000.nii.gz", "case_0001_0000.nii.gz"]
