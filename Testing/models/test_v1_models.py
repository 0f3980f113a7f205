"""Models from nnU-Net v1, against v1's own code."""

import json
import pickle
import shutil
import struct
import warnings
import zipfile

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

from abdomenct import Volume, add_model, list_models
from abdomenct.models.loading import load_model
from abdomenct.models.nnunet.network import load_network
from abdomenct.models.nnunet.safe_pickle import read_pickle
from support.nnunet_models import Payload
from support.nnunet_v1 import CHECKPOINT, as_2d, real_plans, shrunk, write_v1_model
from support.noise import grid, noise_scan
from support.volumes import save_with_nibabel

with warnings.catch_warnings(action="ignore"):
    from nnunet.inference.segmentation_export import save_segmentation_nifti_from_softmax
    from nnunet.preprocessing import preprocessing

SEMI = "Task231_SemiSplPan"
CONTINUAL = ("Task441_ContinualLiver", "Task442_ContinualLiverKidney", "Task443_ContinualLivKidSpl")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ABDOMENCT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="module")
def plans(data):
    return real_plans(data)


@pytest.fixture(scope="module")
def good(plans, tmp_path_factory):
    return write_v1_model(tmp_path_factory.mktemp("good"), SEMI, shrunk(plans))[0]


def logit_error(model, networks, tile_shape):
    tile = torch.randn((1, 1, *tile_shape), generator=torch.Generator().manual_seed(0))
    errors = []
    for checkpoint, network in zip(model.folder.checkpoints, networks, strict=True):
        expected = network(tile)
        assert expected.std() > 0.1
        errors.append((load_network(model.folder, model.record.configuration, checkpoint)(tile) - expected).abs().max())
    return max(errors)


def installed():
    return [model.name for model in list_models() if model.installed]


@pytest.mark.parametrize(("configuration", "tile_shape"), [("3d_fullres", (8, 32, 96)), ("2d", (64, 96))])
def test_converted_weights_give_v1s_logits(plans, tmp_path, configuration, tile_shape):
    assert plans["plans_per_stage"][1]["conv_kernel_sizes"][0] == [1, 3, 3]
    folder, networks = write_v1_model(tmp_path, SEMI, as_2d(plans) if configuration == "2d" else plans)
    model = add_model(folder)
    assert (model.name, model.record.configuration, model.record.orientation) == (SEMI, configuration, "RAS")
    assert logit_error(model, networks, tile_shape) < 1e-4
    assert "pancreas_001" not in "".join(path.read_text() for path in model.folder.path.glob("*.json"))


@pytest.mark.parametrize("protocol", [4, 5])
def test_later_formats_deeper_stacks_and_numbered_folds_convert_too(plans, tmp_path, protocol):
    plans = shrunk(plans, conv_per_stage=3, num_classes=1)
    plans["plans_per_stage"][1]["conv_kernel_sizes"] = [[1, 3, 3], [3, 1, 3], [3, 3, 1]]
    folds = ("fold_0", "fold_3", "all")
    folder, networks = write_v1_model(tmp_path, "Task009_Spleen", plans, folds=folds, old=False, protocol=protocol)
    model = add_model(folder, orientation="LPS", class_organs={"1": "spleen"})
    assert logit_error(model, networks[:2], (4, 8, 8)) < 1e-4
    alone = add_model(folder / "fold_3", "alone", "LPS", class_organs={"1": "spleen"})
    assert logit_error(alone, networks[1:2], (4, 8, 8)) < 1e-4


@pytest.mark.parametrize("name", ["abdomenct1k", "flare21_baseline"])
def test_real_plans_read_as_pickle_reads_them(data, name):
    def plain(plans):
        return json.dumps(plans, default=lambda value: value.tolist())

    assert plain(read_pickle(data / f"nnunet/v1_{name}_plans.pkl")) == plain(real_plans(data, name))


@pytest.mark.parametrize(("dimensions", "transpose"), [(3, [2, 0, 1]), (2, [0, 1, 2])])
def test_segment_gives_v1s_labels_whichever_way_the_scan_is_stored(
    run, plans, tmp_path, monkeypatch, dimensions, transpose
):
    plans = shrunk(plans if dimensions == 3 else as_2d(plans), transpose_forward=transpose)
    folder, [network] = write_v1_model(tmp_path, SEMI, plans)
    stage = plans["plans_per_stage"][dimensions - 2]
    backward = np.argsort(transpose)  # v1 transposes so that the thick slices come first.
    shape_kji, spacing_kji_mm = np.array([[13, 36, 30], [3, 0.75, 0.875]])[:, backward]
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape_kji.astype(int)), 2)
    scan = Volume((field / field.std() * 45 + 125).astype(np.int16), grid("RAS", spacing_kji_mm[::-1]))
    scan.voxels_kji[:, 0] = -100  # Fat, without which it is no CT.
    preprocessor = getattr(preprocessing, plans["preprocessor_name"])(
        plans["normalization_schemes"],
        plans["use_mask_for_norm"],
        transpose,
        plans["dataset_properties"]["intensityproperties"],
    )
    with warnings.catch_warnings(action="ignore"):
        files = [str(save_with_nibabel(tmp_path / "as_trained.nii.gz", scan))]
        image, _, properties = preprocessor.preprocess_test_case(files, stage["current_spacing"].copy())
        network.inference_apply_nonlin = lambda logits: logits  # Blended as in v2, since random tiles disagree.
        tiling = {"use_sliding_window": True, "patch_size": stage["patch_size"], "use_gaussian": True}
        _, logits = network.predict_3D(image, False, (), **tiling, mixed_precision=False)
        logits = logits.transpose(0, *(backward + 1))
        save_segmentation_nifti_from_softmax(logits, str(tmp_path / "v1.nii.gz"), properties, 1)
    expected = scan.with_voxels(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "v1.nii.gz")))

    assert run("models", "add", folder)[0] == 0
    turned = save_with_nibabel(tmp_path / "turned.nii.gz", scan.reoriented("IPL"))
    options = ("--model", SEMI, "--locator", "none", "--device", "cpu", "--no-postprocessing")
    assert run("segment", turned, "-o", tmp_path / "labels.nii.gz", *options)[0] == 0

    labels = np.asarray(nibabel.load(tmp_path / "labels.nii.gz").dataobj).T
    assert np.bincount(labels.ravel()).max() < 0.8 * labels.size
    assert np.mean(labels == expected.reoriented("IPL").voxels_kji) > 0.99


@pytest.mark.parametrize(("stage", "configuration"), [(0, "3d_lowres"), (1, "3d_fullres")])
def test_the_trained_stage_gives_the_spacing_though_both_fit_the_weights(data, tmp_path, stage, configuration):
    plans = shrunk(real_plans(data, "flare21_baseline"))
    model = add_model(write_v1_model(tmp_path, "Task121_FullySup1MSDNIH", plans, stage)[0])
    assert model.record.configuration == configuration
    assert model.plans.spacing_mm == tuple(plans["plans_per_stage"][stage]["current_spacing"])


def test_each_task_of_a_zip_has_its_own_organs(run, plans, tmp_path):
    for count, task in enumerate(CONTINUAL, 1):
        write_v1_model(tmp_path / "Models/nnUNet/3d_fullres", task, shrunk(plans, num_classes=count))
    archive = tmp_path / "BaselineModels.zip"
    with zipfile.ZipFile(archive, "w") as output:
        for path in (tmp_path / "Models").rglob("*.model*"):
            separator = "\\" if CONTINUAL[0] in path.parts else "/"  # As Windows PowerShell writes it.
            output.writestr(separator.join(path.relative_to(tmp_path).parts), path.read_bytes())
            output.writestr(f"__MACOSX/{path.parent.relative_to(tmp_path)}/._{path.name}", "resource fork")

    for choice in ((), ("--task", "Task44"), ("--task", "Task999")):
        status, _, err = run("models", "add", archive, *choice)
        assert status == 2
        assert all(words in err for words in (str(archive), "--task", *CONTINUAL))
    for count, task in enumerate(CONTINUAL, 1):
        assert run("models", "add", archive, "--task", task[:7].lower())[0] == 0
        model = load_model(task)
        assert [organ.name for organ in model.scheme.organs] == ["liver", "kidney", "spleen"][:count]
        assert model.channel_groups == [[channel] for channel in range(count + 1)]


def test_the_papers_model_is_its_fold_all_even_when_renamed(plans, tmp_path):
    folder, networks = write_v1_model(
        tmp_path, SEMI, shrunk(plans), folds=("all", "fold_0"), trainer="nnUNetTrainerV2Finetune"
    )
    model = add_model(folder.rename(tmp_path / "download"))
    assert [organ.name for organ in model.organs] == ["liver", "kidney", "spleen", "pancreas"]
    assert logit_error(model, networks[:1], (4, 8, 8)) < 1e-4


@pytest.mark.parametrize(("task", "count"), [("Task017_Abdomen", 4), (CONTINUAL[0], 2)])
def test_other_models_classes_and_orientation_are_never_guessed(run, data, tmp_path, task, count):
    borrowed = shrunk(real_plans(data, "flare21_baseline"), num_classes=count)  # They name their own task's classes.
    folder, _ = write_v1_model(tmp_path, task, borrowed)
    classes = [f"--class={value}={organ}" for value, organ in enumerate(["spleen", "kidney", "kidney", "liver"], 1)]
    for options, asked in ((classes[:1], "--class 2=ORGAN"), (classes[:count], "--orientation")):
        status, _, err = run("models", "add", folder, *options)
        assert status == 2
        assert asked in err
        assert err.count(str(folder)) == 1
    assert run("models", "add", folder, *classes[:count], "--orientation", "LPS")[0] == 0
    assert load_model(task).channel_groups == ([[0], [4], [2, 3], [1]] if count == 4 else [[0], [2], [1]])


def test_names_that_early_plans_hold_are_used(plans, tmp_path):
    plans = shrunk(plans, num_classes=2, preprocessed_data_folder="/data/Task050_Mine")
    plans["dataset_properties"]["class_dct"] = {"0": "background", "1": "Pancreas", "2": "Liver"}
    model = add_model(write_v1_model(tmp_path, "Task050_Mine", plans)[0], orientation="RAS")
    assert (model.record.class_organs, model.channel_groups) == (
        {"Pancreas": "pancreas", "Liver": "liver"},
        [[0], [2], [1]],
    )


def test_the_papers_task_on_scans_that_lay_otherwise_is_not_taken_for_ras(run, plans, tmp_path):
    folder, _ = write_v1_model(tmp_path, SEMI, shrunk(plans, original_sizes=[(512, 512, 90)] * 3))
    assert "--orientation" in run("models", "add", folder)[2]


def test_segment_sends_a_v1_folder_to_models_add(run, good, tmp_path):
    scan = save_with_nibabel(tmp_path / "scan.nii", noise_scan())
    status, _, err = run("segment", scan, "-o", tmp_path / "labels.nii", "--model", good, "--device", "cpu")
    assert status == 2
    assert "convert it once" in err


def edit_training(fold, change):
    path = fold / f"{CHECKPOINT}.pkl"
    with warnings.catch_warnings(action="ignore"):
        training = pickle.loads(path.read_bytes())
    change(training)
    path.write_bytes(pickle.dumps(training))


def with_plans(**changes):
    return lambda fold: edit_training(fold, lambda training: training["plans"].update(changes))


def with_stage(**changes):
    return lambda fold: edit_training(fold, lambda training: training["plans"]["plans_per_stage"][1].update(changes))


def with_trainer(name):
    return lambda fold: edit_training(fold, lambda training: training.update(name=name))


def with_bytes(ending, change):
    return lambda fold: (path := fold / f"{CHECKPOINT}{ending}").write_bytes(change(path.read_bytes()))


def with_weight(name, tensor):
    def change(fold):
        weights = torch.load(fold / CHECKPOINT, "cpu", weights_only=False)["state_dict"]
        torch.save({"state_dict": weights | {name: tensor}}, fold / CHECKPOINT)

    return change


def hostile_weights(old):
    return lambda fold: torch.save(
        {"state_dict": Payload(fold / "ran")}, fold / CHECKPOINT, _use_new_zipfile_serialization=not old
    )


FAULTS = {
    "hostile settings": (lambda fold: with_plans(extra=Payload(fold / "ran"))(fold), "could run code"),
    "hostile weights": (hostile_weights(old=False), "could run code"),
    "hostile old weights": (hostile_weights(old=True), "could run code"),
    "array of objects": (with_plans(extra=np.array([None])), "could run code"),
    "settings cut short": (with_bytes(".pkl", lambda content: content[:500]), "cut short"),
    "weights cut short": (with_bytes("", lambda content: content[:-500]), "cut short"),
    "huge index": (with_bytes(".pkl", lambda _: b"\x80\x03Nr" + struct.pack("<I", 1 << 24) + b"."), "damaged"),
    "huge length": (with_bytes(".pkl", lambda _: b"\x80\x05\x96" + struct.pack("<Q", 1 << 50)), "damaged"),
    "other pickle": (with_bytes(".pkl", lambda _: pickle.dumps([1])), "not a complete record"),
    "no settings": (lambda fold: (fold / f"{CHECKPOINT}.pkl").unlink(), ".pkl is missing"),
    "unfinished": (lambda fold: (fold / CHECKPOINT).rename(fold / "model_latest.model"), "no finished"),
    "other activation": (with_trainer("nnUNetTrainerV2_Mish"), "nnUNetTrainerV2_Mish"),
    "cascade": (with_trainer("nnUNetTrainerV2CascadeFullRes"), "Cascade"),
    "two images": (with_plans(num_modalities=2), "2 images"),
    "MR": (with_plans(normalization_schemes={0: "nonCT"}), "normalisation"),
    "other normalisation": (with_plans(normalization_schemes={0: "CT2"}), "normalisation"),
    "masked": (with_plans(use_mask_for_norm={0: True}), "whole CTs"),
    "other preprocessor": (with_plans(preprocessor_name="PreprocessorFor3D_NoResampling"), "resamples"),
    "huge network": (with_plans(conv_per_stage=10**6), "network size"),
    "huge patch": (with_stage(patch_size=[4096] * 3), "patch size"),
    "no spacing": (with_stage(current_spacing=[np.nan, 1, 1]), "spacing"),
    "other width": (with_plans(base_num_features=8), "does not fit"),
    "other layer": (with_weight("seg_outputs.1.bias", torch.ones(5)), "does not fit"),
    "diverged": (with_weight("seg_outputs.1.weight", torch.full((5, 4, 1, 1, 1), np.nan)), "not numbers"),
}


@pytest.mark.filterwarnings("ignore:numpy.core")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_model_is_refused_and_leaves_nothing(run, good, tmp_path, home, fault):
    bad = shutil.copytree(good, tmp_path / "bad")
    spoil, cause = FAULTS[fault]
    spoil(bad / "all")

    status, _, err = run("models", "add", bad)

    assert status != 0
    assert cause in err
    assert str(bad) in err
    assert not (bad / "all/ran").exists()
    assert not list(home.iterdir())
    if "hostile" in fault or "cut short" in fault:
        assert (run("models", "add", good)[0], installed()) == (0, ["starter", SEMI])


def test_the_hostile_pickle_does_run_in_a_plain_unpickler(tmp_path):
    pickle.loads(pickle.dumps(Payload(tmp_path / "ran"))).close()
    assert (tmp_path / "ran").exists()


def test_folds_of_different_plans_are_no_ensemble(run, plans, tmp_path):
    folder, _ = write_v1_model(tmp_path, SEMI, shrunk(plans), folds=("fold_0", "fold_1"))
    with_stage(current_spacing=[1, 1, 1])(folder / "fold_1")
    assert "different plans" in run("models", "add", folder)[2]
