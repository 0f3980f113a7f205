"""From preprocessed cases to a finished model's folder."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.records import write_json
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme
from abdomenct.models.nnunet.checkpoint import load_checkpoint
from abdomenct.models.nnunet.folder import NnUNetFolder
from abdomenct.models.nnunet.workspace import Workspace
from abdomenct.models.record import RECORD_FILE, ModelRecord
from abdomenct.reports.loss_curve import write_loss_curve
from abdomenct.training.nnunet.preparing import ORIENTATION
from abdomenct.training.nnunet.small_trainer import SmallTrainer
from abdomenct.training.nnunet.trainer import Trainer
from abdomenct.training.presets import Preset


@dataclass(frozen=True)
class Fitting:
    plans: dict[str, Any]
    dataset: dict[str, Any]
    scheme: LabelScheme
    preset: Preset
    store: Path
    identifiers: list[str]  # Of the cases in the store.
    scan_fingerprints: list[str]
    start_from: Path | None = None  # A model with the same plans.
    learning_rate_share: float = 1.0
    seed: int = 0
    inherited_scans: Sequence[str] = ()  # Those of the models whose weights or labels it learns from.
    is_distilled: bool = False

    def run(self, workspace: Workspace, output: Path, device: str, progress: Progress) -> list[Path]:
        """Takes up from the active workspace's checkpoint, if it has one. Returns the model's files."""
        (configuration,), preset = self.plans["configurations"], self.preset
        torch.manual_seed(self.seed)
        np.random.seed(self.seed)  # noqa: NPY002 - nnU-Net's augmentation draws from it.
        write_json(workspace.preprocessed / "dataset_fingerprint.json", {})  # The trainer only copies it.
        kind = SmallTrainer if preset.small_network else Trainer
        trainer = kind.create(self.plans, configuration, self.dataset, device)
        trainer.preprocessed_dataset_folder, trainer.identifiers = str(self.store), self.identifiers
        trainer.num_epochs, trainer.num_iterations_per_epoch = preset.epochs, preset.batches_per_epoch
        trainer.initial_lr *= self.learning_rate_share
        trainer.seed = self.seed
        # A mirrored left kidney would teach the network to call the right one left.
        trainer.mirror = preset.mirror and not any(organ.side for organ in self.scheme.organs)
        trainer.initialize()
        if workspace.checkpoint.exists():
            trainer.resume(load_checkpoint(workspace.checkpoint))
        elif self.start_from:
            earlier = NnUNetFolder(self.start_from)
            trainer.take_weights(load_checkpoint(earlier.checkpoints[0])["network_weights"], earlier.dataset["labels"])
        with trainer.running():
            while trainer.current_epoch < preset.epochs:
                loss = f", loss {trainer.losses[-1]:.3f}" if trainer.losses else ""
                for done in trainer.run_epoch():
                    progress.update(f"Epoch {trainer.current_epoch + 1} of {preset.epochs}{loss}", done)
                if not math.isfinite(trainer.losses[-1]):
                    raise AbdomenCTError(
                        f"Training in {output} diverged; check the scans, then run it again to resume."
                    )
                trainer.save_state(workspace.checkpoint)
                write_loss_curve(output, trainer.losses, preset.epochs)
            trainer.save_weights(output / "fold_all" / "checkpoint_final.pth")
        write_json(output / "plans.json", self.plans)
        write_json(output / "dataset.json", self.dataset)
        self._record(configuration).write(output)  # Last: it is what marks the folder as a finished model.
        return [*NnUNetFolder(output).files, output / RECORD_FILE]

    def _record(self, configuration: str) -> ModelRecord:
        how = "Distilled" if self.is_distilled else "Trained"
        versions = {name: version(name) for name in ("nnunetv2", "torch")}
        return ModelRecord(
            configuration,
            ORIENTATION,
            self.scheme,
            class_organs={organ.name: organ.name for organ in self.scheme.organs},
            description=f"{how} on {len(self.scan_fingerprints)} scans with the {self.preset.name} preset",
            training_scans=list(dict.fromkeys([*self.scan_fingerprints, *self.inherited_scans])),
            training={"recipe": asdict(self.preset), "seed": self.seed, "versions": versions},
        )
