"""nnU-Net's plain and residual-encoder U-Nets as layers of NumPy weights. Reading one needs no torch.

Only what nnU-Net's planners write is understood, with instance or batch norm. Anything else is left to torch.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from abdomenct.core.full_engine import require_full_engine
from abdomenct.core.volume import Array
from abdomenct.models.nnunet.folder import NnUNetFolder
from abdomenct.models.nnunet.plans import inherited
from abdomenct.models.nnunet.weights import UnusualModelError, read_weights

_BLOCK_COUNTS = {"PlainConvUNet": "n_conv_per_stage", "ResidualEncoderUNet": "n_blocks_per_stage"}
_SETTINGS = {
    *("n_stages", "features_per_stage", "kernel_sizes", "strides", "n_conv_per_stage_decoder", "conv_bias"),
    *("conv_op", "norm_op", "norm_op_kwargs", "dropout_op", "dropout_op_kwargs", "nonlin", "nonlin_kwargs"),
}


@dataclass(frozen=True)
class InstanceNorm:
    scale: Array
    shift: Array
    epsilon: float


@dataclass(frozen=True)
class Convolution:
    """It has its norm, but no activation. A batch norm is part of the weights."""

    weight: Array  # [output, input, *kernel]. An upsampling's has the input first, and a kernel equal to its stride.
    bias: Array
    stride: list[int]
    norm: InstanceNorm | None = None


@dataclass(frozen=True)
class ResidualBlock:
    first: Convolution
    second: Convolution
    projection: Convolution | None  # Of the average-pooled input, where the number of channels changes.


@dataclass(frozen=True)
class UNet:
    encoder: list[list[Convolution | ResidualBlock]]  # From the finest stage.
    decoder: list[list[Convolution]]  # From the coarsest stage. Each begins with its upsampling.
    head: Convolution
    negative_slope: float
    is_finite: bool


def read_unet(folder: NnUNetFolder, configuration_name: str, checkpoint: Path) -> UNet | None:
    """None for an unusual model, which the caller must load through torch. The light engine refuses one."""
    try:
        configuration = inherited(folder.plans["configurations"], configuration_name)
        class_count = len(folder.class_channels) if folder.has_regions else len({0, *folder.class_channels.values()})
        return _Reader(configuration, read_weights(checkpoint)).unet(class_count)
    except (UnusualModelError, AttributeError, LookupError, TypeError, ValueError):
        require_full_engine(f"{folder.path} is not one of nnU-Net's usual U-Nets, so it")
        return None


class _Reader:
    def __init__(self, configuration: dict[str, Any], weights: dict[str, Array]) -> None:
        self._patch = configuration["patch_size"]
        self._kind, self._settings = architecture_of(configuration)
        settings, axes = self._settings, len(self._patch)
        norm, nonlin = settings.get("norm_op_kwargs") or {}, settings.get("nonlin_kwargs") or {}
        _expect(settings.keys() <= {*_SETTINGS, _BLOCK_COUNTS[self._kind]} and not settings.get("dropout_op"))
        _expect(_layer(settings["conv_op"]) == f"Conv{axes}d")
        _expect(_layer(settings["norm_op"]) in (f"InstanceNorm{axes}d", f"BatchNorm{axes}d"))
        _expect(norm.keys() <= {"eps", "affine", "momentum"} and nonlin.keys() <= {"inplace", "negative_slope"})
        self._epsilon = float(norm.get("eps", 1e-5))
        slopes = {"LeakyReLU": nonlin.get("negative_slope", 0.01), "ReLU": 0}
        self._negative_slope = float(slopes[_layer(settings["nonlin"])])
        # Without the second names of tensors.
        self._unused = {
            name: array
            for name, array in weights.items()
            if not (".all_modules." in name or name.startswith("decoder.encoder.") or "num_batches_tracked" in name)
        }
        self._is_finite = all(np.isfinite(array).all() for array in self._unused.values())

    def unet(self, class_count: int) -> UNet:
        settings = self._settings
        features, kernels, strides = (settings[name] for name in ("features_per_stage", "kernel_sizes", "strides"))
        _expect(len(features) == settings["n_stages"] > 1 and set(strides[0]) == {1})
        _expect(all(size % math.prod(along) == 0 for size, *along in zip(self._patch, *strides, strict=True)))
        encoder = self._encoder(features, kernels, strides)
        decoder, heads = [], []
        stages = (features[:0:-1], features[-2::-1], kernels[-2::-1], strides[:0:-1])
        counts = settings["n_conv_per_stage_decoder"]
        for index, (below, width, kernel, stride, count) in enumerate(zip(*stages, counts, strict=True)):
            name = f"decoder.transpconvs.{index}"
            upsampling = Convolution(
                self._take(f"{name}.weight", below, width, *stride), self._bias(name, width), stride
            )
            decoder.append([upsampling, *self._stack(f"decoder.stages.{index}", count, 2 * width, width, kernel)])
            name = f"decoder.seg_layers.{index}"
            weight = self._take(f"{name}.weight", class_count, width, *strides[0])
            heads.append(Convolution(weight, self._take(f"{name}.bias", class_count), strides[0]))
        _expect(not self._unused)
        return UNet(encoder, decoder, heads[-1], self._negative_slope, self._is_finite)

    def _encoder(
        self, features: list[int], kernels: list[list[int]], strides: list[list[int]]
    ) -> list[list[Convolution | ResidualBlock]]:
        encoder: list[list[Convolution | ResidualBlock]] = []
        counts, inputs = self._settings[_BLOCK_COUNTS[self._kind]], 1
        for index, (width, kernel, stride, count) in enumerate(zip(features, kernels, strides, counts, strict=True)):
            name = f"encoder.stages.{index}"
            if self._kind == "PlainConvUNet":
                encoder.append([*self._stack(f"{name}.0", count, inputs, width, kernel, stride)])
            else:
                encoder.append([] if index else [*self._stack("encoder.stem", 1, 1, width, kernel)])
                inputs = inputs if index else width
                for block in range(count):
                    sizes = (width, width, kernel, strides[0]) if block else (inputs, width, kernel, stride)
                    encoder[-1].append(self._residual(f"{name}.blocks.{block}", *sizes))
            inputs = width
        return encoder

    def _residual(self, name: str, inputs: int, outputs: int, kernel: list[int], stride: list[int]) -> ResidualBlock:
        ones, projection = [1] * len(kernel), None
        if inputs != outputs:
            projection = self._normalised(f"{name}.skip.{int(stride != ones)}", inputs, outputs, ones, has_bias=False)
        first = self._normalised(f"{name}.conv1", inputs, outputs, kernel, stride)
        return ResidualBlock(first, self._normalised(f"{name}.conv2", outputs, outputs, kernel), projection)

    def _stack(
        self, name: str, count: int, inputs: int, outputs: int, kernel: list[int], stride: list[int] | None = None
    ) -> list[Convolution]:
        rest = [self._normalised(f"{name}.convs.{index}", outputs, outputs, kernel) for index in range(1, count)]
        return [self._normalised(f"{name}.convs.0", inputs, outputs, kernel, stride), *rest]

    def _normalised(
        self,
        name: str,
        inputs: int,
        outputs: int,
        kernel: list[int],
        stride: list[int] | None = None,
        has_bias: bool = True,
    ) -> Convolution:
        _expect(len(kernel) == len(self._patch) and all(size % 2 for size in kernel))
        weight, stride = self._take(f"{name}.conv.weight", outputs, inputs, *kernel), stride or [1] * len(kernel)
        bias = self._bias(f"{name}.conv", outputs) if has_bias else np.zeros(outputs, np.float32)
        scale, shift = (self._take(f"{name}.norm.{part}", outputs) for part in ("weight", "bias"))
        # nnUNetTrainerBN puts in batch norms without saying so in the plans.
        if "Instance" in _layer(self._settings["norm_op"]) and f"{name}.norm.running_mean" not in self._unused:
            return Convolution(weight, bias, stride, InstanceNorm(scale, shift, self._epsilon))
        mean, variance = (self._take(f"{name}.norm.running_{part}", outputs) for part in ("mean", "var"))
        factor = scale / np.sqrt(variance + self._epsilon)
        return Convolution(
            weight * factor.reshape(-1, *[1] * (weight.ndim - 1)), (bias - mean) * factor + shift, stride
        )

    def _bias(self, name: str, outputs: int) -> Array:
        return self._take(f"{name}.bias", outputs) if self._settings["conv_bias"] else np.zeros(outputs, np.float32)

    def _take(self, name: str, *shape: int) -> Array:
        _expect(self._unused[name].shape == shape)
        return self._unused.pop(name)


def architecture_of(configuration: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The network's class and its arguments. Plans from before nnU-Net 2.3 imply most of them."""
    if architecture := configuration.get("architecture"):
        _expect(architecture["network_class_name"].startswith("dynamic_network_architectures."))
        return architecture["network_class_name"].rpartition(".")[2], architecture["arch_kwargs"]
    kind, counts = configuration["UNet_class_name"], configuration["n_conv_per_stage_encoder"]
    narrowest, widest = configuration["UNet_base_num_features"], configuration["unet_max_num_features"]
    axes = len(configuration["patch_size"])
    return kind, {
        "n_stages": len(counts),
        "features_per_stage": [min(narrowest << stage, widest) for stage in range(len(counts))],
        "kernel_sizes": configuration["conv_kernel_sizes"],
        "strides": configuration["pool_op_kernel_sizes"],
        _BLOCK_COUNTS[kind]: counts,
        "n_conv_per_stage_decoder": configuration["n_conv_per_stage_decoder"],
        "conv_bias": True,
        "conv_op": f"torch.nn.Conv{axes}d",
        "norm_op": f"torch.nn.InstanceNorm{axes}d",
        "nonlin": "torch.nn.LeakyReLU",
    }


def _layer(name: str) -> str:
    _expect(name.startswith("torch.nn."))
    return name.rpartition(".")[2]


def _expect(holds: bool) -> None:
    if not holds:
        raise UnusualModelError
