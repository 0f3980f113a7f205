import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import abdomenct
from abdomenct import Progress, UsageError, Volume
from abdomenct.jobs.gpu import choose_device
from abdomenct.models.record import ModelRecord
from abdomenct.training.presets import PRESETS
from support.nnunet_models import stock_predict
from support.noise import grid
from support.slurm import slurm, slurm_daemons  # noqa: F401
from support.volumes import dsc, load_as_ras, save_with_nibabel

SHORT = replace(PRESETS["cpu"], epochs=2, batches_per_epoch=1, patch_kji=(48, 32, 32))
SCHEME = {
    "name": "gaps",
    "organs": [
        {"value": 7, "name": "bright", "colour_rgb": [9, 9, 9]},
        {"value": 3, "name": "dim", "colour_rgb": [1, 1, 1]},
    ],
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("nnUNet_n_proc_DA", "0")
    for seed, orientation in enumerate(("LPS", "IPL")):
        labels = np.zeros((20, 24, 28), np.uint8)
        labels[3 + seed : 12, 4:14, 3:13], labels[8:17, 10:20, 16:25] = 7, 3
        hu = np.random.default_rng(seed).normal(-120, 10, labels.shape) + 400 * (labels == 7) + 200 * (labels == 3)
        for folder, voxels in (("images", hu.astype(np.int16)), ("labels", labels)):
            save_with_nibabel(tmp_path / folder / f"{seed}.nii.gz", Volume(voxels, grid("LPS", (3, 3, 3))), orientation)
    (tmp_path / "scheme.json").write_text(json.dumps(SCHEME))
    source = abdomenct.Source(tmp_path / "images", tmp_path / "labels")
    return abdomenct.init_project(tmp_path / "project", source, tmp_path / "scheme.json").project.folder


def stop_at(words):
    def listen(event):
        if words in event.message:
            raise KeyboardInterrupt

    return Progress(listen)


def test_the_cpu_preset_learns_through_a_stop(project, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "cpu", replace(PRESETS["cpu"], epochs=4, batches_per_epoch=15, patch_kji=(48, 32, 32)))
    stopped = tmp_path / "stopped"
    with pytest.raises(KeyboardInterrupt):
        abdomenct.train(project, stopped, "cpu", device="cpu", progress=stop_at("Epoch 3"))
    with pytest.raises(UsageError, match="no finished"):
        abdomenct.add_model(stopped)
    with pytest.raises(UsageError, match="--epochs 4"):
        abdomenct.train(project, stopped, "cpu", epochs=5, device="cpu")

    events = []
    abdomenct.train(project, stopped, "cpu", device="cpu", progress=Progress(events.append))

    assert next(event.message for event in events if "Epoch" in event.message).startswith("Train: Epoch 3 of 4")
    assert sorted(path.name for path in stopped.iterdir()) == [
        "abdomenct-model.json",
        "dataset.json",
        "fold_all",
        "loss.csv",
        "loss.png",
        "plans.json",
    ]
    assert "nnUNet_raw" not in os.environ
    labels = load_as_ras(abdomenct.segment(tmp_path / "images/1.nii.gz", tmp_path / "out.nii", stopped)[0].output)
    assert min(dsc(labels == value, load_as_ras(tmp_path / "labels/1.nii.gz") == value) for value in (3, 7)) > 0.6
    with pytest.raises(UsageError, match="finished model"):
        abdomenct.train(project, stopped)


def test_a_resumed_training_has_the_losses_of_an_unbroken_one(project, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "cpu", replace(SHORT, epochs=5, batches_per_epoch=2))  # The last freezes batch norm.
    with pytest.raises(KeyboardInterrupt):
        abdomenct.train(project, tmp_path / "stopped", device="cpu", progress=stop_at("Epoch 3"))
    stopped, unbroken = (abdomenct.train(project, tmp_path / name, device="cpu") for name in ("stopped", "unbroken"))
    assert (stopped / "loss.csv").read_text() == (unbroken / "loss.csv").read_text()


@pytest.mark.parametrize("preset", ["paper", "quick"])
def test_the_gpu_presets_resume_and_give_a_model_that_nnunet_itself_runs(project, tmp_path, monkeypatch, preset):
    coarse_mm = PRESETS[preset].spacing_mm and 4.0
    monkeypatch.setitem(PRESETS, preset, replace(PRESETS[preset], epochs=2, batches_per_epoch=1, spacing_mm=coarse_mm))
    with pytest.raises(KeyboardInterrupt):
        abdomenct.train(project, tmp_path / "model", preset, progress=stop_at("Epoch 2"))
    model = abdomenct.train(project, tmp_path / "model", preset)

    stock = stock_predict(model, tmp_path / "images/0.nii.gz", tmp_path / "stock.nii.gz")
    assert load_as_ras(stock).shape == (28, 24, 20)
    assert len((model / "loss.csv").read_text().splitlines()) == 3


def test_changed_labels_do_not_silently_start_a_stopped_training_over(project, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "cpu", SHORT)
    with pytest.raises(KeyboardInterrupt):
        abdomenct.train(project, tmp_path / "model", device="cpu", progress=stop_at("Train: Starting"))
    case = abdomenct.open_project(project).case("0")
    labels = case.history.labels(1)
    case.history.save_if_current(
        replace(case.history.latest(), parent=1), labels.with_voxels(np.roll(labels.voxels_kji, 1))
    )
    with pytest.raises(UsageError, match="begun with other scans or labels"):
        abdomenct.train(project, tmp_path / "model", device="cpu")


def test_another_scheme_does_not_silently_start_a_stopped_training_over(project, tmp_path, monkeypatch):
    def change_scheme(**bright):
        organs = [SCHEME["organs"][0] | bright, SCHEME["organs"][1]]
        (tmp_path / "scheme.json").write_text(json.dumps(SCHEME | {"organs": organs}))
        abdomenct.change_scheme(project, tmp_path / "scheme.json")

    monkeypatch.setitem(PRESETS, "cpu", SHORT)
    with pytest.raises(KeyboardInterrupt):
        abdomenct.train(project, tmp_path / "model", device="cpu", progress=stop_at("Train: Starting"))
    change_scheme(smallest_ml=1)
    with pytest.raises(UsageError, match="begun with another label scheme"):
        abdomenct.train(project, tmp_path / "model", device="cpu")
    change_scheme()
    with pytest.raises(KeyboardInterrupt):
        abdomenct.train(project, tmp_path / "model", device="cpu", progress=stop_at("Train: Starting"))


def test_a_training_in_the_layout_of_0_3_0_goes_on_from_its_checkpoint(project, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "cpu", SHORT)
    with pytest.raises(KeyboardInterrupt):
        abdomenct.train(project, tmp_path / "model", device="cpu", progress=stop_at("Epoch 2"))
    run, first_epoch = tmp_path / "model/training-in-progress", (tmp_path / "model/loss.csv").read_text()
    plans = json.loads(next(run.glob("steps/prepare-*/prepared.json")).read_text())["plans"] | {"note": "the old ones"}
    (run / "plans.json").write_text(json.dumps(plans))
    next(run.glob("steps/train-*/training/checkpoint_latest.pth")).rename(run / "checkpoint_latest.pth")
    os.renames(run / "steps/preprocessed", run / "preprocessed/Dataset001_Abdomen/nnUNetPlans_3d_fullres")
    shutil.rmtree(run / "steps")
    monkeypatch.setattr("abdomenct.training.nnunet.preparing._Preprocessor", None)  # No case needs it again.

    events = []
    model = abdomenct.train(project, tmp_path / "model", device="cpu", progress=Progress(events.append))

    assert next(event.message for event in events if "Epoch" in event.message).startswith("Train: Epoch 2 of 2")
    assert (model / "loss.csv").read_text().startswith(first_epoch)
    assert (json.loads((model / "plans.json").read_text()), run.exists()) == (plans, False)


def test_a_model_is_trained_on_slurm(slurm, project, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setitem(PRESETS, "cpu", replace(SHORT, epochs=1))
    model = abdomenct.train(project, tmp_path / "model", device="cpu", slurm={"cpus-per-task": "1"})
    assert [name.split("-")[0] for name in slurm.jobs("%j", "--states=all")[-2:]] == ["prepare", "train"]
    assert (len(ModelRecord.read(model).training_scans), (model / "training-in-progress").exists()) == (2, False)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this computer has a GPU")
def test_asking_for_an_absent_gpu_says_what_to_fix():
    with pytest.raises(abdomenct.AbdomenCTError, match="or choose the device cpu"):
        choose_device("cuda")
