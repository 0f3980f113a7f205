"""A project's current model, and which drafts give way to another."""

import os
import shutil
from dataclasses import replace

import pytest

import abdomenct
from abdomenct import AbdomenCTError, Progress, UsageError
from abdomenct.core.progress import MUTED
from abdomenct.project import history
from abdomenct.project.autosaves import Autosave, note_opened
from abdomenct.project.claims import ClaimedError
from abdomenct.project.current_model import Choice, add_choice, current_model, latest_choice
from abdomenct.project.history import OvertakenError
from abdomenct.project.revisions import Origin, Revision, State
from abdomenct.project.untouched import replace_draft
from support.nnunet_models import tiny_plans, write_model
from support.noise import noise_labels, noise_scan
from support.projects import ORGANS, edit, small_project

LABELS = noise_labels(noise_scan())
DRAFT = Revision("ann", State.DRAFTED, Origin.MODEL, ORGANS, model="old")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    plans = tiny_plans(spacing=[3.0] * 3)  # So coarse that it needs no locator.
    return [
        write_model(folder / name, plans, background_bias=bias) for bias, name in enumerate(["one", "two", "three"])
    ]


@pytest.fixture(autouse=True)
def no_orientation_check(monkeypatch):
    """It would run the starter on each scan of noise."""
    monkeypatch.setattr("abdomenct.inference.loading.Predictor", unchecked)


def unchecked(*arguments, starter, **keywords):
    return abdomenct.inference.predictor.Predictor(*arguments, **keywords)


def drafters(project):
    return [case.history.latest().model for case in project.cases()]


def leave_autosave(case):
    path = Autosave.new(case).path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def crash(case):
    os.utime(case.claim("bob").path, (0, 0))


def leave_work_on_another_computer(case):
    case.claim("bob").release()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("platform.node", lambda: "elsewhere")
        note_opened(case)


def lose_an_edit(case):
    case.history.save(edit("bob", 1), LABELS)
    shutil.rmtree(case.history.folder_of(2))
    case.history.note_lost(2)


TOUCHES = {
    "an edit": lambda case: case.history.save(edit("bob", 1), LABELS),
    "an unchanged submission": lambda case: case.history.save(replace(DRAFT, state=State.SUBMITTED, parent=1), LABELS),
    "a restored draft": lambda case: case.history.restore(1, 1, "bob"),
    "an import": lambda case: case.history.save(replace(DRAFT, from_file=True), LABELS),
    "a lost edit": lose_an_edit,
    "an autosave": leave_autosave,
    "a colleague's claim": lambda case: case.claim("bob"),
    "one's own open case": lambda case: case.claim("ann"),
    "a crash": crash,
    "work on another computer": leave_work_on_another_computer,
    "a note": lambda case: abdomenct.add_note(case.project.folder, case.name, "the tail is missing"),
    "an exclusion": lambda case: abdomenct.exclude_cases(case.project.folder, [case.name], "motion"),
}


@pytest.mark.parametrize("touch", TOUCHES)
@pytest.mark.parametrize("is_late", [False, True])
def test_a_touched_draft_stays_even_if_it_is_touched_while_the_new_one_is_written(
    tmp_path, monkeypatch, touch, is_late
):
    case = small_project(tmp_path, "", "a").case("a")
    case.history.save(DRAFT, LABELS)
    write_labels = history.write_labels

    def touch_and_write(*arguments):
        monkeypatch.setattr(history, "write_labels", write_labels)
        TOUCHES[touch](case)
        write_labels(*arguments)

    monkeypatch.setattr(history, "write_labels", touch_and_write) if is_late else TOUCHES[touch](case)
    needs_claim = touch in ("a colleague's claim", "one's own open case", "a crash", "work on another computer")
    with pytest.raises(ClaimedError if is_late and needs_claim else OvertakenError):  # Nobody can open it meanwhile.
        replace_draft(case, replace(DRAFT, model="new"), LABELS, 1)
    assert "new" not in [revision.model for revision in case.history.all()]
    assert case.claimed_by != "Redrafting"


def test_a_correction_of_the_old_draft_that_arrives_later_is_kept_without_a_collision(tmp_path):
    case = small_project(tmp_path, "", "a").case("a")
    case.history.save(DRAFT, LABELS)
    case.claim("bob").release()  # Looking at a case does not touch it.
    assert not replace_draft(case, replace(DRAFT, model="new"), LABELS, 1).is_a_persons
    saved = case.history.save(edit("bob", 1, State.SUBMITTED), LABELS)
    assert (saved.number, saved.state, saved.collided_with) == (3, State.SUBMITTED, 0)


def test_the_current_model_moves_with_the_project_and_drafts_unless_another_is_named(run, tmp_path, models):
    project = small_project(tmp_path / "here", "", "ab")
    assert "has no current model" in run("project", "model", project.folder)[1]
    own = shutil.copytree(models[0], tmp_path / "my model")
    assert run("project", "set-model", project.folder, own)[:2] == (0, "The current model is my-model.\n")
    shutil.rmtree(own)
    project = abdomenct.open_project((tmp_path / "here").rename(tmp_path / "there") / "project")

    assert run("project", "draft", project.folder, "--case", "a")[0] == 0
    assert run("project", "draft", project.folder, "--model", models[1])[0] == 0
    assert drafters(project) == ["my-model", "two"]
    assert project.case("a").history.latest().model_fingerprint == current_model(project).fingerprint

    namesake = shutil.copytree(models[2], tmp_path / "my model")
    names = [abdomenct.set_project_model(project.folder, it).name for it in (namesake, "my-model", namesake)]
    assert names == ["my-model-2", "my-model", "my-model-2"]
    assert run("project", "draft", project.folder, "--redraft", "--model", "my-model")[0] == 0
    assert drafters(project) == ["my-model", "my-model"]
    assert run("project", "set-model", project.folder, "absent")[0] == 2
    assert abdomenct.set_project_model(project.folder, "none") is current_model(project) is None


def test_of_two_people_who_choose_at_once_one_is_told(tmp_path, models):
    project = small_project(tmp_path)
    first = abdomenct.set_project_model(project.folder, models[0])
    seen = latest_choice(project)
    second = abdomenct.set_project_model(project.folder, models[1], person="bob")
    with pytest.raises(AbdomenCTError, match="bob changed the model"):
        add_choice(project, Choice(first, author="ann"), seen)
    assert current_model(project) == second
    with pytest.raises(UsageError, match="no longer the current"):
        abdomenct.revert_model(project.folder, "one")


def test_each_step_back_gives_the_earlier_drafts_and_one_that_is_stopped_is_not_taken_twice(tmp_path, models):
    project = small_project(tmp_path, "", "abcd")
    for model, cases in zip(models, ("abc", "abc", "abcd"), strict=True):
        abdomenct.set_project_model(project.folder, model)
        abdomenct.draft_project(project.folder, cases=list(cases), redraft=True, progress=MUTED)
    assert not abdomenct.draft_project(project.folder, redraft=True)
    history, claim = project.case("a").history, project.case("c").claim("bob")

    def stop(event):
        if event.message.endswith("of b"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        abdomenct.revert_model(project.folder, progress=Progress(stop))
    switched = abdomenct.revert_model(project.folder, progress=MUTED)
    assert (switched.model.name, switched.cases, drafters(project)) == (
        "two",
        ["b", "d"],
        ["two", "two", "three", "two"],
    )
    assert "c keeps its labels, since bob has it open." in switched.warnings
    assert claim.renew()
    claim.release()

    abdomenct.revert_model(project.folder, progress=MUTED)
    assert drafters(project) == ["one"] * 4
    fingerprints = [history.labels(number).fingerprint() for number in history.numbers()]
    assert len(set(fingerprints)) == 3 and fingerprints[3:] == fingerprints[1::-1]
    assert not abdomenct.project_status(project.folder).people
    with pytest.raises(UsageError, match="no earlier model"):
        abdomenct.revert_model(project.folder)


def test_the_current_model_outlives_a_change_of_scheme_and_names_the_organs_that_it_lacks(tmp_path, models):
    project = small_project(tmp_path, labelled="", unlabelled="a")
    first, second = (abdomenct.set_project_model(project.folder, model) for model in models[:2])
    abdomenct.change_scheme(project.folder, "amos")
    project = abdomenct.open_project(project.folder)
    assert abdomenct.set_project_model(project.folder, models[1]) == second
    drafted = abdomenct.draft_project(project.folder, device="cpu")
    assert "two does not segment these, so they are not drafted: gallbladder, esophagus" in drafted.warnings[0]
    assert abdomenct.revert_model(project.folder, device="cpu").model == first
    assert drafters(project) == ["one"]
