"""What preprocessing and augmentation cost beside the network, in seconds of one core.

python Testing/Speed/training_speed.py DATA
"""

import math
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "nnUNet_n_proc_DA": "0"}

import numpy as np
import torch
from measuring import row, table
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

import abdomenct
from abdomenct.core.files.records import write_json
from abdomenct.models.nnunet.workspace import Workspace
from abdomenct.training.nnunet.preparing import plan, preprocess
from abdomenct.training.nnunet.small_trainer import SmallTrainer
from abdomenct.training.nnunet.trainer import Trainer
from abdomenct.training.presets import PRESETS

SCHEME, NO_LISTENER, CONFIGURATION = abdomenct.load_scheme(), abdomenct.Progress(), "3d_fullres"
BATCHES = 30
CORNER_VOXELS = 64  # The large network takes minutes on a whole batch.


def core_s(work, times=1):
    started = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - started) / times


def augmentation_s(trainer):
    """Every trainer draws the same random numbers. The median batch is not turned, so it is the mean that counts."""
    for _ in range(2):  # In the first pass, nnU-Net's blur tries out its methods.
        np.random.seed(0)  # noqa: NPY002
        torch.manual_seed(0)
        seconds = core_s(lambda: next(trainer.dataloader_train), BATCHES)
    return seconds


def network_s(trainer):
    """On a corner of the batch, scaled to the whole."""
    batch = next(trainer.dataloader_train)
    whole = batch["data"].shape[2:]
    corner = [min(size, CORNER_VOXELS) for size in whole]

    def cut(tensor):
        return tensor[
            ..., *(slice(it * part // full) for it, part, full in zip(tensor.shape[2:], corner, whole, strict=True))
        ]

    batch = {"data": cut(batch["data"]), "target": [cut(target) for target in batch["target"]]}
    trainer.train_step(batch)
    return core_s(lambda: trainer.train_step(batch), 2) * math.prod(whole) / math.prod(corner)


def measure(preset, scan_path, labels_path, folder):
    def read():
        scan = abdomenct.read_scan(scan_path)
        return scan, abdomenct.read_labels(labels_path, SCHEME).aligned_to(scan)

    def costs_s(kind, *measures):
        trainer = kind.create(plans, CONFIGURATION, dataset, "cpu")
        trainer.preprocessed_dataset_folder = str(store)
        trainer.initialize()
        with trainer.running():
            trainer.on_train_epoch_start()
            return [it(trainer) for it in measures]

    workspace, store = Workspace(folder), folder / "store"
    with workspace.active():
        plans, dataset = plan(workspace, [read], SCHEME, preset, CONFIGURATION, NO_LISTENER)
        preprocessing_s = core_s(lambda: preprocess([read], SCHEME, plans, dataset, store, NO_LISTENER))
        configuration = PlansManager(plans).get_configuration(CONFIGURATION)
        write_json(workspace.preprocessed / "dataset_fingerprint.json", {})
        augmenting_s, step_s = costs_s(SmallTrainer if preset.small_network else Trainer, augmentation_s, network_s)
    batch = "\N{MULTIPLICATION SIGN}".join(map(str, (configuration.batch_size, *configuration.patch_size)))
    times = (f"{seconds:.2f}" for seconds in (preprocessing_s, augmenting_s, step_s))
    return f"`{preset.name}`", batch, *times


if __name__ == "__main__":
    full, rows = Path(sys.argv[1]) / "full", []
    for name in ("cpu", "quick"):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(
                measure(PRESETS[name], full / "hcc_011_ct.nii.gz", full / "hcc_011_model.nii.gz", Path(scratch))
            )
    table("Training", "", "A batch", "Preprocessing", "Augmenting a batch", "The network")
    for cells in rows:
        row(*cells)
