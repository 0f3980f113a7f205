"""The weights of nnU-Net v1's U-Net, under the names and shapes of v2's."""

from pathlib import Path
from typing import Any

import torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

from abdomenct.core.errors import AbdomenCTError, is_out_of_memory
from abdomenct.core.files.atomic import library_writing
from abdomenct.models.nnunet.checkpoint import read_tensors


def convert_checkpoint(source: Path, destination: Path, plans: dict[str, Any], channel_count: int) -> None:
    """``plans`` are the converted ones, and ``channel_count`` includes the background."""
    [(name, configuration)] = plans["configurations"].items()
    checkpoint = read_tensors(source)
    try:
        weights = _converted(checkpoint["state_dict"], configuration["architecture"], channel_count)
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        raise AbdomenCTError(
            f"{source} does not fit the network in {source.name}.pkl; use the two files of one training."
        ) from error
    converted = {
        "network_weights": weights,
        "init_args": {"configuration": name},
        "trainer_name": "nnUNetTrainer",
        "inference_allowed_mirroring_axes": None,
    }
    destination.parent.mkdir(parents=True)
    with library_writing(destination), destination.open("wb") as file:
        torch.save(converted, file)


def _converted(stored: dict[str, Any], architecture: dict[str, Any], channel_count: int) -> dict[str, torch.Tensor]:
    settings = architecture["arch_kwargs"]
    with torch.device("meta"):  # Only names and shapes are wanted.
        network = get_network_from_plans(
            architecture["network_class_name"], settings, architecture["_kw_requires_import"], 1, channel_count, False
        )
    unused = {key.removeprefix("module."): tensor for key, tensor in stored.items()}
    tensors = {}
    for name, parameter in network.named_parameters():
        if name.startswith(("decoder.transpconvs", "decoder.seg_layers")) and name.endswith("bias"):
            tensors[parameter] = torch.zeros(parameter.shape)  # v1 has none there.
        else:
            tensor = unused.pop(_v1_name(name, settings["n_stages"] - 1, settings["n_conv_per_stage"][0] - 1))
            tensors[parameter] = _padded(tensor, parameter.shape, may_grow=name.endswith(".conv.weight"))
    if unused:
        raise KeyError(min(unused))
    # v2 lists each tensor under several names.
    return {name: tensors[parameter] for name, parameter in network.named_parameters(remove_duplicate=False)}


def _v1_name(name: str, deepest_stage: int, last_convolution: int) -> str:
    half, kind, index, *rest = name.split(".")
    if kind != "stages":
        return f"{'tu' if kind == 'transpconvs' else 'seg_outputs'}.{index}.weight"
    *_, convolution, layer, tensor = rest
    block = f"blocks.{convolution}"
    if half == "decoder" or int(index) == deepest_stage:  # There v1 keeps the last convolution in a stack of its own.
        block = "1.blocks.0" if int(convolution) == last_convolution else f"0.{block}"
    stages = "conv_blocks_context" if half == "encoder" else "conv_blocks_localization"
    return f"{stages}.{index}.{block}.{'instnorm' if layer == 'norm' else layer}.{tensor}"


def _padded(tensor: torch.Tensor, shape: torch.Size, may_grow: bool) -> torch.Tensor:
    """A kernel one voxel thick becomes the middle of one that is three thick."""
    place = []
    for axis, (size, wanted) in enumerate(zip(tensor.shape, shape, strict=True)):
        if size != wanted and not (may_grow and axis >= 2 and (size, wanted) == (1, 3)):
            raise ValueError(f"{tensor.shape} is not {shape}")
        place.append(slice(None) if size == wanted else slice(1, 2))
    padded = torch.zeros(shape)
    padded[tuple(place)] = tensor.detach()
    return padded
