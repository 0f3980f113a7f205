"""The steps that prepare cases for nnU-Net and train on them."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Volume
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import Context, Cost, LabelStep, Step, in_order, scheme_identity
from abdomenct.models.nnunet.workspace import Workspace
from abdomenct.models.record import ModelRecord
from abdomenct.project.pinned import PinnedCase
from abdomenct.training.presets import Preset

_ABDOMEN_MM3 = 380 * 380 * 400  # A usual scan.
_USUAL_VOXEL_MM3 = 0.8 * 0.8 * 2.5


@dataclass(frozen=True)
class Example:
    """A scan to learn from, with the case's own labels or those that a step makes for it."""

    case: PinnedCase
    labels_from: LabelStep | None = None

    @property
    def identity(self) -> list[str]:
        return (
            [*self.case.without_labels().identity, self.labels_from.folder] if self.labels_from else self.case.identity
        )

    def was_dropped(self, run: RunFolder) -> bool:
        return self.labels_from is not None and not self.labels_from.labels_path(run, self.case.name).exists()

    def read(self, run: RunFolder) -> tuple[Volume, Volume]:
        scan = self.case.read_scan()
        labels = (
            self.labels_from.labels_on(run, self.case.name, scan) if self.labels_from else self.case.read_labels(scan)
        )
        return scan, labels


@dataclass(frozen=True, eq=False)
class Prepare(Step):
    """Plans a network for the examples, and preprocesses them into a store that all of a run's steps share.

    Organs that ``scheme`` lacks become background.
    """

    kind = "prepare"
    is_training = True
    examples: tuple[Example, ...]
    scheme: LabelScheme
    preset: Preset
    configuration: str = "3d_fullres"
    plans_from: "Prepare | None" = None  # For a network that starts from another's weights.
    plans_file: Path | None = None  # If it exists, it holds the plans that a stopped training's checkpoint needs.

    @property
    def inputs(self) -> dict[str, Any]:
        return {
            "cases": [example.identity for example in self.examples],
            "organs": scheme_identity(self.scheme),
            "network": [self.configuration, self.preset.spacing_mm, self.preset.small_network, self.preset.patch_kji],
        }

    @property
    def needs(self) -> list[Step]:
        sources = [self.plans_from, *(example.labels_from for example in self.examples)]
        return list({step.folder: step for step in sources if step}.values())

    def cost(self, _device: str) -> Cost:
        voxels = _ABDOMEN_MM3 / (self.preset.spacing_mm**3 if self.preset.spacing_mm else _USUAL_VOXEL_MM3)
        return Cost(10 + len(self.examples) * (2 + voxels * 2e-7), len(self.examples) * voxels * 1.5e-6)

    def run(self, context: Context) -> list[Path]:
        from abdomenct.training.nnunet.preparing import plan, preprocess

        folder, progress = context.folder(self), context.progress
        kept = [example for example in self.examples if not example.was_dropped(context.run)]
        if not kept:
            raise AbdomenCTError("No case is left to train on; add labelled cases.")
        readers = [partial(example.read, context.run) for example in kept]
        workspace = Workspace(folder / "planning")
        with workspace.active():
            plans, dataset = plan(
                workspace, readers, self.scheme, self.preset, self.configuration, progress.part(0, 0.3)
            )
            if self.plans_from:
                plans = self.plans_from.result(context.run)["plans"]
            elif self.plans_file and self.plans_file.exists():
                plans = read_json(self.plans_file)
            stored = preprocess(readers, self.scheme, plans, dataset, self.store(context.run), progress.part(0.3, 1))
        cases = {example.case.name: asdict(case) for example, case in zip(kept, stored, strict=True)}
        write_json(folder / "prepared.json", {"plans": plans, "dataset": dataset, "cases": cases})
        shutil.rmtree(workspace.folder, ignore_errors=True)
        return [folder / "prepared.json", *(path for case in stored for path in case.files(self.store(context.run)))]

    @staticmethod
    def store(run: RunFolder) -> Path:
        return run.work / "preprocessed"

    @staticmethod
    def any_finished(run: RunFolder) -> bool:
        return any(run.work.glob("*/prepared.json"))

    def result(self, run: RunFolder) -> dict[str, Any]:
        return read_json(run.path / self.folder / "prepared.json")


@dataclass(frozen=True, eq=False)
class Train(Step):
    kind = "train"
    is_training = True
    uses_gpu = True
    prepared: Prepare
    preset: Preset
    only: tuple[str, ...] | None = None  # The names of the prepared cases to train on; None for all.
    start_from: "Train | None" = None  # Its weights are taken, with the head of every organ that both have.
    learning_rate_share: float = 1.0  # Of the preset's.
    seed: int = 0
    output: Path | None = None  # For the model, in place of the step's own folder.
    teacher_scans: Sequence[str] | None = None  # In a distillation, the scans that trained the teacher.

    @property
    def inputs(self) -> dict[str, Any]:
        names = self.only or [example.case.name for example in self.prepared.examples]
        settings = {"preset": asdict(self.preset), "learning_rate_share": self.learning_rate_share, "seed": self.seed}
        return settings | {"cases": sorted(names)}

    @property
    def needs(self) -> list[Step]:
        return [self.prepared, *([self.start_from] if self.start_from else [])]

    def model_folder(self, run: RunFolder) -> Path:
        return self.output or run.path / self.folder / "model"

    def workspace(self, run: RunFolder) -> Workspace:
        return Workspace(run.path / self.folder / "training")

    def inherited_scans(self, run: RunFolder) -> list[str]:
        """Those that trained the models whose weights or labels it learns from."""
        folders = [step.model_folder(run) for step in in_order(self.needs) if isinstance(step, Train)]
        scans = [scan for folder in folders if folder.exists() for scan in ModelRecord.read(folder).training_scans]
        return [*scans, *(self.teacher_scans or ())]

    def cost(self, device: str) -> Cost:
        batches = self.preset.epochs * self.preset.batches_per_epoch
        return Cost(10 + batches * self.preset.batch_s(device), 20 if self.preset.small_network else 400)

    def run(self, context: Context) -> list[Path]:
        from abdomenct.training.nnunet.fitting import fit

        workspace = self.workspace(context.run)
        with workspace.active():
            files = fit(self, self.prepared.result(context.run), context)
        shutil.rmtree(workspace.folder, ignore_errors=True)
        return files
