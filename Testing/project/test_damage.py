"""A case whose stored files are lost, cut short or doubled is named, never trusted, and can be recovered."""

import csv
import json
import os
import shutil
import sys
from contextlib import suppress

import numpy as np
import pytest

from abdomenct import AbdomenCTError, Progress, Source, add_cases, check_project, export_project, project_status
from abdomenct.core.files import write_labels, write_volume
from abdomenct.core.files.cases_table import read_cases_table
from abdomenct.core.files.spreadsheet import csv_text
from abdomenct.project.pinned import pin
from abdomenct.project.repairing import repair_project
from abdomenct.project.revisions import State
from abdomenct.project.worklist import Worklist
from abdomenct.screening.folder import Screening
from support.noise import noise_labels, noise_scan
from support.projects import edit, small_project

SCAN = noise_scan()
APPROVED, RIVAL = noise_labels(SCAN, 3), noise_labels(SCAN, 9)


@pytest.fixture
def project(tmp_path):
    """Case a has three revisions, and is approved."""
    (tmp_path / "cases.csv").write_text("case,split\na,test\nb,train\nc,train\n")
    project = small_project(tmp_path, cases=tmp_path / "cases.csv")
    project.case("a").history.save(edit("ann", 1, State.SUBMITTED), noise_labels(SCAN, 2))
    project.case("a").history.save(edit("bob", 2, State.APPROVED), APPROVED)
    return project


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


def writing(text):
    return lambda path: (path.parent.mkdir(exist_ok=True), path.write_text(text))


def changing(**values):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | values))


def dangle(path):
    remove(path)
    path.symlink_to("nowhere")


def doubling(name):
    return lambda path: (shutil.copytree if path.is_dir() else shutil.copy)(path, path.with_name(name))


def damage_found(project):
    return [(problem.case, problem.message) for problem in check_project(project.folder) if "damaged" in problem.kind]


def as_from_an_earlier_release(case):
    for path in (*case.folder.glob("saved-*"), case.folder / "case-backup.json"):
        path.unlink()


NEWEST, OLDER = "revisions/000003", "revisions/000002"
# With the case's state after a repair: only doubt about its newest labels takes back the approval.
DAMAGE = [
    *((f"{NEWEST}/revision.json", harm, "in progress") for harm in (writing(""), writing("{}"), writing("[]"), remove)),
    *(
        (f"{NEWEST}/revision.json", changing(**values), "in progress")
        for values in ({"time": "noon"}, {"author": 1}, {"drawn_slices": {"liver": [1]}}, {"number": 2})
    ),
    *((f"{NEWEST}/labels.nii.gz", harm, "in progress") for harm in (cut, writing(""), dangle)),
    (NEWEST, remove, "in progress"),
    (NEWEST, doubling("000003 2"), "in progress"),
    (f"{NEWEST}/revision.json", doubling("revision.sync-conflict-20260101-120000-ABC.json"), "in progress"),
    (f"{OLDER}/labels.nii.gz", cut, "approved"),
    (OLDER, remove, "approved"),
    ("revisions", remove, "unlabelled"),
    *(("case.json", harm, "approved") for harm in (remove, writing("{}"), writing("[]"), changing(columns={"a": 1}))),
    ("case.json", doubling("case-LAPTOP.json"), "approved"),
    ("verdicts/1-abc.json", writing("{}"), "approved"),
]


@pytest.mark.parametrize(("part", "harm", "state"), DAMAGE)
def test_a_damaged_case_is_named_everywhere_stops_no_other_and_is_repaired(project, tmp_path, part, harm, state):
    case, events = project.case("a"), []
    harm(case.folder / part)

    name, message = damage_found(project)[0]
    assert (name, str(case.folder) in message, "project repair" in message) == ("a", True, True)
    exported = export_project(project.folder, tmp_path / "out", progress=Progress(events.append))
    assert (exported.cases, exported.failed) == (["b"], ["a"])
    assert [event.data["case"] for event in events if event.kind == "error"] == ["a"]
    status = project_status(project.folder)
    assert (list(status.damaged), status.cases_by_state["unreadable"], status.cases_by_state["approved"]) == (
        ["a"],
        1,
        0,
    )
    worklist = Worklist(project, "ann")
    if part == f"{OLDER}/labels.nii.gz":  # The list reads older revisions only when their case is opened.
        worklist.refresh_case("a")
    assert [row["State"] for row in worklist.rows.values()] == ["unreadable", "submitted", "unlabelled"]
    screening = Screening(tmp_path / "screening", project)
    screening.update(["a"])
    assert list(screening.problems) == ["a"]
    with pytest.raises(AbdomenCTError):
        case.history.save_if_current(edit("bob", 3, State.APPROVED), RIVAL)

    repaired = repair_project(project.folder)
    assert (repaired.cases, repaired.failed, damage_found(project)) == (["a"], [], [])
    assert Worklist(project, "ann").rows["a"].items() >= {"State": state, "split": "test"}.items()
    if state == "approved" or part.endswith("revision.json"):
        assert case.history.labels(case.history.latest().number).fingerprint() == APPROVED.fingerprint()
    assert repair_project(project.folder).cases == []


@pytest.mark.parametrize(
    "name", ["000003 (Ann's conflicted copy)/labels.nii.gz", "000003/labels.nii (conflicted copy 2026-01-01).gz"]
)
def test_a_repair_makes_a_conflicted_copy_a_revision_to_compare(project, tmp_path, name):
    history = project.case("a").history
    write_labels(tmp_path / "rival.nii.gz", RIVAL, project.scheme)
    (history.folder / name).parent.mkdir(exist_ok=True)
    (tmp_path / "rival.nii.gz").rename(history.folder / name)
    repair_project(project.folder, ["a"])
    latest = history.latest()
    assert (latest.number, latest.state, latest.collided_with) == (4, State.IN_PROGRESS, 3)
    assert [history.labels(number).fingerprint() for number in (3, 4)] == [APPROVED.fingerprint(), RIVAL.fingerprint()]
    assert len(list(history.folder.parent.glob("set-aside/*/revisions/*/labels*"))) == 1


def test_check_finds_a_flipped_byte_in_an_older_revision(project):
    path = project.case("a").history.labels_path(1)
    content = bytearray(path.read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    assert [name for name, message in damage_found(project) if str(path) in message] == ["a"]


def test_a_save_never_takes_the_number_of_a_revision_that_has_yet_to_sync(project, tmp_path):
    history = project.case("a").history
    history.folder_of(3).rename(tmp_path / "late")
    assert history.save(edit("ann", 2), RIVAL).number == 4
    (tmp_path / "late").rename(history.folder_of(3))
    assert [revision.number for revision in history.all()] == [1, 2, 3, 4]


def test_an_earlier_releases_lost_revision_is_known_from_its_cache(project):
    case = project.case("a")
    as_from_an_earlier_release(case)
    pin(case, 3)
    assert not case.damage()
    remove(case.history.folder_of(3))
    assert "000003 is missing" in case.damage()


@pytest.mark.parametrize("evidence", ["backup", "fingerprint", "none"])
def test_only_the_labelled_scan_brings_back_a_case_that_lost_its_record(project, tmp_path, evidence):
    case = project.case("a")
    case.read_scan()
    if evidence != "backup":
        as_from_an_earlier_release(case)
    if evidence != "fingerprint":
        remove(case.folder / "fingerprint.json")
    remove(case.folder / "case.json")
    write_volume(tmp_path / "other/a.nii.gz", noise_scan(seed=7))  # Even its grid is the same.

    for folder in ("other", "images"):
        with suppress(AbdomenCTError):
            add_cases(project.folder, Source(tmp_path / folder))
        assert bool(project.case("a").damage()) == (folder == "other" or evidence == "none")
    if evidence != "none":
        assert project.case("a").history.latest().state == State.APPROVED
        assert np.array_equal(project.case("a").read_scan().voxels_kji, SCAN.voxels_kji)
        assert project.case("a").columns == ({"split": "test"} if evidence == "backup" else {})


@pytest.mark.parametrize("text", ["", "[]", '{"stamp": 1, "case": [], "view": {"search": 1}, "revision 3": []}'])
def test_damaged_caches_and_a_file_browsers_litter_change_nothing(project, tmp_path, text):
    case = project.case("a")
    pinned = pin(case, 3)
    Worklist(project, "ann").move_to("a")
    case.claim("ann").release()
    spoilt = ["fingerprint.json", "digests.json", ".DS_Store", f"{NEWEST}/Thumbs.db", "claims/00000001 (conflicted)"]
    for path in (*(case.folder / name for name in spoilt), *project.folder.glob("people/*")):
        path.write_text(text)
    assert (damage_found(project), pin(project.case("a"), 3)) == ([], pinned)
    assert Worklist(project, "ann").rows["a"]["State"] == "approved"
    assert case.claim("bob").renew()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_latin_1_name_a_dangling_link_and_a_lost_scan_stop_no_other_case(project, tmp_path):
    latin_1 = os.fsdecode("mül".encode("latin-1"))
    shutil.copytree(project.case("a").folder, project.folder / "cases" / latin_1)
    (project.folder / "cases/link").symlink_to("nowhere")
    dangle(tmp_path / "images/a_0000.nii.gz")
    (tmp_path / "images").rename(tmp_path / latin_1)
    for name in "bc":
        project.case(name).store(tmp_path / latin_1 / f"{name}_0000.nii.gz", {})

    exported = export_project(project.folder, tmp_path / "out")
    assert (exported.cases, sorted(exported.failed)) == (["b"], ["a", "link", latin_1])
    assert {problem.case for problem in check_project(project.folder)} >= {"a", "link", latin_1}
    assert "is not UTF-8; rename it" in Worklist(project, "ann").rows[latin_1]["Note"]
    assert repair_project(project.folder).failed == ["link", latin_1]


def test_an_export_of_only_damaged_cases_fails_and_is_no_wrong_usage(project, tmp_path, run):
    remove(project.case("a").history.folder_of(3))
    status, _, errors = run("project", "export", project.folder, "-o", tmp_path / "out", "--state", "approved")
    assert (status, "a is left out" in errors, (tmp_path / "out").exists()) == (1, True, False)


def test_headings_and_cells_stay_text_and_read_back_the_same(tmp_path):
    texts = ["=2+2", "+1", "-a", "@sum(1)", "'=x", "\uff1d1", 'a,"b"']
    (tmp_path / "cases.csv").write_text(csv_text(["case", *texts], [["a", *texts]]), encoding="utf-8")
    project = small_project(tmp_path, "a", "", cases=tmp_path / "cases.csv")
    export_project(project.folder, tmp_path / "out")
    with (tmp_path / "out/cases.csv").open(encoding="utf-8") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@\uff1d"))]
    assert read_cases_table(tmp_path / "out/cases.csv")["a"].items() >= {text: text for text in texts}.items()


def test_a_training_names_a_damaged_case_and_an_unreadable_scan_and_takes_the_others(tmp_path, monkeypatch):
    from abdomenct.training import train as training

    project, events, read = small_project(tmp_path, "abc", ""), [], []
    remove(project.case("a").folder / "case.json")
    cut(tmp_path / "images/b_0000.nii.gz")

    def run_steps(goals, run, *_):
        read.extend(example.read(run, project.scheme)[0].fingerprint() for example in goals[0].prepared.examples)
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "run_steps", run_steps)
    with pytest.raises(KeyboardInterrupt):
        training.train(project.folder, tmp_path / "model", "cpu", device="cpu", progress=Progress(events.append))
    assert [event.data["case"] for event in events if event.kind == "error"] == ["a", "b"]
    assert read == [noise_scan(seed=2).fingerprint()]


def test_the_commands_exit_with_1_until_the_case_is_repaired(project, tmp_path, run):
    cut(project.case("a").history.labels_path(2))
    commands = (["status"], ["add", "--images", tmp_path / "images"])
    for action, *options in commands:
        status, _, errors = run("project", action, project.folder, *options)
        assert (status, "000002/labels.nii.gz is cut short" in errors) == (1, True)
    assert run("project", "repair", project.folder, "--case", "a")[0] == 0
    assert [run("project", action, project.folder, *options)[0] for action, *options in commands] == [0, 0]
