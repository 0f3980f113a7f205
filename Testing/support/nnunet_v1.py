"""nnU-Net v1 model folders with random weights, from v1's own network and in the formats of its day."""

import copy
import io
import pickle
import warnings
from collections import OrderedDict

import numpy as np
import torch
from torch import nn

with warnings.catch_warnings(action="ignore"):  # It imports from SciPy's deprecated modules.
    from nnunet.experiment_planning.common_utils import get_pool_and_conv_props
    from nnunet.network_architecture.generic_UNet import Generic_UNet

CHECKPOINT = "model_final_checkpoint.model"


def real_plans(data, name="abdomenct1k"):
    with warnings.catch_warnings(action="ignore"):
        return pickle.loads((data / f"nnunet/v1_{name}_plans.pkl").read_bytes())


def as_2d(plans, patch=(128, 128)):
    """With the layers that v1's planner chooses for this patch. No real 2D plans are at hand."""
    stage = plans["plans_per_stage"][1]
    _, pools, kernels, patch, _ = get_pool_and_conv_props(stage["current_spacing"][1:], patch, 4, 999)
    stage = stage | {"patch_size": patch, "pool_op_kernel_sizes": pools, "conv_kernel_sizes": kernels}
    return plans | {"plans_per_stage": {0: stage}, "num_stages": 1, "preprocessor_name": "PreprocessorFor2D"}


def shrunk(plans, **changes):
    """The first three stages of the network, four features wide, and a few of the training cases."""
    small = {"list_of_npz_files": [], "original_spacings": [], "original_sizes": plans["original_sizes"][:5]}
    properties = plans["dataset_properties"]
    small["dataset_properties"] = {key: properties[key] for key in properties.keys() & {"class_dct"}} | {
        "intensityproperties": {0: properties["intensityproperties"][0] | {"local_props": None}}
    }
    plans = copy.deepcopy(plans | small | {"base_num_features": 4} | changes)
    for stage in plans["plans_per_stage"].values():
        stage["patch_size"] = np.array([8, 24, 20][-len(stage["patch_size"]) :])
        del stage["pool_op_kernel_sizes"][2:], stage["conv_kernel_sizes"][3:]
    return plans


def v1_network(plans, stage, seed=0):
    """As nnUNetTrainerV2 sets it up. Biases and norms are random too, so that none can be swapped unseen."""
    layers = plans["plans_per_stage"][stage]
    dimensions = len(layers["patch_size"])
    torch.manual_seed(seed)
    network = Generic_UNet(
        1,
        plans["base_num_features"],
        plans["num_classes"] + 1,
        len(layers["pool_op_kernel_sizes"]),
        plans["conv_per_stage"],
        conv_op=getattr(nn, f"Conv{dimensions}d"),
        norm_op=getattr(nn, f"InstanceNorm{dimensions}d"),
        dropout_op_kwargs={"p": 0},
        final_nonlin=lambda logits: logits,
        weightInitializer=None,
        pool_op_kernel_sizes=layers["pool_op_kernel_sizes"],
        conv_kernel_sizes=layers["conv_kernel_sizes"],
        convolutional_pooling=True,
        convolutional_upsampling=True,
    )
    for parameter in network.requires_grad_(False).parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
    network.do_ds = False
    return network.eval()


def write_v1_model(root, task, plans, stage=None, folds=("all",), trainer="nnUNetTrainerV2", old=True, protocol=3):
    """Returns the trainer's folder and each fold's network. ``old`` is torch before 1.6, with NumPy 1."""
    stage = max(plans["plans_per_stage"]) if stage is None else stage
    folder = root / task / f"{trainer}__nnUNetPlansv2.1"
    networks = [v1_network(plans, stage, seed) for seed in range(len(folds))]
    for fold, network in zip(folds, networks, strict=True):
        (folder / fold).mkdir(parents=True)
        losses = [np.float32(-0.5), np.float64(-0.6)]
        checkpoint = {
            "epoch": 1000,
            "plot_stuff": (losses, losses, [], losses),
            "best_stuff": (None, None, np.float64(0.9)),
            "state_dict": network.state_dict(),
            "optimizer_state_dict": {"state": {140230817325456: {"momentum_buffer": torch.zeros(2)}}},
            "lr_scheduler_state_dict": None,
        }
        torch.save(checkpoint, saved := io.BytesIO(), _use_new_zipfile_serialization=not old)
        results = f"/results/nnUNet/3d_fullres/{task}/{folder.name}"
        arguments = (f"/data/{task}/plans.pkl", fold, results, f"/data/{task}", True, stage, True, False, True)
        training = pickle.dumps(OrderedDict(init=arguments, name=trainer, plans=plans), protocol)
        weights = saved.getvalue()
        if old:
            weights = weights.replace(b"numpy._core.", b"numpy.core.", 1).replace(
                b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0"
            )
            training = training.replace(b"numpy._core.", b"numpy.core.")
        (folder / fold / CHECKPOINT).write_bytes(weights)
        (folder / fold / f"{CHECKPOINT}.pkl").write_bytes(training)
    (folder / "plans.pkl").write_bytes(pickle.dumps(plans, protocol))
    return folder, networks
