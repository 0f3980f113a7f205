"""nnU-Net's planning and preprocessing, on volumes in memory: no raw data set is written."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.utilities.json_export import recursive_fix_for_json_export
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.evaluation.scoring import in_threads
from abdomenct.core.files.atomic import folder_aside, library_writing
from abdomenct.core.files.nnunet_dataset import as_classes, dataset_json
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.files.scan_identity import volume_digest
from abdomenct.core.progress import Progress
from abdomenct.core.renaming import rename
from abdomenct.core.scheme import LabelScheme, is_sparse
from abdomenct.core.volume import Array, Volume
from abdomenct.jobs.local import reading_workers
from abdomenct.models.model import Model
from abdomenct.models.nnunet.plans import Plans, UnsupportedPlansError, inherited
from abdomenct.models.nnunet.workspace import DATASET, Workspace, environment
from abdomenct.training.nnunet.case_resampling import CaseResampling
from abdomenct.training.nnunet.own_classes import loaded
from abdomenct.training.nnunet.parent_plans import parent_plans, sharpen
from abdomenct.training.nnunet.small_trainer import shrink_plans
from abdomenct.training.own_method import OwnMethod
from abdomenct.training.presets import Preset
from abdomenct.training.steps import ORIENTATION

_SAMPLED_VOXELS, _MOST_SAMPLED_PER_CASE = 10**8, 10**6

Reader = Callable[[], tuple[Volume, Volume]]  # Gives a scan, and its labels in the same voxel order.
Json = dict[str, Any]


@dataclass(frozen=True)
class StoredCase:
    identifier: str
    scan_fingerprint: str

    def files(self, store: Path) -> list[Path]:
        return [store / f"{self.identifier}{ending}" for ending in (".b2nd", "_seg.b2nd", ".pkl")]


@dataclass(frozen=True)
class _MeasuredCase:
    spacing_kji_mm: list[float]
    shape_kji: list[int]
    has_organ: bool
    is_sparse: bool
    sample_hu: Array  # Of its organs.


def plan(
    workspace: Workspace,
    readers: Sequence[Reader],
    scheme: LabelScheme,
    preset: Preset,
    configuration: str,
    progress: Progress,
    method: OwnMethod | None = None,
) -> tuple[Json, Json]:
    """nnU-Net's plans.json, with only that configuration, and its dataset.json. The workspace must be active."""
    cases = _measure(readers, scheme, progress, min(_MOST_SAMPLED_PER_CASE, _SAMPLED_VOXELS // len(readers)))
    dataset = _dataset(scheme, cases)
    # The planner only counts the files. Listing them saves it from opening a process pool to find them.
    files = {str(index): {"images": ["unread.nii.gz"], "label": "unread.nii.gz"} for index in range(len(readers))}
    write_json(workspace.raw / "dataset.json", dataset | {"dataset": files})
    write_json(workspace.preprocessed / "dataset_fingerprint.json", _fingerprint(cases))
    progress.update("Planning the network", 1)
    spacing_mm = [preset.spacing_mm] * 3 if preset.spacing_mm else None
    # Untransposed, a 2D network's slices are the axial ones that people annotate.
    as_they_are = bool(spacing_mm) or configuration == "2d"
    # Training takes 0 to mean no workers, but the planner fails on it.
    with environment(nnUNet_n_proc_DA="1"), loaded(method) as classes:
        planner = classes.planner(DATASET)
        if planner.overwrite_target_spacing is None:
            planner.overwrite_target_spacing = spacing_mm
        planner.suppress_transpose |= as_they_are
        (plans_file := workspace.preprocessed / f"{planner.plans_identifier}.json").unlink(missing_ok=True)
        planned = planner.plan_experiment()
        recursive_fix_for_json_export(planned := planned or {})
        # What a planner adds after nnU-Net's has saved the plans is only in what it returns.
        plans = json.loads(json.dumps(planned)) or read_json(plans_file)
        plans["configurations"] = {configuration: inherited(plans["configurations"], configuration)}
        plans["configurations"][configuration].pop("inherits_from", None)
        try:
            Plans.parse(plans, configuration)
        except UnsupportedPlansError as error:
            name = classes.planner.__name__
            raise AbdomenCTError(f"The model that {name} plans cannot be run: {error}; change the planner.") from error
    if preset.small_network:
        shrink_plans(plans, configuration, preset.patch_kji)
    return plans, dataset


def plan_from(
    parent: Model, readers: Sequence[Reader], scheme: LabelScheme, progress: Progress, sharpens: bool = False
) -> tuple[Json, Json]:
    """Like ``plan``, with an existing model's network and preprocessing."""
    plans, cases = parent_plans(parent), _measure(readers, scheme, progress)
    if sharpens:
        sharpen(plans, np.median([case.spacing_kji_mm for case in cases], axis=0).tolist())
    return plans, _dataset(scheme, cases) | {"overwrite_image_reader_writer": plans["image_reader_writer"]}


def _dataset(scheme: LabelScheme, cases: list[_MeasuredCase]) -> Json:
    dataset = dataset_json(scheme, len(cases))
    if any(case.is_sparse for case in cases):
        dataset["labels"]["ignore"] = len(scheme.organs) + 1
    return dataset


def _measure(
    readers: Sequence[Reader], scheme: LabelScheme, progress: Progress, sample_size: int = 0
) -> list[_MeasuredCase]:
    is_organ = np.isin(np.arange(256), [organ.value for organ in scheme.organs])

    def measure(read: Reader) -> _MeasuredCase:
        scan, labels = (volume.reoriented(ORIENTATION) for volume in read())
        organs_kji, sample_hu = is_organ[labels.voxels_kji], np.empty(0, np.float32)
        if (has_organ := bool(organs_kji.any())) and sample_size:
            sample_hu = np.random.default_rng(0).choice(scan.voxels_kji[organs_kji].astype(np.float32), sample_size)
        spacing_mm, shape = scan.spacing_kji_mm.tolist(), list(scan.voxels_kji.shape)
        return _MeasuredCase(spacing_mm, shape, has_organ, is_sparse(labels.voxels_kji), sample_hu)

    cases = []
    for done, case in enumerate(in_threads(measure, readers, reading_workers()), 1):
        progress.update(f"Read {done} of {len(readers)} scans", done / len(readers))
        cases.append(case)
    if not any(case.has_organ for case in cases):
        raise AbdomenCTError("The training cases' labels hold no organ; choose cases that have labels.")
    return cases


def _fingerprint(cases: list[_MeasuredCase]) -> Json:
    """nnU-Net's own counts voxels that are not annotated as organs, which ruins the window of sparse labels."""
    hu = np.concatenate([case.sample_hu for case in cases])
    names = ("min", "percentile_00_5", "median", "percentile_99_5", "max")
    intensities = dict(zip(names, np.percentile(hu, (0, 0.5, 50, 99.5, 100)).tolist(), strict=True))
    intensities |= {"mean": float(hu.mean(dtype=np.float64)), "std": float(hu.std(dtype=np.float64))}
    return {
        "spacings": [case.spacing_kji_mm for case in cases],
        # nnU-Net crops to what is not 0, which in a CT is everything.
        "shapes_after_crop": [case.shape_kji for case in cases],
        "foreground_intensity_properties_per_channel": {"0": intensities},
        "median_relative_size_after_cropping": 1.0,
    }


def preprocess(
    readers: Sequence[Reader],
    scheme: LabelScheme,
    plans: Json,
    dataset: Json,
    store: Path,
    progress: Progress,
    orientation: str = ORIENTATION,
    finer_by: int = 1,
    annotated: Sequence[Sequence[str] | None] = (),
) -> list[StoredCase]:
    """A case is stored under a digest of all that shapes it, so trainings with the same plans share it.

    ``annotated`` holds the organs of each case, or None for one that annotates all.
    """
    manager, (settings,) = PlansManager(plans), plans["configurations"].values()
    recipe = [
        {key: value for key, value in settings.items() if key.startswith(("spacing", "normalization", "resampling"))},
        plans["transpose_forward"],
        plans["foreground_intensity_properties_per_channel"],
        dataset["labels"],
        *([orientation, finer_by] if (orientation, finer_by) != (ORIENTATION, 1) else []),
    ]
    configuration = CaseResampling(settings, dataset["labels"].get("ignore"), finer_by)

    def store_case(index: int) -> StoredCase:
        scan, labels = readers[index]()
        organs = [annotated[index]] if annotated and annotated[index] is not None else []
        classes = as_classes(labels, scheme, dataset["labels"].get("ignore", 0))
        identity = json.dumps([recipe, volume_digest(scan), classes.fingerprint(), *organs], sort_keys=True)
        identifier = hashlib.sha256(identity.encode()).hexdigest()[:24]
        case = StoredCase(identifier, scan.fingerprint())
        if not all(file.exists() for file in case.files(store)):
            with folder_aside(store / identifier) as partial, library_writing(store / identifier):
                _Preprocessor(scan.reoriented(orientation), classes.reoriented(orientation)).run_case_save(
                    str(partial / identifier), [], "", manager, configuration, dataset
                )
                for file in case.files(partial):
                    rename(file, store / file.name, replace=True)
        return case

    stored = []
    for done, case in enumerate(in_threads(store_case, range(len(readers)), reading_workers()), 1):
        progress.update(f"Preprocessed {done} of {len(readers)} scans", done / len(readers))
        stored.append(case)
    return stored


class _Preprocessor(DefaultPreprocessor):
    def __init__(self, scan: Volume, classes: Volume) -> None:
        super().__init__(verbose=False)
        self._scan, self._classes = scan, classes
        self._late_limits: tuple[float, float] | None = None  # nnU-Net v1 clips only after resampling.

    def run_case(self, _images: Any, _labels: Any, *plans_and_dataset: Any) -> Any:
        properties = {"spacing": self._scan.spacing_kji_mm.tolist()}
        classes = self._classes.voxels_kji[None].astype(np.int16)  # nnU-Net marks what it crops with -1.
        scan, classes, properties = self.run_case_npy(
            self._scan.voxels_kji[None], classes, properties, *plans_and_dataset
        )
        return scan.clip(*self._late_limits) if self._late_limits else scan, classes, properties

    def _normalize(self, scan: Array, classes: Array, configuration: Any, intensities: Json) -> Any:
        if configuration.configuration.get("clips_before_resampling", True):
            return super()._normalize(scan, classes, configuration, intensities)
        low, high, mean, std = (intensities["0"][key] for key in ("percentile_00_5", "percentile_99_5", "mean", "std"))
        self._late_limits = (low - mean) / std, (high - mean) / std
        return (scan - mean) / std
