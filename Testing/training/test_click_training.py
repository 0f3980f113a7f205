"""``abdomenct train-clicks``, and that what it trains is what a click runs."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import ndimage

import abdomenct
from abdomenct.core.files import write_volume
from abdomenct.core.scheme import Organ
from abdomenct.correction.clicks.network import ClickNetwork
from abdomenct.correction.clicks.weights import BUILT_IN, read_weights, write_weights
from abdomenct.project.training_cases import training_cases
from abdomenct.training.clicks import real_drafts
from abdomenct.training.clicks.episodes import first_example, next_example
from abdomenct.training.clicks.structures import TrainingScan
from abdomenct.training.clicks.torch_network import TorchNetwork
from abdomenct.training.clicks.trainer import Trainer
from support.screening import abdomen, project_of


@pytest.fixture(scope="module")
def scans():
    return [TrainingScan.prepare(*abdomen(step=2), [], abdomenct.load_scheme())]


def test_the_shipped_weights_give_one_answer_in_openvino_in_training_and_after_saving(scans, tmp_path):
    patch, network = first_example(np.random.default_rng(0), scans).patch, TorchNetwork()
    batch, expected = [torch.from_numpy(array[None]) for array in patch.inputs()], ClickNetwork()(patch)
    network.unfold(read_weights(BUILT_IN), [batch])
    write_weights(tmp_path / "weights.npz", network.folded())
    assert np.allclose(ClickNetwork(tmp_path)(patch), expected, atol=1e-2)
    with torch.no_grad():
        assert np.allclose(network(*batch)[0].numpy(), expected, atol=1e-2)
        assert np.abs(network.train()(*batch)[0].numpy() - expected).mean() < 0.1  # With the batch's own statistics.
    assert BUILT_IN.stat().st_size < 10e6


def test_the_simulated_user_clicks_on_errors_and_never_contradicts_the_ground_truth(scans):
    rng, seen = np.random.default_rng(1), 0
    for _ in range(12):
        example = first_example(rng, scans)
        for _ in range(2):
            patch, truth = example.patch, example.target > 0.5
            assert np.array_equal(patch.marks[patch.marks != 0] > 0, truth[patch.marks != 0])
            assert np.isfinite(patch.inputs()[0]).all()
            if patch.newest.any():
                seen += 1
                assert ((patch.mask > 0.5) != patch.inside)[patch.newest].any()
                assert example.cropped(example.box_round_click((24, 32, 32))).patch.newest.any()
            if not (example := next_example(rng, example, patch.mask - 0.5)):
                break
    assert seen > 12


def test_a_labelled_lesion_is_part_of_its_organ_and_a_target_of_its_own(scans):
    (scan, labels), scheme = abdomen(step=2), abdomenct.load_scheme()
    deepest = np.unravel_index(ndimage.distance_transform_edt(labels.voxels_kji == 1).argmax(), scan.voxels_kji.shape)
    labels = labels.with_voxels(labels.voxels_kji.copy())
    labels.voxels_kji[tuple(slice(at - 1, at + 2) for at in deepest)] = 9
    scheme = replace(scheme, organs=(*scheme.organs, Organ(9, "liver tumour", (0, 0, 0))))
    liver, *others = TrainingScan.prepare(scan, labels, [], scheme).organs
    assert [organ.kind for organ in others] == ["kidney", "kidney", "spleen", "pancreas"]
    assert liver.volume_ml == scans[0].organs[0].volume_ml
    assert [lesion.volume_ml for lesion in liver.lesions] == [pytest.approx(27 * scan.voxel_ml)]


def test_a_case_with_only_some_organs_trains_clicks(tmp_path):
    scan, labels = abdomen(step=2)
    write_volume(tmp_path / "images" / "a.nii.gz", scan)
    write_volume(tmp_path / "labels" / "a.nii.gz", labels.with_voxels(np.uint8(labels.voxels_kji == 1)))
    source = abdomenct.Source(images=tmp_path / "images", labels=tmp_path / "labels", organs="liver")
    abdomenct.init_project(tmp_path / "project", source)
    (case,) = training_cases(abdomenct.open_project(tmp_path / "project"))
    assert not case.is_whole


def test_a_stopped_training_goes_on_from_its_checkpoint_and_gives_a_model_that_clicks(run, tmp_path, monkeypatch):
    project, model = project_of(tmp_path, {"a": abdomen(step=2)}).folder, tmp_path / "model"
    real_step, shares = Trainer.train_step, []

    def a_minute_long(trainer, scans, share_done):
        shares.append(share_done)
        if len(shares) == 2:
            raise KeyboardInterrupt
        loss = real_step(trainer, scans, share_done)
        trainer.seconds = 60.0 * trainer.step
        return loss

    monkeypatch.setattr(Trainer, "train_step", a_minute_long)
    monkeypatch.setattr("abdomenct.training.clicks.run._SAVE_S", -1)
    monkeypatch.setattr(real_drafts, "_DISGUISES", real_drafts._DISGUISES[1:2])  # Each costs a draft.
    command = ["train-clicks", project, "-o", model, "--minutes", 2, "--device", "cpu"]
    assert run(*command)[0] == 1
    status, _, err = run(*command, "--from", "random")
    assert status == 2 and "begun with other" in err
    assert run(*command)[0] == 0
    assert shares == [0, 0.5, 0.5]
    assert sorted(path.name for path in model.iterdir()) == ["training.json", "weights.npz"]
    assert json.loads((model / "training.json").read_text()) == {
        "format_version": 1,
        "from": mock.ANY,
        "cases": ["a"],
        "minutes": 2,
        "steps": 2,
    }
    trained, shipped = (read_weights(path)["stem.weight"] for path in (model / "weights.npz", BUILT_IN))
    assert 0 < np.abs(trained - shipped).max() < 0.01
    scan, labels = abdomen()
    inner = np.argwhere(labels.voxels_kji == 3).mean(axis=0)
    assert abdomenct.Corrector(scan, model=model).click("spleen", inner).volume_ml > 20
    status, _, err = run(*command)
    assert status == 2 and "is not empty" in err
