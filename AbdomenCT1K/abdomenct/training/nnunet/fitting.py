"""From preprocessed cases to a finished model's folder."""

import math
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.records import write_json
from abdomenct.jobs.step import Context
from abdomenct.models.nnunet.checkpoint import load_checkpoint
from abdomenct.models.nnunet.folder import NnUNetFolder
from abdomenct.models.record import RECORD_FILE, ModelRecord
from abdomenct.reports.figures import write_loss_curve
from abdomenct.training.nnunet.preparing import ORIENTATION
from abdomenct.training.nnunet.small_trainer import SmallTrainer
from abdomenct.training.nnunet.trainer import Trainer

if TYPE_CHECKING:
    from abdomenct.training.steps import Train


def fit(step: "Train", prepared: dict[str, Any], context: Context) -> list[Path]:
    """Takes up from the checkpoint of the step's workspace, which must be active. Returns the model's files."""
    run, preset, scheme = context.run, step.preset, step.prepared.scheme
    workspace, output = step.workspace(run), step.model_folder(run)
    (configuration,) = prepared["plans"]["configurations"]
    cases = [case for name, case in prepared["cases"].items() if step.only is None or name in step.only]
    torch.manual_seed(step.seed)
    np.random.seed(step.seed)  # noqa: NPY002 - nnU-Net's augmentation draws from it.
    write_json(workspace.preprocessed / "dataset_fingerprint.json", {})  # The trainer only copies it.
    kind = SmallTrainer if preset.small_network else Trainer
    trainer = kind.create(prepared["plans"], configuration, prepared["dataset"], context.device)
    trainer.preprocessed_dataset_folder = str(step.prepared.store(run))
    trainer.identifiers, trainer.seed = [case["identifier"] for case in cases], step.seed
    trainer.num_epochs, trainer.num_iterations_per_epoch = preset.epochs, preset.batches_per_epoch
    trainer.initial_lr *= step.learning_rate_share
    # A mirrored left kidney would teach the network to call the right one left.
    trainer.mirror = preset.mirror and not any(organ.side for organ in scheme.organs)
    trainer.initialize()
    if workspace.checkpoint.exists():
        trainer.resume(load_checkpoint(workspace.checkpoint))
    elif step.start_from:
        earlier = NnUNetFolder(step.start_from.model_folder(run))
        trainer.take_weights(load_checkpoint(earlier.checkpoints[0])["network_weights"], earlier.dataset["labels"])
    with trainer.running():
        while trainer.current_epoch < preset.epochs:
            loss = f", loss {trainer.losses[-1]:.3f}" if trainer.losses else ""
            for done in trainer.run_epoch():
                context.progress.update(f"Epoch {trainer.current_epoch + 1} of {preset.epochs}{loss}", done)
            if not math.isfinite(trainer.losses[-1]):
                raise AbdomenCTError(f"Training in {output} diverged; check the scans, then run it again to resume.")
            trainer.save_state(workspace.checkpoint)
            write_loss_curve(output, trainer.losses, preset.epochs)
        trainer.save_weights(output / "fold_all" / "checkpoint_final.pth")
    write_json(output / "plans.json", prepared["plans"])
    write_json(output / "dataset.json", prepared["dataset"])
    how = "Trained" if step.teacher_scans is None else "Distilled"
    versions = {name: version(name) for name in ("nnunetv2", "torch")}
    record = ModelRecord(
        configuration,
        ORIENTATION,
        scheme,
        class_organs={organ.name: organ.name for organ in scheme.organs},
        description=f"{how} on {len(cases)} scans with the {preset.name} preset",
        training_scans=list(dict.fromkeys([*(case["scan_fingerprint"] for case in cases), *step.inherited_scans(run)])),
        training={"recipe": asdict(preset), "seed": step.seed, "versions": versions},
    )
    record.write(output)  # Last: it is what marks the folder as a finished model.
    return [*NnUNetFolder(output).files, output / RECORD_FILE]
