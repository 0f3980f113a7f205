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
from abdomenct.core.wording import counted
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import Context
from abdomenct.models.nnunet.checkpoint import load_checkpoint
from abdomenct.models.nnunet.folder import NnUNetFolder
from abdomenct.models.nnunet.network import load_network
from abdomenct.models.record import RECORD_FILE, ModelRecord
from abdomenct.reports.figures import write_loss_curve
from abdomenct.training.heads import Head, plan_heads, segmented
from abdomenct.training.nnunet.prepared_checks import check_prepared
from abdomenct.training.nnunet.small_trainer import SmallTrainer
from abdomenct.training.nnunet.trainer import Trainer
from abdomenct.training.nnunet.tuners import SmallTuner, Tuner
from abdomenct.training.presets import FINE_TUNING

if TYPE_CHECKING:
    from abdomenct.training.steps import Train


def fit(step: "Train", prepared: dict[str, Any], context: Context) -> list[Path]:
    """Takes up from the checkpoint of the step's workspace, which must be active. Returns the model's files."""
    run, preset, scheme = context.run, step.preset, step.prepared.scheme
    workspace, output = step.workspace(run), step.model_folder(run)
    (configuration,) = prepared["plans"]["configurations"]
    annotated, earlier = step.case_organs_as_made(run), step.earlier_model(run)
    cases = {name: case for name, case in prepared["cases"].items() if name in annotated}
    heads = plan_heads(scheme, {organ for name in cases for organ in annotated[name]}, earlier)
    check_prepared(prepared | {"cases": cases}, step.prepared.store(run))
    seed_training(step.seed)
    write_json(workspace.preprocessed / "dataset_fingerprint.json", {})  # The trainer only copies it.
    large, small = (Tuner, SmallTuner) if step.prepared.preset.name == FINE_TUNING else (Trainer, SmallTrainer)
    kind = small if preset.small_network else large
    trainer = kind.create(prepared["plans"], configuration, prepared["dataset"], context.device)
    trainer.preprocessed_dataset_folder = str(step.prepared.store(run))
    trainer.identifiers, trainer.seed = [case["identifier"] for case in cases.values()], step.seed
    trainer.heads = heads
    trainer.num_epochs, trainer.num_iterations_per_epoch = preset.epochs, preset.batches_per_epoch
    trainer.initial_lr *= step.learning_rate_share
    trainer.mirror = mirrors(step)
    trainer.initialize()
    if earlier:
        folder = earlier.folder
        trainer.take_weights(load_network(folder, earlier.record.configuration, folder.checkpoints[0]).state_dict())
    trainer.learn_from(scheme, {case["identifier"]: annotated[name] for name, case in cases.items()})
    if trainer.organ_cases and not earlier:
        trainer.favour_background()
    if workspace.checkpoint.exists():
        trainer.resume(load_checkpoint(workspace.checkpoint))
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
    return finish_model(step, prepared, cases, heads, run)


def seed_training(seed: int) -> None:
    torch.manual_seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - nnU-Net's augmentation draws from it.


def mirrors(step: "Train") -> bool:
    """A mirrored left kidney would teach the network to call the right one left."""
    return step.preset.mirror and not any(organ.side for organ in step.prepared.scheme.organs)


def finish_model(
    step: "Train", prepared: dict[str, Any], cases: dict[str, Any], heads: list[Head], run: RunFolder, **noted: Any
) -> list[Path]:
    """Writes all but the weights. ``noted`` joins the record of the training."""
    preset, scheme, output, earlier = step.preset, step.prepared.scheme, step.model_folder(run), step.earlier_model(run)
    (configuration,) = prepared["plans"]["configurations"]
    write_json(output / "plans.json", prepared["plans"])
    classes = {head.name: channel for channel, head in enumerate(heads)}
    write_json(output / "dataset.json", prepared["dataset"] | {"labels": classes})
    ancestors, scans = step.ancestors(run), [case["scan_fingerprint"] for case in cases.values()]
    versions = {name: version(name) for name in ("nnunetv2", "torch")}
    training = {"recipe": asdict(preset), "seed": step.seed, "versions": versions} | noted
    training |= {"parent": {"name": earlier.name, "fingerprint": earlier.fingerprint}} if earlier else {}
    training |= {"has_unknown_scans": True} if any(record.has_unknown_scans for record in ancestors) else {}
    record = ModelRecord(
        configuration,
        step.prepared.orientation,
        segmented(scheme, heads),
        class_organs={head.name: head.organ for head in heads if head.organ},
        description=_description(step, len(cases)),
        training_scans=list(dict.fromkeys([*scans, *(scan for record in ancestors for scan in record.training_scans)])),
        training=training,
    )
    record.write(output)  # Last: it is what marks the folder as a finished model.
    return [*NnUNetFolder(output).files, output / RECORD_FILE]


def _description(step: "Train", scan_count: int) -> str:
    parent, preset = step.prepared.parent, step.preset.name
    how = "Distilled" if step.teacher else f"Fine-tuned from {parent.model.name}" if parent else "Trained"
    how += f" by {step.prepared.method.name}" if step.prepared.method else ""
    return f"{how} on {counted(scan_count, 'scan')}" + ("" if preset == FINE_TUNING else f" with the {preset} preset")
