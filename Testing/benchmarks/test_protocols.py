"""Each protocol from a project to its table, with what each step really read."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import abdomenct
from abdomenct.benchmarks import label_steps
from abdomenct.benchmarks.protocols.pseudo_label_filter import FilterPseudoLabels
from abdomenct.benchmarks.table import ResultsTable
from abdomenct.inference.predictor import Predictor
from abdomenct.models.nnunet.checkpoint import load_checkpoint
from abdomenct.models.record import ModelRecord
from abdomenct.training.heads import Head
from abdomenct.training.nnunet.marginal_loss import MarginalLoss
from abdomenct.training.presets import PRESETS
from support.benchmarks import ORGANS, settings_file, tiny_case, tiny_project
from support.volumes import load_as_ras

KEPT_SLICES = [3, 10, 16]  # 15% of 20.
IGNORE = len(ORGANS) + 1


def final_weights(witness, name, run):
    folder = witness.steps[name].model_folder(run.steps)
    return load_checkpoint(folder / "fold_all" / "checkpoint_final.pth")["network_weights"]


def only_scoring_read(witness, *cases):
    readers = set().union(*map(witness.readers_of_labels, cases))
    return readers and all(name.startswith("Score") for name in readers)


def made_labels(witness, name, case, run):
    return load_as_ras(witness.steps[name].labels_path(run.steps, case)).T


def let_teachers_miss_the_spleen(witness, patch):
    """Such short trainings find nothing reliably. The second teacher also misses a row of the other organs."""
    predict, truth = Predictor.predict, {scan.fingerprint(): labels for scan, labels in map(tiny_case, "bu")}

    def teach(predictor, scan, progress):
        if not witness.running.startswith("Pseudo-label"):
            return predict(predictor, scan, progress)
        labels_kji = truth[scan.fingerprint()].aligned_to(scan).voxels_kji.copy()
        labels_kji[labels_kji == ORGANS["spleen"]] = 0
        labels_kji[:, 3] *= "round 1" in witness.running
        return scan.with_voxels(labels_kji)

    patch.setattr(Predictor, "predict", teach)


def test_semi_hides_labels_fine_tunes_with_its_heads_and_filters(project, benchmark, witness, tmp_path, monkeypatch):
    let_teachers_miss_the_spleen(witness, monkeypatch)
    settings = settings_file(tmp_path, '[labelled]\npatient = "a"\n[unlabelled]\ncase = ["b", "u"]\n')
    run = benchmark("semi", project, settings=settings, rounds=1)

    assert [result.name for result in run.results] == ["lower bound", "round 1", "upper bound"]
    assert witness.offered("Train lower bound", run) == witness.offered("Fine-tune round 1", run) == {"a1", "a2"}
    assert witness.offered("Train round 1", run) == {"a1", "a2", "b", "u"}
    assert witness.offered("Train upper bound", run) == {"a1", "a2", "b"}
    class_of_value = np.array([0, 0, 2, 0, 0, 1, 0, 3])
    pseudo = class_of_value[made_labels(witness, "Pseudo-label round 1", "b", run)]
    assert np.array_equal(witness.stored_classes("Train round 1", "b", run).clip(0), pseudo)
    student, tuned = final_weights(witness, "Train round 1", run), witness.first_weights["Fine-tune round 1"]
    assert any("seg_layers" in key for key in student)
    assert all(torch.equal(tuned[key], student[key]) for key in student)
    rates = [witness.trainers[name].initial_lr for name in ("Fine-tune round 1", "Train round 1")]
    assert rates[0] / rates[1] == pytest.approx(0.1155, abs=1e-4)
    # The second of its two batches: no warm-up holds the rate down.
    assert witness.trainers["Fine-tune round 1"].optimizer.param_groups[0]["lr"] == pytest.approx(rates[0] / 2)
    after = final_weights(witness, "Fine-tune round 1", run)
    assert all(torch.equal(after[key], student[key]) for key in student if "running_mean" in key)
    assert not all(torch.equal(after[key], student[key]) for key in student)

    done = set(witness.steps)
    run = benchmark("semi", project, "improved", settings=settings, rounds=2)
    assert [result.method for result in run.results] == ["baseline"] * 3 + ["improved"] * 2
    assert all(name.endswith("(improved)") for name in set(witness.steps) - done)
    teacher, student = final_weights(witness, "Train lower bound", run), "Train round 1 (improved)"
    assert all(torch.equal(witness.first_weights[student][key], teacher[key]) for key in teacher)
    # To call the background a spleen costs the student nothing in the case where its teacher missed it.
    cases, loss = witness.steps[student].prepared.result(run.steps)["cases"], witness.trainers[student]._marginal_loss
    spleen, background = (
        [torch.tensor([0.0, 0, 0, 30]).view(1, 4, 1, 1, 1)] * 4,
        [torch.zeros(1, 1, 1, 1, 1)] * 4,
    )
    missed, labelled = (loss.for_batch([cases[name]["identifier"]])(spleen, background) for name in ("b", "a1"))
    assert missed < 0.01 and labelled > 10
    first, second = (made_labels(witness, f"Pseudo-label round {name}", "b", run) for name in (1, "2 (improved)"))
    taught = witness.stored_classes("Train round 2 (improved)", "b", run)
    assert (first != second).any() and np.array_equal(taught == IGNORE, first != second)
    assert witness.readers_of_labels("b") == {"Prepare upper bound"}
    assert only_scoring_read(witness, "s", "t")


def test_weak_learns_from_annotated_slices_alone_and_completes_them(project, benchmark, witness, tmp_path, monkeypatch):
    refined, crf = [], label_steps.whole_scan_crf
    monkeypatch.setattr(label_steps, "whole_scan_crf", lambda *it: refined.append(crf(*it)) or refined[-1])
    settings = settings_file(tmp_path, 'percent_of_slices = [15]\n[train]\ncase = ["a1", "b"]\n')
    run = benchmark("weak", project, settings=settings)

    name = "Train 15% of slices"
    classes = witness.stored_classes(name, "b", run)
    assert np.flatnonzero((classes != IGNORE).any(axis=(1, 2))).tolist() == KEPT_SLICES
    assert (classes[KEPT_SLICES] != IGNORE).all()
    trainer, batch = witness.trainers[name], witness.batches[name][0]
    assert batch["data"].ndim == 4
    assert not any((it["target"][0] == IGNORE).any() for it in witness.batches[name])
    # Where a target says "not annotated", the loss teaches nothing.
    targets = [target.clone() for target in batch["target"]]
    for target in targets:
        target[::2] = IGNORE
    logits = [torch.randn(len(it), IGNORE, *it.shape[2:], requires_grad=True) for it in targets]
    trainer.loss(logits, targets).backward()
    assert not logits[0].grad[::2].any() and logits[0].grad[1::2].any()

    run = benchmark("weak", project, "improved", settings=settings)
    names = ["15% of slices", "15% of slices + CRF", "15% of slices (improved)"]
    assert [result.name for result in ResultsTable.of(run).results] == names
    scored = abdomenct.read_labels(run.prediction_path(run.results[1], "s"), witness.steps[name].prepared.scheme)
    assert scored.fingerprint() == refined[0].fingerprint()
    assert witness.batches[f"{name} (improved)"][0]["data"].ndim == 5
    whole, true = made_labels(witness, "Complete 15% of slices", "b", run), load_as_ras(tmp_path / "labels/b.nii.gz").T
    assert whole.max() < 255 and np.array_equal(whole[KEPT_SLICES], true[KEPT_SLICES])
    assert (whole[4:16] == true[4:16]).mean() > 0.9
    assert witness.readers_of_labels("b") == {"Keep 15% of slices"}
    assert only_scoring_read(witness, "s", "t")


@pytest.mark.parametrize("unannotated", [255, 0])
def test_slices_that_nobody_annotated_stay_out_of_nnunets_own_statistics(
    tmp_path, benchmark, witness, monkeypatch, unannotated
):
    others = np.setdiff1d(range(20), KEPT_SLICES)

    def sparse(name, scan, labels):
        if name == "a":
            scan.voxels_kji[others] += 150
            labels.voxels_kji[..., 4::4] = 0  # On single slices, organs that touch so widely would pass for tumours.
            labels.voxels_kji[others] = unannotated
        return scan, labels

    monkeypatch.setitem(PRESETS, "quick", replace(PRESETS["quick"], epochs=1, batches_per_epoch=1))
    project = tiny_project(tmp_path, "a train\nt test", "case split", sparse)
    run = benchmark("weak", project, preset="quick")

    assert [result.name for result in run.results] == ["annotated slices", "annotated slices + CRF"]
    prepared = witness.steps["Prepare annotated slices"].result(run.steps)
    scan, labels = (volume.voxels_kji[KEPT_SLICES] for volume in sparse("a", *tiny_case("a")))
    intensities = prepared["plans"]["foreground_intensity_properties_per_channel"]["0"]
    assert (intensities["min"], intensities["max"]) == (scan[labels > 0].min(), scan[labels > 0].max())
    assert intensities["mean"] == pytest.approx(scan[labels > 0].mean(), abs=1)
    assert prepared["dataset"]["labels"]["ignore"] == IGNORE
    assert (made_labels(witness, "Keep annotated slices", "a", run)[others] == 255).all()


def test_no_continual_stage_reads_an_earlier_ones_data_and_heads_grow(
    project, benchmark, witness, tmp_path, monkeypatch
):
    weights, for_batch = [], MarginalLoss.for_batch
    monkeypatch.setattr(
        MarginalLoss,
        "for_batch",
        lambda loss, *batch: weights.append(float(loss.new_organ_weight)) or for_batch(loss, *batch),
    )
    text = '[stage.spleen]\ncase = "b"\n[stage.liver]\ncase = "c"\n[stage.kidney]\ncase = "d"\n'
    benchmark("continual", project, settings=settings_file(tmp_path, text))
    run = benchmark("continual", project, "improved", settings=tmp_path / "settings.toml")

    order = ["spleen", "liver", "kidney"]
    learnt = [{score.organ for score in run.scores(result)} for result in run.results]
    assert learnt == [set(order[:count]) for count in (1, 2, 3, 2, 3)]
    for name, step in witness.steps.items():
        allowed = {"s", "t"} if name.startswith(("Predict", "Score")) else {"bcd"[int(name.split("stage ")[1][0]) - 1]}
        assert witness.scans[name] | witness.labels[name] <= allowed, name
        if step.kind == "train":
            assert witness.offered(name, run) == allowed
    # The liver is true, the spleen is the first stage's guess, and the kidney's labels are not there yet.
    true = load_as_ras(tmp_path / "labels/c.nii.gz").T
    guess = made_labels(witness, "Pseudo-label stage 2 liver", "c", run)
    expected = np.where(true == ORGANS["liver"], 2, guess == ORGANS["spleen"])
    assert np.array_equal(witness.stored_classes("Train stage 2 liver", "c", run).clip(0), expected)

    old, grown = (
        final_weights(witness, "Train stage 1 spleen", run),
        witness.first_weights["Train stage 2 liver (improved)"],
    )
    assert all(torch.equal(grown[key][:2] if "seg_layers" in key else grown[key], old[key]) for key in old)
    assert {len(it) for key, it in grown.items() if "seg_layers" in key} == {3}
    # The improved stage sees only the true liver, which weighs more at first, and keeps the spleen by distillation.
    improved = "Train stage 2 liver (improved)"
    assert np.array_equal(witness.stored_classes(improved, "c", run).clip(0), 2 * (true == ORGANS["liver"]))
    assert all(torch.equal(witness.trainers[improved]._parent.state_dict()[key], grown[key]) for key in grown)
    assert weights == pytest.approx([0.25, 0.2, 0.15, 0.1] * 2)
    last = ModelRecord.read(witness.steps["Train stage 3 kidney"].model_folder(run.steps))
    assert len(last.training_scans) == 3  # Through its teachers' labels.
    afresh = witness.first_weights["Train stage 2 liver"]
    assert not any(torch.equal(afresh[key], old[key]) for key in old if key.endswith("conv.weight"))
    assert only_scoring_read(witness, "s", "t")


def test_a_small_new_organ_that_is_predicted_nowhere_still_has_a_gradient():
    scheme, labels = abdomenct.load_scheme(), torch.zeros(1, 1, 10, 10, 10)
    labels[0, 0, 0, 0, :5] = 4
    heads = [Head("background", None, 0), Head("pancreas", "pancreas", 0, is_new=True)]
    loss, pulls = MarginalLoss(scheme, heads, {"a": ["pancreas"]}, [1.0]), []
    for loss.new_organ_weight in torch.tensor([0.0, 0.3]):
        logits = torch.tensor([0.0, -6]).view(1, 2, 1, 1, 1).repeat(1, 1, 10, 10, 10).requires_grad_()
        loss.for_batch(["a"])([logits], [labels]).backward()
        pulls.append(-logits.grad[0, 1, 0, 0, :5].sum())
    assert pulls[1] > 20 * pulls[0] > 0


def test_cross_centre_trains_on_each_source_and_holds_out_patients(project, benchmark, witness, tmp_path):
    run = benchmark("cross-centre", project, settings=settings_file(tmp_path, 'single_organs = {kidney = "A"}'))

    a, b = {"a1", "a2", "b", "s"}, {"c", "d", "t"}
    tested = {result.name: set(result.revisions) for result in run.results}
    held_out = tested.pop("kidney from A on A")
    assert tested == {"all organs from A on B": b, "all organs from B on A": a, "kidney from A on B": b}
    assert held_out in ({"a1", "a2"}, {"b"}, {"s"})
    assert [witness.offered(f"Train all organs from {source}", run) for source in "AB"] == [a, b]
    assert witness.offered("Train kidney from A", run) == witness.labels["Prepare kidney from A"] == a - held_out
    kept = min(a - held_out)
    kidney = np.equal(load_as_ras(tmp_path / f"labels/{kept}.nii.gz").T, ORGANS["kidney"])
    assert np.array_equal(witness.stored_classes("Train kidney from A", kept, run).clip(0), kidney)
    assert {score.organ for score in run.scores(run.results[-1])} == {"kidney"}


def test_the_filter_leaves_out_unstable_cases_unstable_voxels_and_partly_found_organs(project, tmp_path):
    from abdomenct.jobs.run_folder import RunFolder
    from abdomenct.jobs.step import Context
    from abdomenct.project.pinned import pin
    from abdomenct.training.predict_step import ExistingModel, Predict

    opened, run = abdomenct.open_project(project), RunFolder(tmp_path / "run")
    cases = (pin(opened.case("b")), pin(opened.case("c")))
    rounds = [Predict(name, opened.scheme, ExistingModel("", None, ()), cases) for name in ("one", "two")]
    for case, shift in (("b", (0, 1, 0)), ("c", (0, 0, 2))):
        _, labels = tiny_case(case)
        for step, voxels in zip(rounds, (labels.voxels_kji, np.roll(labels.voxels_kji, shift, (0, 1, 2))), strict=True):
            abdomenct.write_labels(step.labels_path(run, case), labels.with_voxels(voxels), opened.scheme)
    labelled, context = (pin(opened.case("a1"), 1),), Context(run, "cpu", abdomenct.Progress())
    step = FilterPseudoLabels("Filter", opened.scheme, cases, labelled, rounds[1], rounds[0])

    assert step.run(context) == [step.labels_path(run, "b")]
    kept, (_, labels) = abdomenct.read_labels(step.labels_path(run, "b"), opened.scheme).voxels_kji, tiny_case("b")
    assert np.array_equal(kept[:, 4:13], labels.voxels_kji[:, 4:13])
    assert np.array_equal(kept[:, [3, 13]] == 255, labels.voxels_kji[:, [3, 3]] > 0)

    whole_kji = labels.voxels_kji.copy()
    labels.voxels_kji[:12][whole_kji[:12] == ORGANS["kidney"]] = 0
    abdomenct.write_labels(rounds[0].labels_path(run, "b"), labels, opened.scheme)
    abdomenct.write_labels(rounds[0].labels_path(run, "c"), labels.with_voxels(0 * whole_kji), opened.scheme)
    step = FilterPseudoLabels("Filter", opened.scheme, cases, labelled, rounds[0])

    assert step.run(context) == [step.labels_path(run, "b")]
    assert step.annotated_organs(run, "b") == ("liver", "spleen")
    kept = abdomenct.read_labels(step.labels_path(run, "b"), opened.scheme).voxels_kji
    assert np.array_equal(kept, whole_kji * (whole_kji != ORGANS["kidney"]))
