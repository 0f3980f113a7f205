"""Improve the model, with real trainings of a tiny network."""

import shutil
from dataclasses import replace

import pytest

import abdomenct
from abdomenct import LIGHT_ENGINE_VARIABLE, AbdomenCTError, Progress, UsageError
from abdomenct.core.progress import MUTED
from abdomenct.improving.attempts import latest_attempt, run_of
from abdomenct.improving.planning import plan_improvement
from abdomenct.improving.status import Stage
from abdomenct.jobs.runner import holding
from abdomenct.models.loading import load_model
from abdomenct.models.nnunet.unet import read_unet
from abdomenct.project.current_model import current_model
from abdomenct.project.revisions import Origin, Revision, State
from abdomenct.training.validation_report import Verdict
from abdomenct.training.validation_verdict import judge_organ
from support.benchmarks import ORGANS, tiny_case, tiny_project
from support.nnunet_models import tiny_plans, write_model


def project_of(folder, finished, unlabelled="", splits=None):
    """Each case is a patient. ``splits`` gives those that are not in training."""
    names = [*finished, *(f"u{name}" for name in unlabelled)]
    rows = [f"{name} {name} {'' if splits is None else splits.get(name, 'train')}" for name in names]
    headings = "case patient" if splits is None else "case patient split"
    return abdomenct.open_project(tiny_project(folder, "\n".join(rows), headings))


def save(project, name, state=State.SUBMITTED, labels_of="", **fields):
    history, is_draft = project.case(name).history, state == State.DRAFTED
    revision = Revision("ann", state, Origin.MODEL if is_draft else Origin.EDITED, list(ORGANS), history.last_number())
    history.save(replace(revision, **fields), list(tiny_case(labels_of or name))[1])


def plan(project):
    return plan_improvement(project, None, "cpu", "ann", MUTED)


def stop_at(text, project):
    def listen(event):
        if text in event.message:
            abdomenct.stop_improving(project.folder)

    return Progress(listen)


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    """It finds nothing, so no training can be worse."""
    folder = write_model(tmp_path_factory.mktemp("model") / "blind", tiny_plans(spacing=[3.0] * 3), background_bias=50)
    abdomenct.add_model(folder)
    yield "blind"
    abdomenct.remove_model("blind")


def test_from_three_finished_cases_to_a_new_draft_and_back_and_on(run, tmp_path, blind):
    project = project_of(tmp_path, "abc", "123")
    fingerprint = load_model(blind).in_scheme(project.scheme).fingerprint
    for name in ("u1", "u2"):
        save(project, name, State.DRAFTED, model=blind, model_fingerprint=fingerprint)

    with pytest.raises(KeyboardInterrupt):
        abdomenct.improve_model(project.folder, epochs=1, progress=stop_at("Predict with", project))
    assert abdomenct.project_model(project.folder).stage == Stage.STOPPED
    save(project, "u3")  # It must not make the training start over.
    events = []
    status = abdomenct.improve_model(project.folder, progress=Progress(events.append))

    assert not [event for event in events if event.message.startswith(("Prepare", "Fine-tune:"))]
    assert (status.stage, status.current, status.attempt.start.name) == (Stage.PROPOSED, None, blind)
    assert "too few to be sure" in status.summary and list(status.report.organs) == list(ORGANS)
    [held_out] = set("abc") - set(status.attempt.trained)
    improved = load_model(status.attempt.result.name_or_folder(project))
    assert set(improved.record.training_scans) == {project.case(it).scan_fingerprint() for it in status.attempt.trained}
    assert read_unet(improved.folder, improved.record.configuration, improved.folder.checkpoints[0])  # With no torch.
    assert not [path for path in run_of(project).work.iterdir() if path.is_dir()]

    kidney, status.report.organs["kidney"] = status.report.organs["kidney"], judge_organ([])
    assert "Not checked, since no held-out case annotates them: kidney." in status.summary
    status.report.organs["kidney"] = replace(kidney, verdict=Verdict.WORSE)
    status.report.write(improved.folder.path)
    code, _, errors = run("project", "accept-model", project.folder)
    assert (code, "worse than blind on: kidney" in errors, current_model(project)) == (2, True, None)
    assert f"Check the labels of {held_out} or" in errors
    assert f"Worst case: {held_out}, " in run("project", "model", project.folder)[1]
    status.report.organs["kidney"] = kidney
    status.report.write(improved.folder.path)

    claim = project.case("u2").claim("bob")
    code, out, errors = run("project", "accept-model", project.folder)
    assert (code, "another draft: 1." in out, "u2 keeps its draft, since bob has it open" in errors) == (0, True, True)
    claim.release()
    assert abdomenct.accept_model(project.folder, progress=MUTED).cases == ["u2"]

    following = plan(project)
    assert (following.attempt.number, following.attempt.start.name) == (2, "improved-1")
    assert (following.attempt.new_cases, following.held_out.names) == (["u3"], {held_out})
    assert following.attempt.trained.keys() == {"u3", *status.attempt.trained}
    abdomenct.exclude_cases(project.folder, ["u3"], "motion")
    relabelled = min(status.attempt.trained)
    save(project, relabelled, State.APPROVED)
    with pytest.raises(UsageError, match="has learnt every finished case"):
        plan(project)
    save(project, relabelled, labels_of="other")
    assert plan(project).attempt.new_cases == [relabelled]

    assert run("project", "revert-model", project.folder)[0] == 0
    history = project.case("u1").history
    assert [revision.model for revision in history.all()] == [blind, "improved-1", blind]
    assert history.labels(3).fingerprint() == history.labels(1).fingerprint() != history.labels(2).fingerprint()
    assert current_model(project).name == blind

    save(project, relabelled)
    code, _, errors = run("project", "improve", project.folder)
    assert (code, "No case has been finished since" in errors) == (2, True)


def test_a_stopped_improvement_says_that_it_starts_over_in_another_scheme(tmp_path, blind):
    project, events = project_of(tmp_path, "ab"), []
    abdomenct.set_project_model(project.folder, blind)

    def listen(event):
        events.append(event.message)
        if event.message.startswith("Fine-tune:"):
            raise KeyboardInterrupt

    def starts_over():
        events.clear()
        with pytest.raises(KeyboardInterrupt):
            abdomenct.improve_model(project.folder, epochs=1, progress=Progress(listen))
        return any("starts over" in message for message in events)

    assert not starts_over() and not starts_over()
    abdomenct.change_scheme(project.folder, "abdomenct1k")
    assert starts_over() and not starts_over()


def test_a_correction_of_the_models_own_draft_is_new_to_it_after_a_change_of_scheme(tmp_path, blind):
    project = project_of(tmp_path, "abv", splits={"v": "validation"})
    model = load_model(shutil.copytree(load_model(blind).folder.path, tmp_path / "earlier"))
    replace(model.record, training_scans=[project.case(it).scan_fingerprint() for it in "ab"]).write(model.folder.path)
    current = abdomenct.set_project_model(project.folder, model.folder.path)
    save(project, "a", model=current.name, model_fingerprint=current.fingerprint)
    assert plan(project).attempt.new_cases == ["a"]
    abdomenct.change_scheme(project.folder, "abdomenct1k")
    assert plan(abdomenct.open_project(project.folder)).attempt.new_cases == ["a"]


def test_only_finished_included_training_cases_train(tmp_path, blind):
    project = project_of(tmp_path, "abcdevt", "12", splits={"v": "validation", "t": "test"})
    save(project, "u1", State.DRAFTED, model=blind)
    save(project, "u2", State.IN_PROGRESS)
    save(project, "d", State.SENT_BACK)
    abdomenct.exclude_cases(project.folder, ["e"], "motion")
    planned = plan(project)
    assert (sorted(planned.attempt.trained), planned.held_out.names) == (["a", "b", "c"], {"v"})

    planned.attempt.write(project)
    assert plan(project).is_resumed
    abdomenct.exclude_cases(project.folder, ["c"], "motion")
    assert (plan(project).is_resumed, sorted(plan(project).attempt.trained)) == (False, ["a", "b"])


def test_a_corrected_case_outside_the_train_split_is_named_with_the_remedy(tmp_path, blind):
    project = project_of(tmp_path, "ab", "12", splits={"u1": "unlabelled", "u2": ""})
    save(project, "u1")
    save(project, "u2")
    events = []
    plan_improvement(project, None, "cpu", "ann", Progress(events.append))
    assert [event for event in events if "their split is not 'train': u1, u2" in event.message]


def test_a_few_new_cases_are_not_drowned_by_the_earlier_ones(tmp_path, blind):
    project = project_of(tmp_path, "abcdefghijklmnv", splits={"v": "validation"})
    model = load_model(shutil.copytree(load_model(blind).folder.path, tmp_path / "earlier"))
    scans = [project.case(name).scan_fingerprint() for name in "abcdefghijklm"]
    replace(model.record, training_scans=scans).write(model.folder.path)
    abdomenct.set_project_model(project.folder, model.folder.path)
    attempt = plan(project).attempt
    assert (attempt.new_cases, len(attempt.trained)) == (["n"], 11)


def test_what_keeps_it_from_starting_is_said_with_the_remedy(run, tmp_path, monkeypatch):
    project = project_of(tmp_path, "a", "1")
    command = "project", "improve", project.folder
    code, _, errors = run(*command)
    assert (code, "Too few patients" in errors, "starter has never seen" in errors) == (2, True, True)
    assert latest_attempt(project) is None and run("project", "stop-improving", project.folder)[0] == 2
    assert run("project", "accept-model", project.folder)[0] == 2

    save(project, "u1", State.DRAFTED, model="a-colleagues")
    assert "drafted by a-colleagues, which is not installed here" in run(*command)[2]

    with holding(run_of(project)):
        assert abdomenct.project_model(project.folder).stage == Stage.RUNNING
        with pytest.raises(AbdomenCTError, match="being improved already"):
            abdomenct.improve_model(project.folder)

    monkeypatch.setenv(LIGHT_ENGINE_VARIABLE, str(tmp_path))
    assert "Improving the model needs the full engine" in run(*command)[2]
