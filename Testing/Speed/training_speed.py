"""What preprocessing and augmentation cost beside the network, in seconds of one core.

python Testing/Speed/training_speed.py DATA
"""

import os
import sys
import tempfile
import time
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "nnUNet_n_proc_DA": "0"}

from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

import abdomenct
from abdomenct.core.files.records import write_json
from abdomenct.core.presets import PRESETS
from abdomenct.learning.nnunet.preparing import plan, preprocess
from abdomenct.learning.nnunet.small_trainer import SmallTrainer
from abdomenct.learning.nnunet.trainer import Trainer
from abdomenct.learning.nnunet.workspace import Workspace

SCHEME, SILENT, CONFIGURATION = abdomenct.load_scheme(), abdomenct.Progress(), "3d_fullres"


def core_s(work, times=1):
    started = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - started) / times


def measure(preset, scan_path, labels_path, folder):
    def read():
        scan = abdomenct.read_scan(scan_path)
        return scan, abdomenct.read_labels(labels_path, SCHEME).aligned_to(scan)

    workspace, store = Workspace(folder), folder / "store"
    with workspace.active():
        plans, dataset = plan(workspace, [read], SCHEME, preset, CONFIGURATION, SILENT)
        ours_s = core_s(lambda: preprocess([read], SCHEME, plans, dataset, store, SILENT))
        manager = PlansManager(plans)
        arguments = [str(scan_path)], str(labels_path), manager, manager.get_configuration(CONFIGURATION), dataset
        theirs_s = core_s(lambda: DefaultPreprocessor(False).run_case_save(str(folder / "theirs"), *arguments))
        write_json(workspace.preprocessed / "dataset_fingerprint.json", {})
        trainer = (SmallTrainer if preset.small_network else Trainer).create(plans, CONFIGURATION, dataset, "cpu")
        trainer.preprocessed_dataset_folder = str(store)
        trainer.initialize()
        with trainer.running():
            trainer.on_train_epoch_start()
            batch = next(trainer.dataloader_train)
            augmentation_s = core_s(lambda: next(trainer.dataloader_train), 10)
            network_s = core_s(lambda: trainer.train_step(batch), 10 if preset.small_network else 1)
    print(
        f"{preset.name}: preprocessing {ours_s:.1f} s against nnU-Net's {theirs_s:.1f} s (1/{theirs_s / ours_s:.1f}); "
        f"a batch of {tuple(batch['data'].shape)}: augmentation {augmentation_s:.2f} s, network {network_s:.2f} s"
    )


if __name__ == "__main__":
    full = Path(sys.argv[1]) / "full"
    for name in ("cpu", "quick"):
        with tempfile.TemporaryDirectory() as scratch:
            measure(PRESETS[name], full / "hcc_011_ct.nii.gz", full / "hcc_011_model.nii.gz", Path(scratch))
