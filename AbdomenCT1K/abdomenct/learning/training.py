"""Training a model on a project."""

import math
import shutil
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.records import read_record, write_json, write_record
from abdomenct.core.models.record import RECORD_FILE, ModelRecord
from abdomenct.core.presets import PRESETS, Preset
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.project.project import open_project
from abdomenct.core.project.training_cases import LabelledCase, training_cases
from abdomenct.core.scheme import LabelScheme
from abdomenct.learning.devices import choose_device
from abdomenct.learning.loss_curve import write_loss_curve
from abdomenct.learning.nnunet.small_trainer import SmallTrainer
from abdomenct.learning.nnunet.trainer import Trainer
from abdomenct.learning.nnunet.workspace import CONFIGURATION, ORIENTATION, Workspace

_RUN_FORMAT_VERSION = 1
_WORK_FOLDER = "training-in-progress"


def train(
    project: Path | str,
    output: Path | str,
    preset: str | None = None,
    epochs: int | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Path:
    """Trains into the folder ``output``, or resumes there. The preset is ``quick`` on a GPU and ``cpu`` without.

    nnU-Net starts worker processes, so a script must call this under ``if __name__ == "__main__"``.
    """
    output, opened = Path(output), open_project(project)
    workspace = Workspace(output / _WORK_FOLDER)
    if (output / RECORD_FILE).exists():
        raise UsageError(f"{output} already holds a finished model; choose another folder to train again.")
    if output.exists() and not workspace.folder.exists() and (output.is_file() or any(output.iterdir())):
        raise UsageError(f"{output} is not empty; choose a new folder for the model.")
    device = choose_device(device, progress)
    recipe = _recipe(preset or ("quick" if device == "cuda" else "cpu"), epochs)
    cases = training_cases(opened, progress.part(0, 0))
    if device == "cpu" and not recipe.small_network:
        progress.warn(f"The {recipe.name} preset takes days or longer on a CPU; the cpu preset takes minutes.")

    workspace.folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(workspace.folder / "lock", timeout=0), workspace.active():
            scans = _prepare(workspace, cases, opened.scheme, recipe, progress.part(0, 0.05))
            _fit(workspace, recipe, opened.scheme, device, output, progress.part(0.05, 1))
            write_json(output / "plans.json", workspace.plans())
            write_json(output / "dataset.json", workspace.dataset())
            # The record comes last: it is what marks the folder as a finished model.
            _record(opened.scheme, recipe, scans).write(output)
    except Timeout as error:
        raise AbdomenCTError(
            f"Another training is running in {output}; wait for it or choose another folder."
        ) from error
    shutil.rmtree(workspace.folder, ignore_errors=True)
    return output


def _recipe(preset: str, epochs: int | None) -> Preset:
    if preset not in PRESETS:
        raise UsageError(f"'{preset}' is not a preset; choose one of {', '.join(PRESETS)}.")
    if epochs is not None and epochs < 1:
        raise UsageError(f"Training cannot run for {epochs} epochs; give 1 or more.")
    return replace(PRESETS[preset], epochs=epochs or PRESETS[preset].epochs)


def _prepare(
    workspace: Workspace, cases: list[LabelledCase], scheme: LabelScheme, recipe: Preset, progress: Progress
) -> list[str]:
    """Preprocesses the cases, or checks that a stopped run had the same ones. Returns the scans' fingerprints."""
    run: dict[str, Any] = {"recipe": asdict(recipe), "scans": [], "labels": []}
    run_file = workspace.folder / "run.json"
    if run_file.exists():  # A newer release's run may only look unprepared, and must not be started over.
        read_record(run_file, _RUN_FORMAT_VERSION)
    if not workspace.is_prepared:
        shutil.rmtree(workspace.raw, ignore_errors=True)
    for index, labelled in enumerate(cases):
        progress.update(f"Reading {labelled.case.name}", 0.3 * index / len(cases))
        scan, labels = labelled.read_complete()
        run["scans"].append(scan.fingerprint())
        run["labels"].append(labels.fingerprint())
        if not workspace.is_prepared:
            workspace.add_case(index, scan, labels, scheme)
    if not workspace.is_prepared:
        write_record(run_file, _RUN_FORMAT_VERSION, run)
        workspace.prepare(len(cases), scheme, recipe, progress.part(0.3, 1))
        shutil.rmtree(workspace.raw)
    elif (started := read_record(run_file, _RUN_FORMAT_VERSION)) != run:
        settings = "--preset {name} --epochs {epochs}".format(**started["recipe"])
        cause = "other scans or labels" if started["recipe"] == run["recipe"] else f"other settings ({settings})"
        raise UsageError(f"{workspace.folder.parent} holds a training begun with {cause}; use those or a new folder.")
    return list(run["scans"])


def _fit(
    workspace: Workspace, recipe: Preset, scheme: LabelScheme, device: str, output: Path, progress: Progress
) -> None:
    torch.manual_seed(0)
    kind = SmallTrainer if recipe.small_network else Trainer
    trainer = kind.create(workspace.plans(), CONFIGURATION, workspace.dataset(), device)
    trainer.num_epochs, trainer.num_iterations_per_epoch = recipe.epochs, recipe.batches_per_epoch
    # A mirrored left kidney would teach the network to call the right one left.
    trainer.mirror = recipe.mirror and not any(organ.side for organ in scheme.organs)
    with trainer.running(workspace.checkpoint):
        while trainer.current_epoch < recipe.epochs:
            loss = f", loss {trainer.losses[-1]:.3f}" if trainer.losses else ""
            for done in trainer.run_epoch():
                progress.update(f"Epoch {trainer.current_epoch + 1} of {recipe.epochs}{loss}", done)
            if not math.isfinite(trainer.losses[-1]):
                raise AbdomenCTError(f"Training in {output} diverged; check the scans, then run it again to resume.")
            trainer.save_state(workspace.checkpoint)
            write_loss_curve(output, trainer.losses, recipe.epochs)
        trainer.save_weights(output / "fold_all" / "checkpoint_final.pth")


def _record(scheme: LabelScheme, recipe: Preset, scans: list[str]) -> ModelRecord:
    return ModelRecord(
        CONFIGURATION,
        ORIENTATION,
        scheme,
        class_organs={organ.name: organ.name for organ in scheme.organs},
        description=f"Trained on {len(scans)} scans with the {recipe.name} preset",
        training_scans=scans,
        training={"recipe": asdict(recipe), "versions": {name: version(name) for name in ("nnunetv2", "torch")}},
    )
