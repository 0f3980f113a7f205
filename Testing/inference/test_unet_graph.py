"""The graph that is built from a checkpoint without torch, against nnU-Net's own network in torch."""

import numpy as np
import pytest
import torch

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.progress import NO_LISTENER
from abdomenct.inference.openvino_network import OpenVinoNetwork
from abdomenct.inference.torch_network import TorchNetwork
from abdomenct.models.loading import load_model
from abdomenct.models.model import open_model
from abdomenct.models.nnunet.unet import read_unet
from abdomenct.models.nnunet.weights import UnusualModelError, read_weights
from support.nnunet_models import Payload, tiny_plans, unusual_plans, write_model

DEEP = {
    "n_stages": 5,
    "features_per_stage": [4, 4, 6, 6, 8],
    "kernel_sizes": [[3, 3, 3]] * 5,
    "strides": [[1, 1, 1], [2, 2, 2], [2, 2, 2], [1, 2, 1], [2, 1, 1]],
    "n_conv_per_stage_decoder": [1, 2, 1, 2],
}
ANISOTROPIC = {"kernel_sizes": [[1, 3, 3], [3, 1, 3], [3, 3, 3]], "strides": [[1, 1, 1], [1, 2, 2], [2, 2, 2]]}
BATCH_NORM = {"norm_op": "torch.nn.BatchNorm3d", "norm_op_kwargs": {"eps": 0.1}}
RESIDUAL = "ResidualEncoderUNet"


def plans_with(settings, dimensions=3, network="PlainConvUNet"):
    plans = tiny_plans(dimensions, network)
    plans["configurations"]["base"]["architecture"]["arch_kwargs"] |= settings
    return plans


def as_trained(folder, **save_options):
    """A new network's biases are 0 and its norms change nothing, which would hide their being misplaced."""
    path = folder / "fold_0/checkpoint_final.pth"
    checkpoint = torch.load(path, weights_only=False)
    for name, tensor in checkpoint["network_weights"].items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.5, 0.5)))
    torch.save(checkpoint, path, **save_options)
    return open_model("tiny", folder)


def is_built_directly(model):
    return read_unet(model.folder, model.record.configuration, model.folder.checkpoints[0]) is not None


def largest_difference(model):
    tile = np.random.default_rng(0).normal(size=model.plans.patch).astype(np.float32)
    expected = TorchNetwork(model, "cpu")(tile)
    return np.abs(OpenVinoNetwork(model, NO_LISTENER)(tile) - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize(
    "plans",
    [
        pytest.param(plans_with(DEEP | {"n_conv_per_stage": [2, 1, 2, 1, 2]}), id="with a stage that is not fused"),
        pytest.param(plans_with(ANISOTROPIC | {"nonlin_kwargs": {"negative_slope": 0.2}}), id="anisotropic"),
        pytest.param(
            plans_with({"kernel_sizes": [[3, 5]] * 3, "conv_bias": False, "nonlin": "torch.nn.ReLU"}, 2), id="2D"
        ),
        pytest.param(plans_with(BATCH_NORM), id="batch norm"),
        pytest.param(plans_with(DEEP | {"n_blocks_per_stage": [2, 1, 2, 1, 2]}, network=RESIDUAL), id="residual"),
        pytest.param(
            plans_with(BATCH_NORM | {"strides": [[1] * 3, [1] * 3, [2] * 3]}, network=RESIDUAL), id="no stride"
        ),
        pytest.param(plans_with({}, 2, RESIDUAL), id="residual, 2D"),
        pytest.param(tiny_plans(old=True), id="old plans"),
    ],
)
def test_a_usual_unet_gives_torchs_logits_up_to_the_tiles_edge(tmp_path, plans):
    model = as_trained(write_model(tmp_path / "model", plans))
    assert is_built_directly(model)
    assert largest_difference(model) < 1e-4


def test_so_does_the_starter():
    assert is_built_directly(model := load_model("starter"))
    assert largest_difference(model) < 1e-4


def test_so_does_a_batch_norm_that_only_the_trainer_knows_of(tmp_path):
    folder = write_model(tmp_path / "model", plans_with({"norm_op": "torch.nn.BatchNorm3d"}))
    checkpoint = torch.load(path := folder / "fold_0/checkpoint_final.pth", weights_only=False)
    torch.save(checkpoint | {"trainer_name": "nnUNetTrainerBN"}, path)
    (folder / "plans.json").write_text((folder / "plans.json").read_text().replace("BatchNorm", "InstanceNorm"))
    assert is_built_directly(model := as_trained(folder))
    assert largest_difference(model) < 1e-4


@pytest.mark.parametrize(
    ("plans", "save_options"),
    [
        (unusual_plans(), {}),
        (plans_with({"nonlin_first": True}), {}),
        (tiny_plans(), {"_use_new_zipfile_serialization": False}),
    ],
)
def test_an_unusual_one_is_traced_by_torch(tmp_path, plans, save_options):
    model = as_trained(write_model(tmp_path / "model", plans), **save_options)
    assert not is_built_directly(model)
    assert largest_difference(model) < 1e-4


@pytest.mark.parametrize(("stated", "wrong"), [("[1, 2, 1]", "[1, 1, 1]"), ("[6, 8, 8]", "[6, 8, 9]")])
def test_weights_that_do_not_fit_the_plans_are_refused(tmp_path, stated, wrong):
    folder = write_model(tmp_path / "model", tiny_plans())
    (folder / "plans.json").write_text((folder / "plans.json").read_text().replace(stated, wrong))
    with pytest.raises(AbdomenCTError, match="does not fit"):
        OpenVinoNetwork(open_model("tiny", folder), NO_LISTENER)


def test_tensors_are_read_in_every_layout_and_precision(tmp_path):
    whole = torch.randn(4, 3, 2, 5, 6)
    tensors = {
        "channels last": whole.contiguous(memory_format=torch.channels_last_3d),
        "view": whole[1:, 2].transpose(0, 2),
        "half": whole.half(),
        "parameter": torch.nn.Parameter(whole.double()),
        "count": torch.tensor(7),
    }
    torch.save({"network_weights": {f"module.{name}": each for name, each in tensors.items()}}, tmp_path / "a.pth")
    arrays = read_weights(tmp_path / "a.pth")
    assert arrays.keys() == tensors.keys()
    assert all(np.array_equal(arrays[name], tensor.detach().float().numpy()) for name, tensor in tensors.items())


def test_reading_weights_runs_no_code(tmp_path):
    torch.save({"network_weights": Payload(tmp_path / "ran")}, tmp_path / "a.pth")
    with pytest.raises(UnusualModelError):
        read_weights(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()
