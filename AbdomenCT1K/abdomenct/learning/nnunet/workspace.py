"""nnU-Net's raw and preprocessed folders for one training."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import DatasetFingerprintExtractor
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from abdomenct.core.files import write_volume
from abdomenct.core.files.nnunet_dataset import as_classes, dataset_json
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.presets import Preset
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Volume
from abdomenct.learning.nnunet.small_trainer import shrink_plans

CONFIGURATION = "3d_fullres"
ORIENTATION = "RAS"  # What the reader named in dataset.json turns every scan to.
_DATASET = "Dataset001_Abdomen"
_WORKERS = min(4, os.cpu_count() or 1)  # Each holds a whole scan in float64.


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @property
    def raw(self) -> Path:
        return self.folder / "raw" / _DATASET

    @property
    def preprocessed(self) -> Path:
        return self.folder / "preprocessed" / _DATASET

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint_latest.pth"

    @property
    def is_prepared(self) -> bool:
        return (self.folder / "plans.json").exists()

    def plans(self) -> dict[str, Any]:
        return read_json(self.folder / "plans.json")

    def dataset(self) -> dict[str, Any]:
        return read_json(self.preprocessed / "dataset.json")

    @contextmanager
    def active(self) -> Iterator[None]:
        """Points nnU-Net at this workspace, and sends what it prints to a log."""
        paths = {f"nnUNet_{name}": str(self.folder.resolve() / name) for name in ("raw", "preprocessed", "results")}
        with (
            _environment(**paths, nnUNet_wandb_enabled="0"),  # Nothing about a training leaves the machine.
            (self.folder / "nnunet.log").open("a", encoding="utf-8") as log,
            redirect_stdout(log),
        ):
            yield

    def add_case(self, index: int, scan: Volume, labels: Volume, scheme: LabelScheme) -> None:
        write_volume(self.raw / "imagesTr" / f"case_{index:05d}_0000.nii.gz", scan)
        write_volume(self.raw / "labelsTr" / f"case_{index:05d}.nii.gz", as_classes(labels, scheme))

    def prepare(self, case_count: int, scheme: LabelScheme, preset: Preset, progress: Progress) -> None:
        """Has nnU-Net plan and preprocess the cases that were added."""
        names = [f"case_{index:05d}" for index in range(case_count)]
        dataset = dataset_json(scheme, case_count)
        # Listing the files here saves nnU-Net from opening a process pool to find them.
        files = {
            name: {"images": [f"imagesTr/{name}_0000.nii.gz"], "label": f"labelsTr/{name}.nii.gz"} for name in names
        }
        write_json(self.raw / "dataset.json", dataset | {"dataset": files})
        progress.update("Planning the network")
        plans = self._plan(preset)
        write_json(self.preprocessed / "dataset.json", dataset)
        self._preprocess(plans, dataset, files, progress.part(0.3, 1))
        write_json(self.folder / "plans.json", plans)

    def _plan(self, preset: Preset) -> dict[str, Any]:
        extractor = DatasetFingerprintExtractor(_DATASET, _WORKERS, verbose=False)
        extractor.show_progress_bar = False
        # nnU-Net draws 100 million voxels however few the cases, which for a handful takes longer than the rest.
        extractor.num_foreground_voxels_for_intensitystats = min(1e8, 1e6 * len(extractor.dataset))
        extractor.run(overwrite_existing=True)
        spacing_mm = [preset.spacing_mm] * 3 if preset.spacing_mm else None
        (self.preprocessed / "nnUNetPlans.json").unlink(missing_ok=True)
        with _environment(nnUNet_n_proc_DA="1"):  # Training takes 0 to mean no workers, but the planner fails on it.
            ExperimentPlanner(
                _DATASET, overwrite_target_spacing=spacing_mm, suppress_transpose=bool(spacing_mm)
            ).plan_experiment()
        plans = read_json(self.preprocessed / "nnUNetPlans.json")
        plans["configurations"] = {CONFIGURATION: plans["configurations"][CONFIGURATION]}
        if preset.small_network:
            shrink_plans(plans, CONFIGURATION)
        return plans

    def _preprocess(
        self, plans: dict[str, Any], dataset: dict[str, Any], files: dict[str, Any], progress: Progress
    ) -> None:
        manager = PlansManager(plans)
        configuration = manager.get_configuration(CONFIGURATION)
        output = self.preprocessed / configuration.data_identifier
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir()

        def preprocess(name: str) -> None:
            scan, labels = str(self.raw / files[name]["images"][0]), str(self.raw / files[name]["label"])
            DefaultPreprocessor(verbose=False).run_case_save(
                str(output / name), [scan], labels, manager, configuration, dataset
            )

        with ThreadPoolExecutor(_WORKERS) as pool:
            for done, _ in enumerate(pool.map(preprocess, files), 1):
                progress.update(f"Preprocessed {done} of {len(files)} scans", done / len(files))


@contextmanager
def _environment(**settings: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
