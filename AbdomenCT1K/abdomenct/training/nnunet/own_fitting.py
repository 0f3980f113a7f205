"""From preprocessed cases to a model's folder, with a researcher's own trainer and planner."""

import copy
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import atomic_file, library_writing, link_or_copy
from abdomenct.core.files.records import write_json
from abdomenct.jobs.step import Context
from abdomenct.models.nnunet.checkpoint import load_checkpoint, read_tensors
from abdomenct.models.nnunet.folder import PLANNED_NETWORK, NnUNetFolder
from abdomenct.models.nnunet.network import load_network
from abdomenct.training.heads import plan_heads
from abdomenct.training.nnunet.fitting import finish_model, mirrors, seed_training
from abdomenct.training.nnunet.own_classes import Classes, inference_network, loaded
from abdomenct.training.nnunet.own_trainer import watched, with_preset
from abdomenct.training.nnunet.prepared_checks import check_prepared
from abdomenct.training.nnunet.preparing import StoredCase
from abdomenct.training.nnunet.trainer import is_dead_worker, stop_workers

if TYPE_CHECKING:
    from abdomenct.training.steps import Train

Json = dict[str, Any]

_FINAL = "checkpoint_final.pth"
_PREPROCESSING = ("spacing", "normalization", "use_mask", "resampling", "preprocessor")


def fit_own(step: "Train", prepared: Json, context: Context) -> list[Path]:
    """Like ``fit``, in nnU-Net's own loop."""
    method, scheme, output = step.prepared.method, step.prepared.scheme, step.model_folder(context.run)
    assert method
    annotated = step.case_organs_as_made(context.run)
    cases = {name: case for name, case in prepared["cases"].items() if name in annotated}
    heads = plan_heads(scheme, {organ.name for organ in scheme.organs})
    if any(head.organ not in annotated[name] for name in cases for head in heads[1:]):
        raise AbdomenCTError(f"{method.name} would learn as background the organs that a case lacks; label them.")
    with loaded(method) as classes:
        check_prepared(prepared | {"cases": cases}, step.prepared.store(context.run))
        trainer = _trainer(step, classes, prepared, cases.values(), context)
        plans = _as_trained(prepared["plans"], trainer, method.name)
        network = inference_network(classes.trainer, plans, prepared["dataset"]).to(context.device)
        patch = torch.randn(1, 1, *trainer.configuration_manager.patch_size, device=context.device)
        _check_output(network(patch), (1, len(heads), *patch.shape[2:]), method.name)
        network.cpu()
        network.load_state_dict(_trained_weights(trainer, method.name))
        _write_weights(output / "fold_all" / _FINAL, network, trainer.configuration_name)
        write_json(output / "plans.json", plans)
        write_json(output / "dataset.json", prepared["dataset"])
        if not _plans_describe(network, output, trainer.configuration_name, patch):
            # Weights that happen to fit the planned network must never be run in it, by any release.
            architecture = plans["configurations"][trainer.configuration_name]["architecture"]
            architecture |= {PLANNED_NETWORK: architecture["network_class_name"], "network_class_name": method.name}
    length = {"epochs": int(trainer.num_epochs), "batches_per_epoch": int(trainer.num_iterations_per_epoch)}
    return finish_model(step, prepared | {"plans": plans}, cases, heads, context.run, method=method.identity, **length)


def _trainer(step: "Train", classes: Classes, prepared: Json, cases: Iterable[Json], context: Context) -> Any:
    (configuration,), earlier = prepared["plans"]["configurations"], step.earlier_model(context.run)

    def take_weights(trainer: Any) -> None:
        if earlier:
            weights = load_checkpoint(earlier.folder.checkpoints[0])["network_weights"]
            getattr(trainer.network, "_orig_mod", trainer.network).load_state_dict(weights)

    seed_training(step.seed)
    kind = with_preset(classes.trainer, step.prepared.preset, mirrors(step), take_weights)
    trainer = watched(kind, step.model_folder(context.run), context.progress)(
        plans=copy.deepcopy(prepared["plans"]) | {"continue_training": False},
        configuration=configuration,
        fold="all",
        dataset_json=copy.deepcopy(prepared["dataset"]),
        device=torch.device(context.device),
    )
    if not hasattr(trainer, "abdomenct_preset"):
        raise AbdomenCTError(f"{kind.__name__}.__init__ passes over the preset; let it call super().__init__.")
    trainer.num_epochs = math.ceil(step.epoch_share * trainer.num_epochs)
    trainer.initial_lr *= step.learning_rate_share
    # A folder of its own: the run's store also holds other trainings' labels, and a trainer may list its folder.
    folder, store = Path(trainer.preprocessed_dataset_folder), step.prepared.store(context.run)
    for file in (file for case in cases for file in StoredCase(**case).files(store)):
        if not (folder / file.name).exists():
            link_or_copy(file, folder / file.name)
    write_json(folder.parent / "dataset_fingerprint.json", {})  # nnU-Net only copies it.
    write_json(folder.parent / "dataset.json", prepared["dataset"])
    trainer.initialize()
    take_weights(trainer)  # Again, for an ``initialize`` that goes its own way.
    return trainer


def _as_trained(plans: Json, trainer: Any, name: str) -> Json:
    """A trainer may change its patch or its network, but the cases are preprocessed before it exists."""
    planned, used = plans["configurations"][trainer.configuration_name], trainer.configuration_manager.configuration
    if changed := [key for key in planned if key.startswith(_PREPROCESSING) and used.get(key) != planned[key]]:
        raise AbdomenCTError(f"{name} changes the plans' {changed[0]} after preprocessing; set it in a --planner.")
    kept = {"patch_size": [int(size) for size in used["patch_size"]], "batch_size": int(trainer.batch_size)}
    return copy.deepcopy(
        plans
        | {"configurations": {trainer.configuration_name: planned | kept | {"architecture": used["architecture"]}}}
    )


def _check_output(logits: Any, shape: tuple[int, ...], name: str) -> None:
    if not isinstance(logits, torch.Tensor) or logits.shape != shape:
        raise AbdomenCTError(
            f"Without deep supervision, the network of {name} does not give one tensor of shape {shape}; correct "
            "build_network_architecture."
        )


def _trained_weights(trainer: Any, name: str) -> dict[str, torch.Tensor]:
    """Those of its last checkpoint, as for nnU-Net's predictor. They need not be the network's own."""
    final, latest = (Path(trainer.output_folder, file) for file in (_FINAL, "checkpoint_latest.pth"))
    if not final.exists():
        if latest.exists():
            read_tensors(latest)  # It refuses one that would run code, as nnU-Net's own loading does not.
            trainer.load_checkpoint(str(latest))
        torch.backends.cudnn.benchmark = True  # As nnU-Net's own entry point sets it.
        try:
            trainer.run_training()
        except RuntimeError as error:
            if not is_dead_worker(error):
                raise
            raise AbdomenCTError(
                f"A process that prepares the batches of {name} ended, by an error in its augmentation or for lack of "
                "memory; set nnUNet_n_proc_DA to 0 to see which."
            ) from error
        finally:
            stop_workers(trainer.dataloader_train)
            stop_workers(trainer.dataloader_val)
    if not final.exists():
        raise AbdomenCTError(f"{name} wrote no {_FINAL}; let its on_train_end and save_checkpoint write one.")
    weights: dict[str, torch.Tensor] = load_checkpoint(final)["network_weights"]
    return weights


def _write_weights(path: Path, network: torch.nn.Module, configuration: str) -> None:
    checkpoint = {
        "network_weights": network.state_dict(),
        "init_args": {"configuration": configuration},
        "trainer_name": "nnUNetTrainer",
        "inference_allowed_mirroring_axes": None,
    }
    with atomic_file(path) as partial, library_writing(path), partial.open("wb") as file:
        torch.save(checkpoint, file)


def _plans_describe(network: torch.nn.Module, output: Path, configuration: str, patch: torch.Tensor) -> bool:
    """Whether the model's folder alone gives the same logits, so that it runs without the method's code."""
    folder = NnUNetFolder(output)
    try:
        plain = load_network(folder, configuration, folder.checkpoints[0])
    except AbdomenCTError:
        return False
    return torch.allclose(plain.to(patch.device)(patch), network.to(patch.device)(patch), rtol=1e-4, atol=1e-4)
