"""Where Submit and Approve lead, comments at their places, and edits that are undone."""

import numpy as np
import pytest
import slicer

from abdomenct import assign_cases, exclude_cases, list_notes
from abdomenct.project.autosaves import autosaves_of
from abdomenct.project.requests import AddNoteRequest
from abdomenct.project.revisions import Origin, State
from abdomenct.project.worklist import View
from AbdomenCT1KLib import batch
from AbdomenCT1KLib.logic import autosaver
from AbdomenCT1KLib.logic.case_notes import NotePlace
from AbdomenCT1KLib.logic.workspace import Workspace
from support.mrml import paint
from support.noise import noise_labels, noise_scan
from support.projects import edit, small_project


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path, "a", "bcdefgh")


@pytest.fixture
def open_as(scene, project):
    workspace = Workspace(scene)
    yield lambda person: workspace.open_project(project.folder, person) and workspace
    workspace.close()


def save(project, name, author, state=State.IN_PROGRESS, **fields):
    history = project.case(name).history
    history.save(edit(author, history.last_number(), state, **fields), noise_labels(noise_scan()))


def finish_all(workspace, state):
    """The cases that follow the open one."""
    names = ""
    while workspace.session.save(state) and (session := workspace.go_on(as_reviewer=state != State.SUBMITTED)):
        names += session.case.name
    return names


def test_submit_leads_to_returned_then_own_then_free_cases_and_to_no_others(project, open_as):
    assign_cases(project.folder, ["Ann"], ["b", "g"])
    assign_cases(project.folder, ["bob"], ["d"])
    exclude_cases(project.folder, ["e"], "motion")
    save(project, "h", "ann", State.SUBMITTED)
    save(project, "h", "rev", State.SENT_BACK, comment="the dome")
    workspace = open_as("ann")
    workspace.open_case("c")
    assert finish_all(workspace, State.SUBMITTED) == "hbgf"
    assert (workspace.session.case.name, workspace.notice) == ("f", "No other free case needs you.")


def test_submit_goes_by_what_others_have_done_since_the_worklist_was_read(project, open_as):
    assign_cases(project.folder, ["bob"], ["h"])
    workspace = open_as("ann")
    workspace.open_case("b").save(State.SUBMITTED)
    assert workspace.go_on().case.name == "c"
    save(project, "b", "rev", State.SENT_BACK, comment="the dome")
    save(project, "d", "bob")
    exclude_cases(project.folder, ["e"], "motion")
    project.case("f").claim("bob")
    assign_cases(project.folder, ["ann"], ["h"])
    assert finish_all(workspace, State.SUBMITTED) == "bgh"


def test_submit_keeps_to_the_filter_and_passes_over_a_case_that_cannot_be_opened(project, open_as):
    project.case("c").scan_path.write_bytes(b"broken")
    workspace = open_as("ann")
    workspace.open_case("b").save(State.SUBMITTED)
    assert (workspace.go_on().case.name, workspace.notice.startswith("c cannot be opened")) == ("d", True)
    workspace.worklist.show(View(search="g"))
    assert (finish_all(workspace, State.SUBMITTED), "filtered" in workspace.notice) == ("g", True)


def test_cases_whose_scans_were_away_come_up_again_once_they_are_back(project, open_as):
    workspace, scans = open_as("ann"), project.case("b").scan_path.parent
    away = scans.rename(scans.with_name("unmounted"))
    assert (workspace.go_on(), "cannot be opened" in workspace.notice) == (None, True)
    away.rename(scans)
    workspace.open_case("b")
    assert finish_all(workspace, State.SUBMITTED) == "cdefgh"


def test_next_and_resume_pass_over_an_excluded_case_and_resume_begins_with_ones_own(project, open_as):
    assign_cases(project.folder, ["ann"], ["c"])
    workspace = open_as("ann")
    assert workspace.resume().case.name == "c"
    exclude_cases(project.folder, ["d"], "motion")
    assert workspace.step(+1).case.name == "e"
    exclude_cases(project.folder, ["e"], "motion")
    assert open_as("ann").resume().case.name == "c"


def test_approve_leads_to_what_others_submitted_and_own_work_is_known(project, open_as):
    for name, person in (("b", "ann"), ("d", "rev"), ("e", "bob"), ("f", "ann"), ("g", "rev")):
        save(project, name, person, State.SUBMITTED)
    exclude_cases(project.folder, ["f"], "motion")
    workspace = open_as("rev")
    paint(session := workspace.open_case("b"), "liver", np.s_[1])
    assert not session.is_own_work  # A reviewer may approve with corrections.
    assert finish_all(workspace, State.APPROVED) == "ea"
    assert workspace.open_case("d").is_own_work
    assert finish_all(workspace, State.APPROVED) == "g"
    paint(session := workspace.open_case("c"), "liver", np.s_[1])
    assert session.is_own_work


def test_a_case_is_sent_back_with_the_reviewers_notes_at_their_places(project, open_as):
    session = open_as("ann").open_case("b")
    places = [tuple((session.nodes.scan.ijk_to_ras @ [2, 3, k, 1])[:3]) for k in range(4)]
    session.notes.add("Is this a cyst?", NotePlace(places[0], "kidney"))
    session.save(State.SUBMITTED)
    session = open_as("rev").open_case("b")
    session.notes.add("the dome", NotePlace(places[1], "liver"))
    session.save(State.SENT_BACK, "the tail", place=NotePlace(places[3], "pancreas"))

    session = open_as("ann").open_case("b")
    shown = [(it.note.text, it.note.organ, session.notes.slice_of(it.note.place_ras)) for it in session.notes.all]
    assert shown == [("the dome", "liver", 1), ("the tail", "pancreas", 3), ("Is this a cyst?", "kidney", 0)]
    assert [listed.is_request for listed in session.notes.all] == [True, True, False]
    session.save(State.SUBMITTED)

    session = open_as("rev").open_case("b")
    session.notes.add("still the tail", NotePlace(places[2]))
    assert session.save(State.SENT_BACK).comment == "still the tail"
    flags = [(listed.is_request, listed.is_answered) for listed in list_notes(project.folder)]
    assert flags == [(True, False), (False, True), (False, True), (False, False)]
    named = [session.notes.organ_named_in(text) for text in ("Left kidney's pole", "liver in spleen", "tail")]
    assert named == ["kidney", "", ""]


@pytest.mark.parametrize(("stroke", "erase"), [(np.s_[5, 9, 11], False), (np.s_[0], False), (np.s_[2:4], True)])
def test_an_edit_that_was_undone_is_no_edit(project, open_as, monkeypatch, stroke, erase):
    monkeypatch.setattr(autosaver, "INTERVAL_S", 0)
    workspace = open_as("ann")
    session, history = workspace.open_case("b"), slicer.vtkSegmentationHistory()
    drafted_kji = noise_labels(noise_scan()).voxels_kji
    drafted_kji[5, 9, 11] = 0
    session.take_draft(drafted_kji, session.scheme.organs, "starter")
    session.save()
    history.SetSegmentation(session.nodes.segmentation_node.GetSegmentation())
    history.SaveState()
    paint(session, "liver", stroke, erase=erase)
    while not autosaves_of(session.case):
        assert session.is_modified
        workspace.tick()

    assert history.RestorePreviousState() and not session.is_modified
    while autosaves_of(session.case):
        workspace.tick()
    assert history.RestoreNextState() and session.is_modified
    assert history.RestorePreviousState() and session.save() is None
    assert session.save(State.SUBMITTED).origin == Origin.MODEL


def test_a_segment_that_overlaps_another_or_is_renamed_is_an_edit(open_as):
    session = open_as("ann").open_case("a")
    spleen_kji = tuple(np.argwhere(session.nodes.drawing().labels(session.scheme) == 3)[0])
    paint(session, "liver", spleen_kji, over_others=False)
    assert session.is_modified
    paint(session, "liver", spleen_kji, erase=True)
    assert not session.is_modified
    session.nodes.segmentation_node.GetSegmentation().GetNthSegment(0).SetName("spleen")
    assert session.is_modified


def test_batch_mode_runs_a_teams_commands(project, engine, monkeypatch):
    monkeypatch.chdir(project.folder.parent)
    words = AddNoteRequest("project", "b", "a cyst", [-1, 2, 3]).arguments
    assert batch.start(words, engine).wait() == "done"
    assert [(listed.case, listed.note.place_ras) for listed in list_notes(project.folder)] == [("b", (-1, 2, 3))]
