"""Folds that start from an existing model, and folds of cases that annotate only some organs."""

import json
import shutil
from dataclasses import replace

import pytest

import abdomenct
from abdomenct import AbdomenCTError, Progress, UsageError
from abdomenct.models.model import open_model
from abdomenct.models.record import ModelRecord
from abdomenct.project.revisions import Origin, Revision, State
from abdomenct.screening import start_model
from abdomenct.screening.fold_plan import plan_cross_validation
from abdomenct.screening.folder import Screening
from abdomenct.screening.requests import ScreenRequest
from support.benchmarks import make_training_cheap, tiny_project
from support.nnunet_models import tiny_plans, write_model
from support.screening import abdomen, project_of

COHORT = "a1 a\na2 a\nb b\nc c\nd d\ne e\nu u"


@pytest.fixture
def project(tmp_path):
    return abdomenct.open_project(tiny_project(tmp_path, COHORT, "case patient"))


@pytest.fixture
def model(tmp_path):
    return open_model("old", write_model(tmp_path / "old", tiny_plans()))


def record_training(model, project, *names):
    scans = [project.case(name).scan_fingerprint() for name in names]
    replace(model.record, training_scans=scans).write(model.folder.path)


def planned(project, device="cpu", **options):
    """The first fold's training, the record and the messages. The folds are fixed, as by a run that began."""
    screening, events = Screening(project.folder.parent / "out", project), []
    screening.update()
    request = ScreenRequest(project.folder, screening.folder, **options, progress=Progress(events.append))
    plan = plan_cross_validation(screening, request, device)
    screening.save(plan.record)
    return plan.goals[0].model, plan.record, " ".join(event.message for event in events)


def save_organs(case, organs, **fields):
    latest = case.history.latest()
    revision = Revision("Ada", State.APPROVED, Origin.EDITED, organs, latest.number, **fields)
    case.history.save(revision, case.labels_on(case.read_scan(), latest.number))


def test_a_fold_fine_tunes_the_model_and_resumes_after_it_is_gone(project, model, tmp_path, monkeypatch):
    make_training_cheap(monkeypatch)
    record_training(model, project, "u")  # That patient has no labels to hide errors of.
    save_organs(project.case("b"), ["liver"])
    fingerprint, output = model.fingerprint, tmp_path / "out"

    def screen_until(words, **options):
        def stop(event):
            if words in event.message:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            abdomenct.screen(project.folder, output, device="cpu", jobs=1, progress=Progress(stop), **options)

    screen_until("A first list", start=model.folder.path, epochs=1)
    shutil.rmtree(model.folder.path)
    screen_until("Predict fold 1: done")

    (trained,) = map(ModelRecord.read, output.glob("steps/train-fold-1*/model"))
    predicted = json.loads((output / "screening.json").read_text())["predictions"]
    assert trained.parent == {"name": "old", "fingerprint": fingerprint}
    assert predicted and all(project.case(name).scan_fingerprint() not in trained.training_scans for name in predicted)
    assert "cross-validation (from old)" in (output / "report.html").read_text(encoding="utf-8")

    shutil.rmtree(output / "start-models")
    with pytest.raises(AbdomenCTError, match="which the folds start from, is missing or damaged"):
        planned(project)


def test_a_model_that_trained_on_a_patient_is_refused(project, model, run, tmp_path):
    record_training(model, project, "a1")
    status, _, err = run("screen", project.folder, "-o", tmp_path / "out", "--from", model.folder.path)
    assert status == 2 and "old trained on the patients of a1" in err and "a2" in err and "--preset" in err
    assert not (tmp_path / "out/start-models").exists()


def test_a_patient_that_trained_the_model_and_is_labelled_later_takes_new_folds(project, model):
    record_training(model, project, "u")
    planned(project, start=model.folder.path)
    labels = project.case("b").labels_on(project.case("b").read_scan(), 1)
    project.case("u").history.save(Revision("Ada", State.SUBMITTED, Origin.EDITED, ["liver"]), labels)
    for options in ({}, {"retrain": True}):
        with pytest.raises(UsageError, match=r"patients of u,.*--retrain with"):
            planned(project, **options)
    assert planned(project, retrain=True, preset="cpu")[0].prepared.parent is None


def test_folds_keep_their_start_unless_they_are_retrained(project, model):
    begun, _, said = planned(project, start=model.folder.path, epochs=2)
    assert "does not record its training scans" in said
    for options in ({}, {"start": model.folder.path}, {"retrain": True}):
        assert planned(project, **options)[0].folder == begun.folder
    for options in ({"start": "starter"}, {"preset": "cpu"}, {"epochs": 3}):
        with pytest.raises(UsageError, match=r"begun with --from .*old, no --preset, --epochs 2"):
            planned(project, **options)


def test_the_default_is_the_starter_only_where_its_opinion_is_independent(tmp_path, monkeypatch):
    project = project_of(tmp_path, {name: abdomen(seed, step=4) for seed, name in enumerate("abcde")})

    def begin(device="cpu", **options):
        (tmp_path / "out/screening.json").unlink(missing_ok=True)
        training, record, said = planned(project, device, **options)
        assert bool(training.prepared.parent) == bool(record.model)
        return record.model, training.cost(device).seconds, said

    (name, seconds, _), (scratch, scratch_seconds, _) = begin(), begin(preset="cpu")
    assert (name, scratch, begin("cuda")[0]) == ("starter", "", "")
    assert seconds < scratch_seconds / 10
    with monkeypatch.context() as patch:
        starter = start_model.load_model("starter")
        record = replace(starter.record, training_scans=[project.case("c").scan_fingerprint()])
        patch.setattr(start_model, "load_model", lambda _name: replace(starter, record=record))
        name, _, said = begin()
        assert not name and "trained on some of these patients" in said
    save_organs(project.case("a"), ["liver"], model="starter")
    name, _, said = begin()
    assert not name and "drafted some of these labels" in said
    assert "starter drafted a, so the folds may repeat" in begin(start="starter")[2]


def test_cases_with_some_organs_train_and_an_organ_that_a_fold_cannot_learn_is_not_compared(project):
    for name in ("b", "c", "d", "e"):
        save_organs(project.case(name), ["liver", "kidney"] if name in "bc" else ["liver"])
    training, record, said = planned(project, preset="cpu")
    organs = {example.case.name: example.organs for example in training.prepared.examples}
    assert (len(organs), organs["a1"], organs["d"]) == (6, None, ("liver",))
    assert record.predicted_organs == ["liver", "kidney"] and "only checks rank them: spleen" in said
    assert planned(project)[0].folder == training.folder
