"""nnU-Net model folders with random weights, and nnU-Net's own predictor as the reference."""

import copy
import io
import json
import warnings
import zipfile

import numpy as np
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

CLASSES = {"background": 0, "Spleen": 1, "kidney_right": 2, "LeftKidney": 3, "stomach": 4, "liver": 5, "pancreas": 6}
ORGAN_OF_CLASS = np.array([0, 3, 2, 2, 0, 1, 4])
TOTALSEGMENTATOR_TRAINING = "nnUNetTrainerNoMirroring__nnUNetPlans__3d_fullres"


class Payload:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def tiny_plans(
    dimensions=3, network="PlainConvUNet", old=False, transpose=(0, 1, 2), reader="NibabelIOWithReorient", **changes
):
    kernels, strides = [[3] * dimensions] * 3, [[1] * dimensions, [2] * dimensions, [2] * dimensions]
    configuration = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": [16, 24, 20][-dimensions:],
        "spacing": [2.0, 1.25, 1.5][-dimensions:],
        "normalization_schemes": ["CTNormalization"],
        "use_mask_for_norm": [False],
    }
    for kind, order in (("data", 3), ("seg", 1), ("probabilities", 1)):
        configuration[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        configuration[f"resampling_fn_{kind}_kwargs"] = {
            "is_seg": kind == "seg",
            "order": order,
            "order_z": 0,
            "force_separate_z": None,
        }
    if old:
        configuration |= {
            "UNet_class_name": network,
            "UNet_base_num_features": 6,
            "unet_max_num_features": 8,
            "n_conv_per_stage_encoder": [1, 1, 1],
            "n_conv_per_stage_decoder": [1, 1],
            "num_pool_per_axis": [2] * dimensions,
            "pool_op_kernel_sizes": strides,
            "conv_kernel_sizes": kernels,
        }
    else:
        configuration["architecture"] = {
            "network_class_name": f"dynamic_network_architectures.architectures.unet.{network}",
            "arch_kwargs": {
                "n_stages": 3,
                "features_per_stage": [6, 8, 8],
                "conv_op": f"torch.nn.modules.conv.Conv{dimensions}d",
                "kernel_sizes": kernels,
                "strides": strides,
                "n_conv_per_stage" if network == "PlainConvUNet" else "n_blocks_per_stage": [1, 2, 1],
                "n_conv_per_stage_decoder": [1, 1],
                "conv_bias": True,
                "norm_op": f"torch.nn.modules.instancenorm.InstanceNorm{dimensions}d",
                "norm_op_kwargs": {"eps": 1e-5, "affine": True},
                "nonlin": "torch.nn.LeakyReLU",
            },
            "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
        }
    intensities = {"mean": 30.0, "std": 200.0, "percentile_00_5": -600.0, "percentile_99_5": 300.0}
    return {
        "dataset_name": "Dataset007_Tiny",
        "plans_name": "nnUNetPlans",
        "image_reader_writer": reader,
        "transpose_forward": list(transpose),
        "transpose_backward": np.argsort(transpose).tolist(),
        "configurations": {"base": configuration, "3d_fullres": {"inherits_from": "base", **changes}},
        "foreground_intensity_properties_per_channel": {"0": intensities},
    }


def unusual_plans(features=(6, 8, 8), **changes):
    """With a layer that only torch knows."""
    plans = tiny_plans(**changes)
    layers = plans["configurations"]["base"]["architecture"]["arch_kwargs"]
    layers |= {"nonlin": "torch.nn.GELU", "features_per_stage": list(features)}
    return plans


def write_model(folder, plans, dataset=None, folds=(0,), background_bias=0.0):
    dataset = {"labels": CLASSES, "channel_names": {"0": "CT"}, "file_ending": ".nii.gz"} | (dataset or {})
    folder.mkdir(parents=True)
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(dataset))
    with warnings.catch_warnings(action="ignore"):
        manager = PlansManager(copy.deepcopy(plans))
        architecture = manager.get_configuration("3d_fullres").configuration["architecture"]
    for seed, fold in enumerate(folds):
        torch.manual_seed(seed)
        name = architecture["network_class_name"].replace("residual_unet", "unet")
        heads = manager.get_label_manager(dataset).num_segmentation_heads
        network = get_network_from_plans(
            name, architecture["arch_kwargs"], architecture["_kw_requires_import"], 1, heads
        )
        network.decoder.seg_layers[-1].bias.data[0] += background_bias
        (folder / f"fold_{fold}").mkdir()
        _save_as_nnunet_2_1(folder / f"fold_{fold}" / "checkpoint_final.pth", network, plans, dataset)
    return folder


def write_totalsegmentator_291(parent, data, **changes):
    """The default model's real plans and classes. Its weights are random, and see only background."""
    plans, dataset = (
        json.loads((data / "nnunet/totalsegmentator_291" / name).read_text()) for name in ("plans.json", "dataset.json")
    )
    plans["configurations"]["3d_fullres"] |= changes
    return write_model(parent / plans["dataset_name"] / TOTALSEGMENTATOR_TRAINING, plans, dataset, background_bias=100)


def _save_as_nnunet_2_1(path, network, plans, dataset):
    """With the logged NumPy scalars that make such files hard to load safely, under NumPy 1's module name."""
    checkpoint = {
        "network_weights": network.state_dict(),
        "optimizer_state": torch.optim.SGD(network.parameters(), 0.01, momentum=0.99, nesterov=True).state_dict(),
        "grad_scaler_state": {"scale": 65536.0, "_growth_tracker": 12},
        "logging": {
            "train_losses": [np.float32(-0.5)],
            "dice_per_class_or_region": [[np.float64(0.9), np.float64("nan")]],
        },
        "_best_ema": np.float64(0.9),
        "current_epoch": 1000,
        "init_args": {
            "plans": plans,
            "configuration": "3d_fullres",
            "fold": 0,
            "dataset_json": dataset,
            "device": torch.device("cuda"),
        },
        "trainer_name": "nnUNetTrainerNoMirroring",
        "inference_allowed_mirroring_axes": None,
    }
    torch.save(checkpoint, saved := io.BytesIO())
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("data.pkl"):
                assert b"numpy._core.multiarray\nscalar" in content
                content = content.replace(b"numpy._core.", b"numpy.core.")
            target.writestr(name, content)


def stock_predict(model_folder, scan_path, output_path):
    """nnU-Net's reader, predictor and writer, with its defaults but for mirroring."""
    predictor = nnUNetPredictor(
        use_mirroring=False, perform_everything_on_device=False, device=torch.device("cpu"), allow_tqdm=False
    )
    folds = sorted(path.name.removeprefix("fold_") for path in model_folder.glob("fold_*"))
    with warnings.catch_warnings(action="ignore"):
        predictor.initialize_from_trained_model_folder(str(model_folder), folds)
        files = predictor.plans_manager.image_reader_writer_class()
        image, properties = files.read_images([str(scan_path)])
        files.write_seg(predictor.predict_single_npy_array(image, properties), str(output_path), properties)
    return output_path
