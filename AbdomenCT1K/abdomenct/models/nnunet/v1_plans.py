"""nnU-Net v1's record of a training, as the v2 plans of a network that computes the same."""

import math
import re
from typing import Any

from abdomenct.models.nnunet.plans import UnsupportedPlansError

# Other trainers change the activation or the norm, which neither the plans nor the weights' shapes would show.
_STANDARD_TRAINER = re.compile(r"nnUNetTrainerV2(Finetune|_noMirroring|_\d+epochs)?")
_STAGE_ARGUMENT = 5  # Of those trainers' constructors.
_PREPROCESSOR = {2: "PreprocessorFor2D", 3: "GenericPreprocessor"}
_MAX_FEATURES = {2: 480, 3: 320}
# Limits far above anything that nnU-Net plans.
_MAX_STAGES = 12
_MAX_CONVOLUTIONS = 8
_MAX_PATCH_VOXELS = 1 << 26
_SPACING_RANGE_MM = (0.05, 50)


def convert_plans(training: dict[str, Any], task: str) -> dict[str, Any]:
    """``training`` is the pickle beside a checkpoint. The result has one configuration: the stage that was trained."""
    plans = training["plans"]
    if not _STANDARD_TRAINER.fullmatch(training["name"]):
        raise UnsupportedPlansError(f"its trainer, {training['name']!r}, is not known to build v1's standard U-Net")
    if plans["num_modalities"] != 1:
        raise UnsupportedPlansError(f"it takes {int(plans['num_modalities'])} images for each case, not one CT")
    if plans["normalization_schemes"][0] != "CT" or plans["use_mask_for_norm"][0]:
        raise UnsupportedPlansError("it was not trained on whole CTs with nnU-Net's normalisation for CT")
    # The low and the full resolution often have weights of the same shapes, so only this number tells them apart.
    stages, index = plans["plans_per_stage"], training["init"][_STAGE_ARGUMENT]
    if index is None:
        [index] = stages
    configuration = _configuration(plans, stages[index])
    name = "2d" if len(configuration["patch_size"]) == 2 else "3d_fullres" if index == max(stages) else "3d_lowres"
    transpose = [int(axis) for axis in plans.get("transpose_forward") or range(3)]
    _require(sorted(transpose) == [0, 1, 2], "axis order")
    return {
        "dataset_name": task,
        "plans_name": "nnUNetPlans",
        "image_reader_writer": "SimpleITKIO",  # Like v1, it does not reorient.
        "label_manager": "LabelManager",
        "transpose_forward": transpose,
        "transpose_backward": [transpose.index(axis) for axis in range(3)],
        "configurations": {name: configuration},
        "foreground_intensity_properties_per_channel": {
            "0": _intensities(plans["dataset_properties"]["intensityproperties"][0])
        },
    }


def _configuration(plans: dict[str, Any], stage: dict[str, Any]) -> dict[str, Any]:
    patch = [int(size) for size in stage["patch_size"]]
    dimensions = len(patch)
    if plans.get("preprocessor_name") not in (None, _PREPROCESSOR[dimensions]) or "segmentation_export_params" in plans:
        raise UnsupportedPlansError("it resamples in a way of its own")
    spacing_mm = [float(size) for size in stage["current_spacing"][-dimensions:]]
    low_mm, high_mm = _SPACING_RANGE_MM
    _require(len(spacing_mm) == dimensions and all(low_mm <= size <= high_mm for size in spacing_mm), "spacing")
    architecture = _architecture(plans, stage, dimensions)
    shrinkage = [math.prod(strides) for strides in zip(*architecture["arch_kwargs"]["strides"], strict=True)]
    fits = all(size > 0 and size % factor == 0 for size, factor in zip(patch, shrinkage, strict=True))
    _require(fits and math.prod(patch) <= _MAX_PATCH_VOXELS, "patch size")
    configuration = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": patch,
        "spacing": spacing_mm,
        "normalization_schemes": ["CTNormalization"],
        "use_mask_for_norm": [False],
        "clips_before_resampling": False,
        "architecture": architecture,
    }
    for kind, order in (("data", 3), ("seg", 1), ("probabilities", 1)):
        settings = {"is_seg": kind == "seg", "order": order, "order_z": 0, "force_separate_z": None}
        configuration[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        configuration[f"resampling_fn_{kind}_kwargs"] = settings
    return configuration


def _architecture(plans: dict[str, Any], stage: dict[str, Any], dimensions: int) -> dict[str, Any]:
    kernels = [[int(size) for size in kernel] for kernel in stage["conv_kernel_sizes"]]
    strides = [[1] * dimensions, *([int(step) for step in pool] for pool in stage["pool_op_kernel_sizes"])]
    features, convolutions = int(plans["base_num_features"]), int(plans.get("conv_per_stage", 2))
    _require(2 <= len(kernels) == len(strides) <= _MAX_STAGES, "number of stages")
    _require(all(len(kernel) == dimensions and set(kernel) <= {1, 3} for kernel in kernels), "kernel size")
    _require(all(len(stride) == dimensions and min(stride) > 0 for stride in strides), "stride")
    _require(0 < features <= _MAX_FEATURES[dimensions] and 2 <= convolutions <= _MAX_CONVOLUTIONS, "network size")
    # v1's decoder takes its kernel from the next deeper stage, and v2's from its own. So each stage gets the larger
    # of the two, and the weights of the smaller are padded with zeros.
    deeper = [*kernels[1:], kernels[-1]]
    return {
        "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
        "arch_kwargs": {
            "n_stages": len(kernels),
            "features_per_stage": [min(features << depth, _MAX_FEATURES[dimensions]) for depth in range(len(kernels))],
            "conv_op": f"torch.nn.Conv{dimensions}d",
            "kernel_sizes": [list(map(max, own, below)) for own, below in zip(kernels, deeper, strict=True)],
            "strides": strides,
            "n_conv_per_stage": [convolutions] * len(kernels),
            "n_conv_per_stage_decoder": [convolutions] * (len(kernels) - 1),
            "conv_bias": True,
            "norm_op": f"torch.nn.InstanceNorm{dimensions}d",
            "norm_op_kwargs": {"eps": 1e-5, "affine": True},
            "nonlin": "torch.nn.LeakyReLU",
            "nonlin_kwargs": {"negative_slope": 0.01, "inplace": True},
        },
        "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
    }


def _intensities(stored: dict[str, Any]) -> dict[str, float]:
    values = {name: float(stored[name]) for name in ("mean", "percentile_00_5", "percentile_99_5")}
    values["std"] = float(stored["sd"])
    in_order = values["std"] > 0 and values["percentile_00_5"] < values["percentile_99_5"]
    _require(in_order and all(map(math.isfinite, values.values())), "intensity range")
    return values


def _require(holds: bool, subject: str) -> None:
    if not holds:
        raise UnsupportedPlansError(f"its plans give an impossible {subject}")
