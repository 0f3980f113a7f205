"""The files of a trained nnU-Net v1 model, and their conversion to a v2 folder."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.records import write_json
from abdomenct.core.progress import Progress
from abdomenct.models.archive import V1_CHECKPOINT
from abdomenct.models.nnunet.folder import NnUNetFolder
from abdomenct.models.nnunet.plans import UnsupportedPlansError, reading_plans
from abdomenct.models.nnunet.safe_pickle import read_pickle
from abdomenct.models.nnunet.v1_paper import paper_classes, paper_orientation
from abdomenct.models.nnunet.v1_plans import convert_plans

_OUTPUT_FOLDER_ARGUMENT = 2  # Of the trainer's constructor.
_MAX_CLASSES = 254


@dataclass(frozen=True)
class V1Folder:
    path: Path
    checkpoints: list[Path]
    task: str  # Empty if nothing names it.
    plans: dict[str, Any]  # In v2's format.
    class_names: list[str]  # Of classes 1, 2 and so on. A class without a name goes by its number.
    orientation: str | None  # Known only for the paper's models.

    @classmethod
    def read(cls, path: Path) -> "V1Folder":
        """``path`` holds the folds, or is one fold."""
        numbered = sorted(path.glob(f"fold_[0-9]*/{V1_CHECKPOINT}"))
        single = [file for file in (path / V1_CHECKPOINT, path / "all" / V1_CHECKPOINT) if file.is_file()][:1]
        if single:
            model = cls._of_fold(path, single[0])
            if model.orientation or not numbered:  # The paper predicts with 'all', and nnU-Net with numbered folds.
                return model
        model = cls._of_fold(path, numbered[0])
        for checkpoint in numbered[1:]:
            other = cls._of_fold(path, checkpoint)
            if (other.plans, other.class_names) != (model.plans, model.class_names):
                raise AbdomenCTError(f"The folds of {path} were trained with different plans; add one fold's folder.")
        return replace(model, checkpoints=numbered)

    @classmethod
    def _of_fold(cls, path: Path, checkpoint: Path) -> "V1Folder":
        # v1 predicts by the plans in this file. plans.pkl says neither which stage was trained nor by which trainer.
        settings = checkpoint.with_name(f"{V1_CHECKPOINT}.pkl")
        if not settings.is_file():
            raise AbdomenCTError(f"{settings} is missing, and it says what was trained; copy it beside the weights.")
        training = read_pickle(settings)
        with reading_plans(f"{settings} cannot be converted", f"{settings} is not a complete record of a v1 training"):
            plans, count = training["plans"], training["plans"]["num_classes"]
            if not 0 < count <= _MAX_CLASSES:
                raise UnsupportedPlansError(f"it claims {count} classes")
            trained_as = _task_in(training["init"][_OUTPUT_FOLDER_ARGUMENT])
            task = _task_in(str(path)) or trained_as
            papers = paper_classes({task, trained_as}, count)
            stored = _stored_classes(plans, count, trained_as)
            names = stored or papers or [str(value) for value in range(1, count + 1)]
            orientation = paper_orientation(plans) if papers else None
            return cls(path, [checkpoint], task, convert_plans(training, task), names, orientation)

    def check_classes(self, stated: Collection[str]) -> None:
        """A class without a name could be any organ, or a tumour inside one, so none is guessed or left out."""
        if unnamed := [name for name in self.class_names if name.isdecimal() and name not in stated]:
            options = " ".join(f"--class {name}=ORGAN" for name in unnamed)
            raise UsageError(
                f"{self.path} does not name its classes; look them up in the dataset.json that it was trained with, "
                f"and add '{options}' (or =background)."
            )

    def convert(self, destination: Path, progress: Progress) -> NnUNetFolder:
        from abdomenct.models.nnunet.v1_weights import convert_checkpoint  # Imports torch.

        labels = {name: value for value, name in enumerate(["background", *self.class_names])}
        for index, checkpoint in enumerate(self.checkpoints):
            progress.update("Converting from nnU-Net v1", index / len(self.checkpoints))
            fold = "fold_all" if checkpoint.parent.name == "all" else f"fold_{index}"
            convert_checkpoint(checkpoint, destination / fold / "checkpoint_final.pth", self.plans, len(labels))
        write_json(destination / "plans.json", self.plans)
        dataset = {"channel_names": {"0": "CT"}, "labels": labels, "file_ending": ".nii.gz"}
        write_json(destination / "dataset.json", dataset)
        return NnUNetFolder(destination)


def _task_in(folder: str | None) -> str:
    """The task in a path that ends in TASK, TASK/TRAINER or TASK/TRAINER/FOLD."""
    parts = PureWindowsPath(folder or "").parts[-3:]  # Understands both separators.
    return next((part for part in reversed(parts) if re.fullmatch(r"Task\d+_[\w.-]+", part)), "")


def _stored_classes(plans: dict[str, Any], count: int, trained_as: str) -> list[str] | None:
    """Early releases of v1 kept the names. Plans that were borrowed from another task hold that task's."""
    if _task_in(plans.get("preprocessed_data_folder")) != trained_as:
        return None
    stored = plans["dataset_properties"].get("class_dct", {})
    names = [stored.get(str(value)) for value in range(1, count + 1)]
    usable = {name for name in names if isinstance(name, str) and name.isprintable()} - {"background", "ignore", ""}
    return names if len(usable) == count else None
