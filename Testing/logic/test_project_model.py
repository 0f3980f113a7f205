"""The project's model and its improvement, as the panels' logic sees them."""

import os
import sys
from dataclasses import replace

import pytest

import abdomenct
from abdomenct.core.errors import FullEngineError
from abdomenct.core.progress import NO_LISTENER
from abdomenct.improving.attempts import run_of
from abdomenct.improving.effort import case_efforts
from abdomenct.improving.requests import ImproveModelRequest
from abdomenct.improving.status import Stage
from abdomenct.inference.requests import DraftSettings
from abdomenct.jobs.launch import Launch, LaunchRecord
from abdomenct.project.revisions import Origin, Revision, State
from abdomenct.project.untouched import why_kept
from AbdomenCT1KLib.logic import improving
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.workspace import Workspace
from support.mrml import paint
from support.noise import noise_labels, noise_scan
from support.projects import ORGANS, small_project

LABELS = noise_labels(noise_scan())


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path)


@pytest.fixture
def workspace(scene, project):
    workspace = Workspace(scene)
    workspace.open_project(project.folder, "ann")
    return workspace


def test_the_projects_model_drafts_unless_the_user_names_another(workspace, project):
    own = DraftSettings(model="totalsegmentator", device="cpu")
    assert workspace.draft_settings(own) == own
    abdomenct.set_project_model(project.folder, "starter")
    assert workspace.draft_settings(own) == replace(own, model=str(project.folder / "models/starter"))
    workspace.overrule_model()
    assert workspace.draft_settings(own) == own
    workspace.open_project(project.folder, "ann")
    assert workspace.draft_settings(own) != own


def test_other_computers_learn_of_work_that_is_left_unsaved_here(workspace, project, monkeypatch):
    def seen_elsewhere():
        with monkeypatch.context() as patch:
            patch.setenv("ABDOMENCT_HOME", str(project.folder.parent / "another home"))
            return why_kept(project.case("a"))

    paint(workspace.open_case("a"), "liver", (1, 2, slice(None)))
    workspace.close_case()  # An edit of a finished case is set aside.
    assert "unsaved work" in seen_elsewhere()
    session = workspace.open_case("a")
    session.discard(*session.recoverable)
    workspace.close_case()
    assert seen_elsewhere() == ""


def test_the_chart_scores_a_draft_that_was_corrected_before_any_save(workspace, project):
    empty = LABELS.with_voxels(LABELS.voxels_kji * 0)
    project.case("c").history.save(Revision("ann", State.DRAFTED, Origin.MODEL, ORGANS, model="stored"), empty)
    session = workspace.open_case("c")
    session.take_draft(LABELS.voxels_kji, session.scheme.organs, "fresh")
    paint(session, "liver", (1, 2, slice(None)))
    session.save()
    session.save(State.SUBMITTED)
    [effort] = case_efforts(project, NO_LISTENER)
    assert effort.model == "fresh" and 0.9 < effort.dsc < 1


def test_the_run_leaves_half_of_the_cores_and_needs_the_full_engine(project, monkeypatch):
    request = ImproveModelRequest(project.folder)
    for engine in (Engine("", {}), Engine(sys.executable, {abdomenct.LIGHT_ENGINE_VARIABLE: "folder"})):
        with pytest.raises(FullEngineError):
            improving.start_improving(project, request, engine)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(improving, "core_count", lambda: 8)
    monkeypatch.setattr(improving, "start_run", lambda _output, _arguments, engine: engine.environment)
    assert improving.start_improving(project, request, Engine(sys.executable, os.environ))["OMP_NUM_THREADS"] == "4"


def test_whoever_pressed_second_sees_the_colleagues_run_and_no_failure(project):
    run = run_of(project)
    run.work.mkdir(parents=True)
    with run.beating():
        Launch.of(run.path).write(LaunchRecord(state="failed", errors=["It is being improved already."]))
        snapshot = improving.ModelSnapshot.read(project)
        assert (snapshot.status.stage, snapshot.errors) == (Stage.RUNNING, [])
        improving.stop_improving(project)
        assert run.cancel_request.exists()
