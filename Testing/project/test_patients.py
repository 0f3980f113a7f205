"""Which cases are one patient's, and what rests on that."""

import json
import shutil
from pathlib import Path

import pytest

import abdomenct
from abdomenct import UsageError
from abdomenct.core.evaluation.plan import plan_evaluation
from abdomenct.core.patients.grouping import find_patients, nnunet_splits
from abdomenct.project.patients import project_patients
from abdomenct.project.project import Project
from abdomenct.project.training_cases import training_cases
from abdomenct.screening.fold_plan import plan_cross_validation
from abdomenct.screening.folder import Screening
from abdomenct.screening.requests import ScreenRequest
from support.benchmarks import tiny_project
from support.dicom_project import dicom_project
from support.generated_dicom import save_series
from support.noise import noise_scan

STUDY = "1.2.3.4"


def joined(patients):
    return " ".join("".join(group) for group in patients.groups)


def with_id(patient_id, count=1, **fields):
    return [{"PatientID": patient_id, **fields}] * count


def each(patient_id, field, *values):
    return [{"PatientID": patient_id, field: value} for value in values]


@pytest.fixture
def leaking(tmp_path):
    """a and b are two studies of one patient."""
    ids = {"a": "MRN-7351", "b": "MRN-7351", "c": "MRN-9024"}
    table = "case,split\na,train\nb,test\nc,train\n"
    return dicom_project(tmp_path, table, **{name: {"PatientID": written} for name, written in ids.items()})


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (with_id("7", 2), "ab"),
        (with_id("mr 7") + with_id("MR 7") + with_id("0012") + with_id("12"), "ab cd"),
        (with_id("7", 6) + with_id("8"), "abcdef g"),
        (with_id("ALICE", 3) + with_id("BOB"), "abc d"),
        (with_id("0", 2) + with_id("1"), "ab c"),
        (with_id("anon0", 2) + with_id("anon1"), "ab c"),
        # One patient's follow-ups: older, married, and with a birth date that one anonymiser blanked.
        (each("7", "PatientAge", "050Y", "058Y", "000Y") + with_id("8"), "abc d"),
        (each("7", "PatientName", "Doe^Jane", "JANE^DOE^A", "Roe^Jane") + with_id("8"), "abc d"),
        (each("7", "PatientBirthDate", "19500304", "19000101", "") + with_id("8"), "abc d"),
        (each("7", "IssuerOfPatientID", "HOSP", "HOSP_PACS", "") + with_id("8"), "abc d"),
        (each("7", "IssuerOfPatientID", "HOSP", "HOSP_PACS"), "ab"),
        # Constants, by their form.
        *((with_id(word, 2) + with_id("8"), "a b c") for word in ("", "ANONYMOUS", "Anon_Patient", "000", "XXXX", "-")),
        (with_id("MASQUE", 3) + with_id("8"), "a b c d"),
        # Constants, by the evidence.
        (with_id("Z9", 3), "a b c"),
        (each("Z9", "PatientSex", "M", "M", "F") + with_id("8"), "a b c d"),
        (each("Z9", "PatientAge", "031Y", "077Y"), "a b"),
        (each("Z9", "PatientName", "P^1", "P^2", "P^3") + with_id("8"), "a b c d"),
        # One number from two hospitals.
        (each("7", "PatientBirthDate", "19500304", "19500304", "19711130"), "ab c"),
        (
            with_id("7", PatientBirthDate="19500304", IssuerOfPatientID="North")
            + each("7", "PatientBirthDate", "19500304", "19711130"),
            "ab c",
        ),
        (each("7", "IssuerOfPatientID", "North", "South", "South"), "a bc"),
        # The series of one study, and a constant for its UID.
        (with_id("ANON", 2, StudyInstanceUID=STUDY) + with_id("ANON"), "ab c"),
        ([{"PatientID": f"{n}", "SeriesNumber": n, "StudyInstanceUID": STUDY} for n in (1, 2, 3)], "abc"),
        ([{"PatientID": f"{n}", "StudyInstanceUID": STUDY} for n in (1, 1, 2, 3)], "ab c d"),
        (with_id("", 3, StudyInstanceUID=STUDY), "a b c"),
    ],
)
def test_dicom_headers_join_one_patients_scans_and_no_others(tmp_path, headers, expected):
    files = {name: [tmp_path / name] for name in "abcdefg"[: len(headers)]}
    for name, fields in zip(files, headers, strict=True):
        save_series(tmp_path / name, noise_scan((1, 2, 2)), **fields)
    assert joined(find_patients({name: {} for name in files}, files, "salt")) == expected


@pytest.mark.parametrize(("others", "expected"), [("d", "a b c d"), ("def", "abc d e f")])
def test_the_only_dicom_id_is_a_constant_unless_most_scans_are_no_dicom(tmp_path, others, expected):
    for name in "abc":
        save_series(tmp_path / name, noise_scan((1, 2, 2)), PatientID="Z9")
    files = {name: [tmp_path / name] for name in "abc" + others}
    patients = find_patients({name: {} for name in files}, files, "salt")
    assert joined(patients) == expected
    assert f"Nothing names the patient of {len(expected.replace('abc', '').split())} cases" in patients.basis


def test_the_table_shows_a_constant_and_joins_a_converted_scan_but_parts_no_pair(tmp_path):
    ids = {"a": "Z9", "b": "Z9", "c": "Z9", "d": "MR-77", "e": "MR-77"}
    for name, written in ids.items():
        save_series(tmp_path / name, noise_scan((1, 2, 2)), PatientID=written)
    table = {name: {"subject": name} for name in ids} | {"f": {"mrn": "mr-77"}}
    patients = find_patients(table, {name: [tmp_path / name] for name in ids}, "salt")
    assert joined(patients) == "a b c def"
    assert "PatientID of a, b, c is not taken to be one patient's: the table or" in patients.basis


@pytest.mark.parametrize(
    "heading",
    [
        *("patient", "PatientID", "Patient ID", "patient_id", "Patient-Nr.", "Patient #", "pat_no", "pid", "MRN"),
        *("subject", "Subject ID", "participant_id", "Medical record number", "anon_patient_id", "Patient's Name"),
    ],
)
def test_the_column_has_many_names(heading):
    cells = {"a": "007", "b": "7\N{ZERO WIDTH SPACE}", "c": "8", "d": "n/a", "e": "N/A", "f": "", "g": ""}
    patients = find_patients({name: {heading.lower(): cell} for name, cell in cells.items()}, {}, "salt")
    assert joined(patients) == "ab c d e f g"
    assert f"column '{heading.lower()}' (3 cases). Nothing names the patient of 4 cases" in patients.basis


def test_other_columns_join_nobody_and_two_tables_may_head_the_id_differently():
    alike = {"patient age": "50", "patient_sex": "F", "patient name": "Li Wei", "study": "A"}
    table = {"a": {"mrn": "1", "subject": "2"}, "b": {"mrn": "2", "subject": "1"}, "c": {"patient id": "2"}}
    assert joined(find_patients({name: row | alike for name, row in table.items()}, {}, "salt")) == "a bc"


def test_a_patient_in_two_splits_is_found_and_stops_training_and_benchmarks(leaking, run, tmp_path):
    status, out, _ = run("project", "check", leaking.folder)
    assert status == 1 and "a: a (train), b (test) are one patient's, by the DICOM PatientID," in out
    assert "Patients: 2 in 3 cases, grouped by the DICOM PatientID (3 cases)" in out
    with pytest.raises(UsageError, match=r"a \(train\) and b \(held out\).*by the DICOM PatientID"):
        training_cases(leaking)
    with pytest.raises(UsageError, match="learns from a, which is the same patient by the DICOM PatientID"):
        abdomenct.run_benchmark("full", leaking.folder, tmp_path / "run", dry_run=True, device="cpu")


def test_a_read_only_project_is_grouped_and_a_scan_that_is_away_keeps_its_patient(leaking, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    for path in leaking.folder.rglob("patient.json"):
        path.unlink()
    with monkeypatch.context() as patch:
        patch.setattr(Project, "write", refuse)
        assert joined(project_patients(leaking.cases())) == "ab c"
    before = project_patients(leaking.cases())
    shutil.rmtree(tmp_path / "scans/b")
    assert project_patients(leaking.cases()).keys == before.keys
    assert not any(b"7351" in path.read_bytes() for path in leaking.folder.rglob("patient.json"))
    assert project_patients(leaking.cases(), salt="other").stored("a") != before.stored("a")


def test_two_studies_of_a_patient_lie_in_one_fold(tmp_path):
    ids = dict(zip("abcdef", ("Planted1", *(f"Planted{number}" for number in range(1, 6))), strict=True))
    project = dicom_project(tmp_path, **{name: {"PatientID": written} for name, written in ids.items()})
    screening = Screening(tmp_path / "out", project)
    screening.update()
    plan = plan_cross_validation(screening, ScreenRequest("", "", preset="cpu"), "cpu")
    held_out = sorted("".join(case["name"] for case in fold) for fold in plan.record.folds["held_out"])
    assert held_out == ["ab", "c", "d", "e", "f"]
    assert "planted" not in json.dumps(plan.record.folds).lower()


def test_nnunets_folds_keep_a_patient_whole():
    patients = find_patients({name: {"patient": "1" if name in "ab" else name} for name in "abcdefg"}, {}, "")
    splits = nnunet_splits(patients, list("abcdef"))
    assert ["".join(split["val"]) for split in splits] == ["ab", "c", "d", "e", "f"]
    assert splits[1]["train"] == list("abdef")
    assert nnunet_splits(patients, list("acdef")) == []


def test_evaluate_knows_the_patients_of_its_scans_and_shows_no_id(leaking, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = run("evaluate", "labels", "labels", "--scans", "scans", "-o", "out", "--no-report")
    assert status == 0 and "Patients: 2 in 3 cases, grouped by " in out and "the DICOM PatientID (3 cases)" in out
    Path("ids.csv").write_text("case,MRN\na,Planted1\nb,Planted2\nc,Planted2\n")
    assert joined(abdomenct.evaluate("labels", "labels", "out", cases="ids.csv").plan.patients) == "a bc"
    assert "Patients: 2 in 3 cases" in Path("out/report.html").read_text(encoding="utf-8")
    assert not any(b"Planted" in path.read_bytes() for path in Path("out").iterdir())


@pytest.mark.parametrize(("layout", "labels"), [("abdomenct1k", "Mask"), ("nnunet", "labelsTr"), ("seg-nrrd", "")])
def test_an_export_keeps_the_grouping_without_the_ids(tmp_path, layout, labels):
    ids = {"a": "Planted1", "b": "Planted1", "c": "Planted2"}
    project = dicom_project(tmp_path, **{name: {"PatientID": written} for name, written in ids.items()})
    abdomenct.export_project(project.folder, export := tmp_path / "export", layout)
    assert "planted" not in (export / "cases.csv").read_text(encoding="utf-8").lower()
    assert joined(plan_evaluation(export / labels, tmp_path / "labels").patients) == "ab c"
    if layout == "nnunet":
        assert [fold["val"] for fold in json.loads((export / "splits_final.json").read_bytes())] == [["a", "b"], ["c"]]
    if labels:
        again = abdomenct.init_project(tmp_path / "again", abdomenct.Source(export)).project
        assert joined(project_patients(again.cases())) == "ab c"


def test_a_damaged_case_is_left_out_of_training_and_benchmarks_and_still_joins_its_patient(tmp_path):
    project = abdomenct.open_project(tiny_project(tmp_path, "a 1 train\nb 2 train\nt 3 test", "case patient split"))
    project.case("b").history.labels_path(1).with_name("revision.json").write_text("")
    events = []
    progress = abdomenct.Progress(events.append)
    assert [labelled.case.name for labelled in training_cases(project, progress)] == ["a"]
    options = {"dry_run": True, "device": "cpu", "progress": progress}
    assert abdomenct.run_benchmark("full", project.folder, tmp_path / "run", **options).unreadable_cases == ["b"]
    assert [event.data["case"] for event in events if event.kind == "error"] == ["b", "b"]
    assert project_patients(project.cases()).keys["b"]
