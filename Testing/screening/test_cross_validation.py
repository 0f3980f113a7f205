import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import abdomenct
from abdomenct import Progress, Source, UsageError
from abdomenct.core.files import write_volume
from abdomenct.models.record import ModelRecord
from abdomenct.project.pinned import PinnedCase
from abdomenct.project.revisions import State
from abdomenct.screening.cross_validation import Folds
from abdomenct.training.nnunet.patches import PatchSampler
from abdomenct.training.presets import PRESETS
from support.benchmarks import make_training_cheap
from support.projects import edit
from support.screening import LIVER, SCHEME, abdomen, project_of, without


@pytest.mark.parametrize("seed", range(20))
def test_no_case_is_predicted_by_a_fold_that_trains_on_its_patient(seed):
    random = np.random.default_rng(seed)
    patient_of = {f"case{index}": random.integers(12) if index > 4 else index for index in range(40)}
    cases = [PinnedCase(Path(), name, f"{random.random()}", 1, "labels") for name in patient_of]
    patients = [[name for name in patient_of if patient_of[name] == it] for it in set(patient_of.values())]

    begun = Folds.assign(cases[:20], patients, PRESETS["cpu"]).predicting(cases[:25], patients, {})
    later = Folds.from_json(json.loads(json.dumps(begun.to_json())), Path()).predicting(cases, patients, {})

    steps = later.predictions(SCHEME)
    assert steps.keys() == patient_of.keys()
    for name, step in steps.items():
        assert patient_of[name] not in {patient_of[trained] for trained in step.model.only}
    assert all(steps[name].folder == step.folder for name, step in begun.predictions(SCHEME).items())


def test_too_few_patients_and_patients_joined_later_are_refused():
    cases = [PinnedCase(Path(), name, name, 1, "labels") for name in "abcde"]
    joined = [["a", "b"], ["c"], ["d"], ["e"]]
    with pytest.raises(UsageError, match="there are 4"):
        Folds.assign(cases, joined, PRESETS["cpu"])
    with pytest.raises(UsageError, match=r"a and b are now one patient's.*--retrain"):
        Folds.assign(cases, [[name] for name in "abcde"], PRESETS["cpu"]).predicting(cases, joined, {})


def test_a_patient_stays_known_when_the_case_that_trained_is_gone():
    cases = [PinnedCase(Path(), name, name, 1, "labels") for name in "abcdef"]
    begun = Folds.assign(cases[:5], [[name] for name in "abcde"], PRESETS["cpu"])
    begun = begun.predicting(cases[:5], [[name] for name in "abcde"], {"c": "P  7"})
    later = Folds.from_json(begun.to_json(), Path()).predicting(cases[5:], [["f"]], {"f": "p\N{NO-BREAK SPACE}7"})
    assert "c" not in later.predictions(SCHEME)["f"].model.only


def test_five_folds_resume_keep_patients_apart_and_never_train_twice(tmp_path, monkeypatch):
    make_training_cheap(monkeypatch)
    monkeypatch.setitem(PRESETS, "cpu", replace(PRESETS["cpu"], epochs=2, batches_per_epoch=1, patch_kji=(48, 32, 32)))
    monkeypatch.setattr("abdomenct.jobs.worker._REPORT_INTERVAL_S", 0)

    def small(seed):
        return tuple(abdomenct.Volume(it.voxels_kji, np.diag([3.0, 3, 3, 1])) for it in abdomen(seed, step=3))

    cases = {name: small(seed) for seed, name in enumerate("abcdef")} | {"copy": small(0)}
    patient_of = {"a": "1", "copy": "1", "b": "2", "c": "2", "d": "3", "e": "4", "f": "5", "new": "2"}
    project = project_of(tmp_path, cases, "case,patient\nb,P2\nc,p2\n")
    output, events, drawn_from = tmp_path / "out", [], []
    start_sampler = PatchSampler.__init__
    monkeypatch.setattr(
        PatchSampler, "__init__", lambda it, *rest: drawn_from.append(rest[0].identifiers) or start_sampler(it, *rest)
    )

    def screen(stop_at="no such words", **choices):
        def listen(event):
            events.append(event)
            if stop_at in event.message:
                raise KeyboardInterrupt

        events.clear()
        result = abdomenct.screen(project.folder, output, device="cpu", jobs=1, progress=Progress(listen), **choices)
        return {(it.case, it.organ): it for it in result.findings}

    def said(words):
        return [index for index, event in enumerate(events) if words in event.message]

    with pytest.raises(KeyboardInterrupt):
        screen("Train fold 2: Epoch 2", preset="cpu")
    assert said("trainings: 5")[0] < said("Prepare")[0] < said("Predict fold 1: done")[0] < said("Train fold 2")[0]
    assert "have no prediction yet" in (output / "report.html").read_text(encoding="utf-8")
    with pytest.raises(UsageError, match="--epochs 2"):
        screen(epochs=3)
    before = screen()
    assert said("trainings: 4")
    assert not said("Train fold 1") + said("Train fold 2: Epoch 1")
    assert len(before) == 28
    assert all(finding.dsc is not None and not finding.seen_by_model for finding in before.values())

    project.case("d").history.save(edit("reviewer", 1, State.APPROVED), without(cases["d"][1], LIVER, np.s_[:]))
    abdomenct.screen(project.folder, output, checks_only=True)
    after = screen()
    assert said("Nothing needs training or predicting")
    assert after["d", LIVER].label_digest != before["d", LIVER].label_digest

    for folder, volume in zip(("more", "more-labels"), small(9), strict=True):
        write_volume(tmp_path / folder / "new.nii", volume)
    (tmp_path / "more.csv").write_text("case,patient\nnew,P2\n")
    abdomenct.add_cases(project.folder, Source(tmp_path / "more", tmp_path / "more-labels", tmp_path / "more.csv"))
    assert screen()["new", LIVER].dsc is not None
    assert said("Steps to run: 1, of which trainings: 0")

    # From what is on disk and what the samplers were given, not from the plan.
    (prepared,) = (json.loads(path.read_text())["cases"] for path in output.glob("steps/*/prepared.json"))
    scans_of = {case["identifier"]: case["scan_fingerprint"] for case in prepared.values()}
    for name, prediction in json.loads((output / "screening.json").read_text())["predictions"].items():
        (training,) = json.loads((output / prediction["labels"]).parents[1].joinpath("step.json").read_text())["needs"]
        trained_on = set(ModelRecord.read(output / training / "model").training_scans)
        own = {project.case(it).scan_fingerprint() for it in patient_of if patient_of[it] == patient_of[name]}
        assert trained_on in [{scans_of[it] for it in identifiers} for identifiers in drawn_from]
        assert len(trained_on) >= 4
        assert trained_on.isdisjoint(own)

    with pytest.raises(KeyboardInterrupt):
        screen("Prepare", retrain=True)
    retraining = json.loads((output / "screening.json").read_text())["folds"]
    project.case("d").history.save(edit("reviewer", 2, State.APPROVED), cases["d"][1])
    with pytest.raises(KeyboardInterrupt):
        screen("Prepare", retrain=True)
    assert said("trainings: 5")
    assert json.loads((output / "screening.json").read_text())["folds"] == retraining


def test_folds_that_cannot_begin_for_a_lost_scan_are_assigned_anew_without_it(tmp_path):
    project = project_of(tmp_path, {name: abdomen(seed, step=4) for seed, name in enumerate("abcdef")})

    def stop(event):
        if "A first list" in event.message:
            raise KeyboardInterrupt

    def assigned():
        with pytest.raises(KeyboardInterrupt):
            abdomenct.screen(project.folder, tmp_path / "out", device="cpu", jobs=1, progress=Progress(stop))
        folds = json.loads((tmp_path / "out/screening.json").read_text())["folds"]
        return "".join(sorted(case["name"] for held in folds["held_out"] for case in held))

    assert assigned() == "abcdef"
    (tmp_path / "images/c.nii").unlink()
    assert assigned() == "abdef"
