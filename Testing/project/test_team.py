"""Assignments, exclusions, notes and status, from the shell and Python."""

import json
import multiprocessing
import shutil
import sys
from pathlib import Path

import pytest

import abdomenct
from abdomenct import Progress, UsageError, assign_cases, exclude_cases, list_notes, project_status
from abdomenct.core.progress import MUTED
from abdomenct.project.revisions import State
from abdomenct.project.team_records import Assignment, Exclusion
from abdomenct.project.training_cases import training_cases
from abdomenct.project.worklist import MINE, View, Worklist
from abdomenct.screening.fold_plan import plan_cross_validation
from abdomenct.screening.folder import Screening
from abdomenct.screening.requests import ScreenRequest
from abdomenct.training.distillation import Distillation
from abdomenct.training.validation_patients import Wishes
from support.benchmarks import settings_file, tiny_project
from support.noise import noise_labels, noise_scan
from support.projects import edit, small_project
from support.screening import abdomen, project_of

REASON = "=1+1 <b>motion</b>"


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path, "ab", "cdefg")


def save(project, name, author, state=State.IN_PROGRESS, **fields):
    history = project.case(name).history
    return history.save(edit(author, history.last_number(), state, **fields), noise_labels(noise_scan()))


def to_do(project):
    return {name: "".join(person.to_do) for name, person in project_status(project.folder).people.items()}


def test_sharing_out_evens_the_work_and_takes_no_case_from_whoever_began_it(run, project):
    save(project, "f", "Bob")
    save(project, "g", "cat")
    assign_cases(project.folder, "ann", ["c"])
    status, out, err = run("project", "assign", project.folder, "--to", "ann", "--to", " bob", "--to", "BOB")
    assert (status, out, "g (cat)" in err) == (0, "Cases assigned to ann: 1.\nCases assigned to bob: 2.\n", True)
    assert to_do(project) == {"ann": "cd", "bob": "ef", "cat": "g"}
    assert assign_cases(project.folder, ["ann", "bob"], progress=MUTED).cases == []

    assert assign_cases(project.folder, ["dan", "eve"], list("cdeg")).by_person == {
        "dan": ["c", "e"],
        "eve": ["d", "g"],
    }
    worklist = Worklist(project, "EVE")
    worklist.show(View(state=MINE))
    assert (worklist.shown, worklist.rows["d"]["Assigned to"]) == (["d", "g"], "eve")


def test_unassigning_frees_a_case_even_from_whoever_began_it(run, project):
    assign_cases(project.folder, ["ann"], list("acd"))
    save(project, "d", "ann")
    save(project, "e", "ann")
    assert run("project", "unassign", project.folder, "--from", "Ann")[:2] == (0, "Cases unassigned: 3.\n")
    status = project_status(project.folder)
    assert (status.unassigned, status.people["ann"].assigned) == (list("cdefg"), ["a"])
    save(project, "e", "bob")
    assert to_do(project)["bob"] == "e"


def test_the_stored_form_holds_several_people(project):
    project.case("c").records.add(Assignment(["ann", "bob"], 0, author="lead"))
    assert to_do(project) == {"ann": "c", "bob": "c"}
    abdomenct.unassign_cases(project.folder, people=["ann"])
    assert to_do(project) == {"bob": "c"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["assign", "--to", " "], "name is missing"),
        (["assign", "--to", "ann", "--case", "c", "--case", "x"], "has no case 'x'"),
        (["unassign"], "--case or --from"),
        (["exclude", "--case", "c", "--reason", "\n"], "without a reason"),
        (["exclude", "--case", "c", "--case", "../c", "--reason", "why"], "has no case"),
        (["note", "c", " "], "is empty"),
        (["note", "c", "text", "--at", "1", "2"], "three numbers"),
        (["note", "c", "text", "--at", "1", "2", "nan"], "three numbers"),
        (["note", "c", "text", "--organ", "brain"], "choose from liver"),
        (["remove-note", "c", "0"], "has no note"),
    ],
)
def test_a_mistake_gets_one_sentence_and_changes_nothing(run, project, words, cause):
    status, _, err = run("project", words[0], project.folder, *words[1:], "--progress=none")
    assert (status, cause in err, err.count("\n")) == (2, True, 1), err
    assert not list(project.folder.glob("cases/*/verdicts/*"))


def test_status_gives_each_persons_cases_and_median_times(run, project):
    assign_cases(project.folder, ["ann"], list("cdef"))
    save(project, "c", "ann", seconds_spent=10)
    for name, seconds in (("c", 20), ("d", 20), ("e", 400)):
        save(project, name, "Ann", State.SUBMITTED, seconds_spent=seconds)
    save(project, "f", "ann", seconds_spent=3000)  # Unfinished, so it is in no median.
    save(project, "d", "rev", State.SENT_BACK, seconds_spent=8)
    save(project, "e", "rev", State.APPROVED, seconds_spent=12)
    exclude_cases(project.folder, ["g"], REASON, person="ann")
    lines = run("project", "status", project.folder)[1].splitlines()
    assert lines[6:] == [
        "excluded         1",
        "ann: 1 approved, 1 in progress, 1 sent back, 1 submitted; 1.0 h; median 30 s a case; 4 assigned; 2 to do",
        "rev: 1 approved, 1 sent back; 0.0 h; median 10 s a review",
        "Unfinished cases that have nobody: 0.",
        f"g is excluded by ann: {REASON}",
    ]


def test_a_note_keeps_its_place_is_one_line_of_text_and_can_be_taken_back(run, project, monkeypatch):
    monkeypatch.setenv("ABDOMENCT_USER", "ann")
    assert (
        run("project", "note", project.folder, "c", "a\n\x1b[2Jcyst", "--at", -1.5, 2, 3, "--organ", "Kidneys")[0] == 0
    )
    [listed] = list_notes(project.folder)
    identifier = listed.note.identifier
    shown = f"c ({identifier}, ann, kidney, at -1.5 2.0 3.0): a [2Jcyst\nNotes: 1.\n"
    assert run("project", "notes", project.folder)[1] == shown
    assert Worklist(project, "bob").rows["c"]["Note"] == "a [2Jcyst"
    assert run("project", "remove-note", project.folder, "c", identifier)[0] == 0
    assert list_notes(project.folder) == []


def test_a_project_of_the_first_release_takes_a_team_and_shows_its_comments(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/version1", tmp_path / "stored") / "project"
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    [listed] = list_notes(folder)
    sent_back = abdomenct.open_project(folder).case("003").history.revision(3)
    assert (listed.is_request, listed.note.text, listed.note.place_ras) == (True, sent_back.comment, None)
    assert assign_cases(folder, ["ann"], progress=MUTED).cases == ["004"]
    assert {path: path.read_bytes() for path in before} == before


def test_an_excluded_case_is_left_out_and_named_until_it_is_included(run, project, tmp_path):
    exclude_cases(project.folder, list("acdefg"), REASON, person="ann")
    project.case("d").scan_path.write_bytes(b"broken")
    (project.case("e").folder / "case.json").write_text("{")
    for command in (["draft", "--model=starter"], ["export", "-o", tmp_path / "out"], ["assign", "--to=bob"]):
        status, _, err = run("project", command[0], project.folder, *command[1:])
        assert (status, [f"{name} is excluded by ann: {REASON}" in err for name in "acdefg"]) == (0, [True] * 6), err
    assert [path.name for path in (tmp_path / "out/Mask").iterdir()] == ["b.nii.gz"]
    assert project.case("c").history.numbers() == []
    assert {problem.case for problem in abdomenct.check_project(project.folder, MUTED)} <= {"b"}
    assert run("project", "status", project.folder)[0] == 0
    assert list(Worklist(project, "ann").following()) == ["b"]
    events = []
    assert [labelled.case.name for labelled in training_cases(project, Progress(events.append))] == ["b"]
    assert f"a is excluded by ann: {REASON}" in [event.message for event in events]

    assert run("project", "include", project.folder, "--case", "a")[0] == 0
    assert [labelled.case.name for labelled in training_cases(project, MUTED)] == ["a", "b"]


def test_screening_leaves_an_excluded_case_out_and_its_report_gives_the_reason_as_text(run, tmp_path):
    project = project_of(tmp_path, {name: abdomen(seed, step=3) for seed, name in enumerate("ab")})
    exclude_cases(project.folder, ["b"], REASON, person="ann")
    status, _, err = run("screen", project.folder, "-o", tmp_path / "out", "--checks-only")
    assert (status, f"b is excluded by ann: {REASON}" in err) == (0, True)
    assert {line.split(",")[0] for line in (tmp_path / "out/findings.csv").read_text().splitlines()} == {"case", "a"}
    assert "b is excluded by ann: =1+1 &lt;b&gt;motion" in (tmp_path / "out/report.html").read_text()


def test_a_benchmark_leaves_an_excluded_case_out_even_where_its_settings_name_it(tmp_path):
    folder, events = tiny_project(tmp_path), []
    exclude_cases(folder, ["b", "t"], REASON, person="ann")
    settings = settings_file(tmp_path, '[test]\ncase = ["s", "t"]')
    planned = abdomenct.run_benchmark(
        "full",
        folder,
        tmp_path / "run",
        settings=[settings],
        dry_run=True,
        device="cpu",
        progress=Progress(events.append),
    )
    assert set(planned.cases) == {"a1", "a2", "c", "d", "s"}
    assert planned.exclusions == [f"{name} is excluded by ann: {REASON}" for name in "bt"]
    assert set(planned.exclusions) <= {event.message for event in events if event.kind == "warning"}


def test_neither_new_folds_nor_a_student_train_on_an_excluded_case(tmp_path):
    project = project_of(tmp_path, {name: abdomen(seed, step=4) for seed, name in enumerate("abcdef")})
    screening = Screening(tmp_path / "out", project)

    def trained_in_folds():
        screening.update()
        screening.save(plan_cross_validation(screening, ScreenRequest("", "", preset="cpu"), "cpu").record)
        return sorted(case["name"] for fold in screening.record.folds["held_out"] for case in fold)

    assert trained_in_folds() == list("abcdef")
    exclude_cases(project.folder, ["c"], REASON)
    assert trained_in_folds() == list("abdef")
    planned = Distillation.plan(project, "starter", (), Wishes(), MUTED)
    assert sorted(case.name for case in (*planned.labelling.cases, *planned.compared)) == list("abdef")


def test_a_damaged_exclusion_never_lets_its_case_back_in(run, project):
    exclude_cases(project.folder, ["a"], REASON)
    [path] = project.folder.glob("cases/a/verdicts/*")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"reason": 7}))
    assert [labelled.case.name for labelled in training_cases(project, MUTED)] == ["b"]
    assert str(path) in project_status(project.folder, MUTED).damaged["a"]
    assert run("project", "repair", project.folder)[0] == 0
    assert list(project_status(project.folder).excluded) == ["a"]


def test_a_record_of_a_newer_release_is_refused(project):
    assign_cases(project.folder, ["ann"], ["c"])
    [path] = project.folder.glob("cases/c/verdicts/*")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    assert "newer release" in project_status(project.folder, MUTED).damaged["c"]


def test_an_exclusion_holds_against_an_inclusion_that_did_not_see_it(project):
    for _ in range(8):  # The names of two records that are made at once sort at random.
        including, excluding = project.case("a").records, project.case("a").records
        excluding.add(Exclusion("motion", author="ann"))
        including.add(Exclusion("", author="bob"))
        assert project.case("a").exclusion.author == "ann"


def write_notes_and_assign(folder, person):
    for number in range(10):
        abdomenct.add_note(folder, "c", f"{person} {number}", person=person)
        assign_cases(folder, [person], ["c"])
        assert not project_status(folder).damaged


@pytest.mark.skipif(sys.platform != "linux", reason="starts its many processes by forking")
def test_eight_processes_at_once_lose_no_note_and_agree_on_one_assignment(project):
    people, fork = [f"p{number}" for number in range(8)], multiprocessing.get_context("fork")
    processes = [fork.Process(target=write_notes_and_assign, args=(project.folder, person)) for person in people]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 8
    texts = [listed.note.text for listed in list_notes(project.folder)][::-1]
    for person in people:
        assert [text for text in texts if text.startswith(person)] == [f"{person} {number}" for number in range(10)]
    assert list(to_do(project).values()) == ["c"]


def test_a_share_out_that_is_stopped_ends_even_when_it_runs_again(project):
    def stop(event):
        if event.message == "Assigning f":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        assign_cases(project.folder, ["ann", "bob"], progress=Progress(stop))
    assign_cases(project.folder, ["ann", "bob"])
    assert to_do(project) == {"ann": "ceg", "bob": "df"}


def test_a_vanished_share_is_not_rebuilt_and_does_not_pass_for_one_without_exclusions(project):
    case = project.case("a")
    records = case.records
    shutil.rmtree(project.folder)
    for use in (lambda: records.add(Exclusion("motion", author="ann")), lambda: case.records):
        with pytest.raises(FileNotFoundError):
            use()
    with pytest.raises(UsageError):
        exclude_cases(project.folder, ["a"], "motion")
    assert not project.folder.exists()
