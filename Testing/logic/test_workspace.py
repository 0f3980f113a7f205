import json
import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

from abdomenct import AbdomenCTError
from abdomenct.inference.requests import DraftSettings
from abdomenct.project.revisions import State
from abdomenct.project.worklist import View, Worklist
from AbdomenCT1KLib.logic import session as session_module
from AbdomenCT1KLib.logic import work_clock
from AbdomenCT1KLib.logic.job import Command, ProcessJob
from AbdomenCT1KLib.logic.scene import add_volume
from AbdomenCT1KLib.logic.work import ThreadJob
from AbdomenCT1KLib.logic.workspace import Workspace
from support.mrml import paint
from support.noise import noise_labels, noise_scan
from support.permissions import read_only
from support.projects import edit, small_project

NAMES = ["case_1", "case_2", "case_10", "case_11"]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "cases.csv").write_text("case,phase\ncase_1,portal\ncase_2,Arterial\ncase_10,portal\ncase_11,late\n")
    return small_project(tmp_path, NAMES[:3], NAMES[3:], cases=tmp_path / "cases.csv")


@pytest.fixture
def workspace(scene, project):
    workspace = Workspace(scene)
    workspace.open_project(project.folder, "ann")
    yield workspace
    workspace.close()


def test_the_worklist_sorts_filters_searches_and_survives_a_damaged_case(project):
    (project.case("case_2").history.folder / "000001/revision.json").write_text("{")
    worklist = Worklist(project, "ann")
    assert (worklist.shown, worklist.rows["case_2"]["State"]) == (NAMES, "unreadable")
    for view, shown in [
        (View(state="unlabelled"), ["case_11"]),
        (View(search="PORTAL 10"), ["case_10"]),
        (View(search=worklist.rows["case_1"]["Saved"][:4]), []),
        (View(sort_by="phase", descending=True, search="case_1"), ["case_1", "case_10", "case_11"]),
    ]:
        worklist.show(view)
        assert worklist.shown == shown


def test_next_skips_a_claimed_case_gets_past_a_broken_one_and_resumes(workspace, project, scene):
    project.case("case_2").claim("bob")
    project.case("case_10").scan_path.write_bytes(b"broken")
    assert workspace.resume().case.name == "case_1"
    with pytest.raises(AbdomenCTError, match="case_10"):
        workspace.step(+1)
    assert (workspace.session.case.name, project.case("case_10").claimed_by) == ("case_1", "")
    assert workspace.step(+1).case.name == "case_11"
    assert workspace.worklist.rows["case_2"]["Note"] == "open by bob"
    with pytest.raises(AbdomenCTError, match="no later case"):
        workspace.step(+1)

    workspace.open_project(project.folder, "ann")
    assert workspace.resume().case.name == "case_11"


def test_next_goes_on_from_a_case_that_left_the_filter(workspace):
    workspace.worklist.show(View(state="submitted"))
    workspace.open_case("case_2").save(State.APPROVED)
    workspace.worklist.refresh()
    assert workspace.step(+1).case.name == "case_10"


def test_a_case_that_was_read_ahead_opens_at_its_newest_revision(workspace, project):
    workspace.open_case("case_1")
    workspace._reading[1].wait()
    project.case("case_2").history.save(edit("bob", 1), noise_labels(noise_scan(), 9))
    assert np.array_equal(workspace.step(+1).nodes.labels()[0].voxels_kji, noise_labels(noise_scan(), 9).voxels_kji)


@pytest.mark.skipif(sys.platform == "win32", reason="a folder's permissions are set the POSIX way")
def test_a_case_on_a_read_only_share_opens_and_its_edit_waits_on_this_computer(workspace, project, monkeypatch):
    workspace.open_case("case_2")  # It leaves a claim's file.
    workspace.close_case()
    workspace._reading[1].wait()
    with read_only(project.folder):
        for name in ("case_1", "case_2"):
            session = workspace.open_case(name)
            assert "Nothing can be written" in workspace.problem
        assert np.array_equal(session.nodes.labels()[0].voxels_kji, noise_labels(noise_scan(), 1).voxels_kji)
        paint(session, "liver", np.s_[1])
        with pytest.raises(AbdomenCTError, match=r"was not saved.*Permission denied.*kept on this computer"):
            session.save()
        assert workspace.step(+1).case.name == "case_10"
    monkeypatch.setattr(session_module, "RENEWAL_S", -1)
    workspace.tick()
    assert (workspace.problem, project.case("case_10").claimed_by) == ("", "ann")
    session = workspace.open_case("case_2")
    session.recover(session.recoverable[0])
    assert (session.case.history.labels(session.save().number).voxels_kji[1] == 1).all()


def test_a_scan_that_takes_the_views_from_the_open_case_is_pointed_out(workspace, scene):
    view = scene.AddNewNodeByClass("vtkMRMLSliceCompositeNode")
    view.SetBackgroundVolumeID(workspace.open_case("case_1").nodes.volume_node.GetID())
    assert workspace.problem == ""
    view.SetBackgroundVolumeID(add_volume(scene, noise_scan(), "last year").GetID())
    assert "The views show last year" in workspace.problem


def test_changing_case_leaves_no_node_behind(workspace, scene):
    workspace.open_case("case_1").compare(1, 1)
    workspace.close_case()
    count = scene.GetNumberOfNodes()
    for name in NAMES * 3:
        paint(workspace.open_case(name), "liver", np.s_[1, 2, 3])
        workspace.session.save()
    workspace.close_case()
    assert scene.GetNumberOfNodes() == count


def test_an_unlabelled_case_is_drafted_in_the_background_and_shown(workspace, engine):
    workspace.draft_ahead = lambda: (DraftSettings(model="starter", device="cpu"), engine)
    session = workspace.open_case("case_11")
    while session.revision is None and not workspace.drafting_problem:
        workspace.tick()
        time.sleep(0.05)
    assert (session.state, session.revision.model, workspace.worklist.rows["case_11"]["By"]) == (
        "drafted",
        "starter",
        "starter",
    )


def test_the_engines_warning_about_a_draft_is_shown_with_that_case(workspace, project):
    project.case("case_11").history.save(edit("ann", 0, State.DRAFTED), noise_labels(noise_scan()))
    events = [
        {"event": "warning", "message": "The GPU has too little free memory."},
        {"event": "warning", "message": "Removed what the model found (liver).", "case": "case_11"},
        {"event": "result", "message": "", "case": "case_11"},
    ]
    printing = [sys.executable, "-c", "import sys; print(sys.argv[1])", "\n".join(map(json.dumps, events))]
    workspace._drafting = ProcessJob().start([Command(printing, os.environ)])
    workspace._drafting.wait()
    workspace.tick()
    for name, problem in (("case_1", ""), ("case_11", "Removed what the model found (liver).")):
        workspace.open_case(name)
        assert workspace.problem == problem


def test_drafting_ahead_starts_no_download(workspace, engine):
    workspace.draft_ahead = lambda: (DraftSettings(), engine)
    workspace.open_case("case_11")
    assert workspace._drafting is None


def test_time_counts_while_someone_works_and_not_over_a_break(workspace, monkeypatch):
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(work_clock, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    session = workspace.open_case("case_11")
    for clock.now_s in range(0, 3600, 10):
        if clock.now_s <= 100:
            paint(session, "liver", np.s_[1, 2, clock.now_s // 10])
        workspace.tick()
    assert session.save().seconds_spent == 210


def test_a_cancelled_task_stops_at_its_next_report():
    def count(progress):
        while True:
            progress.update("counting")

    task = ThreadJob(count, finish=pytest.fail)
    task.cancel()
    assert task.poll() == "cancelled"
