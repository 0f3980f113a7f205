"""nnU-Net's trainer, one epoch at a time, with checkpoints that are atomic and hold no code."""

import copy
import multiprocessing
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import atomic_file, library_writing

_NEW_ORGAN_HANDICAP = 3.0  # In log-odds against the background. From level odds, training suppresses the new organ.


class Trainer(nnUNetTrainer):
    """Set its attributes, call ``initialize``, and then ``run_epoch`` while ``running``.

    nnU-Net's validation would only score the training data, and is left out.
    """

    losses: list[float]
    learning_rate = 1e-2  # nnU-Net's own.
    mirror = False
    seed = 0
    identifiers: list[str] | None = None  # None for every case in the folder.

    @classmethod
    def create(cls, plans: dict[str, Any], configuration: str, dataset: dict[str, Any], device: str) -> "Trainer":
        plans = copy.deepcopy(plans) | {"continue_training": False}
        trainer = cls(plans, configuration, "all", dataset, torch.device(device))
        trainer.losses, trainer.initial_lr = [], cls.learning_rate
        return trainer

    def do_split(self) -> tuple[list[str], list[str]]:
        return (self.identifiers, self.identifiers) if self.identifiers else super().do_split()

    def configure_rotation_dummyDA_mirroring_and_inital_patch_size(self) -> tuple[Any, ...]:
        *others, mirror_axes = super().configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        return (*others, mirror_axes if self.mirror else None)

    @staticmethod
    def get_training_transforms(*arguments: Any, **options: Any) -> Any:
        chain = nnUNetTrainer.get_training_transforms(*arguments, **options)
        chain.transforms.append(_EndWithTraining())
        return chain

    @staticmethod
    def get_validation_transforms(*arguments: Any, **options: Any) -> Any:
        chain = nnUNetTrainer.get_validation_transforms(*arguments, **options)
        chain.transforms.append(_EndWithTraining())
        return chain

    def _do_i_compile(self) -> bool:
        # nnU-Net compiles by default, which fails at the first batch on a computer without a C compiler.
        return "nnUNet_compile" in os.environ and bool(super()._do_i_compile())

    def plot_network_architecture(self) -> None:
        """Left out: it needs a package that nnU-Net does not install."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Stops the augmentation workers however it ends."""
        torch.backends.cudnn.benchmark = True  # As nnU-Net's own entry point sets it.
        try:
            self.on_train_start()
            _stop_workers(self.dataloader_val)
            yield
        except RuntimeError as error:
            if "background workers" not in str(error):
                raise
            raise AbdomenCTError(
                "A process that prepares the training's batches ended, most likely for lack of memory; close other "
                "programs or set nnUNet_n_proc_DA to fewer, and run the same command again."
            ) from error
        finally:
            _stop_workers(self.dataloader_train)

    def run_epoch(self) -> Iterator[float]:
        """Yields the share of the whole training that is done, after each batch."""
        self.on_train_epoch_start()
        losses = []
        for batch in range(1, self.num_iterations_per_epoch + 1):
            losses.append(float(self.train_step(next(self.dataloader_train))["loss"]))
            yield (self.current_epoch + batch / self.num_iterations_per_epoch) / self.num_epochs
        self.losses.append(float(np.mean(losses)))
        self.current_epoch += 1

    def save_state(self, path: Path) -> None:
        scaler_state = self.grad_scaler.state_dict() if self.grad_scaler else None
        extras = {"optimizer_state": self.optimizer.state_dict(), "grad_scaler_state": scaler_state}
        self._save(path, extras | {"losses": self.losses})

    def save_weights(self, path: Path) -> None:
        """What nnU-Net's own predictor needs, and no more."""
        self._plain_network().to("cpu", memory_format=torch.contiguous_format)
        self._save(path, {"trainer_name": "nnUNetTrainer", "inference_allowed_mirroring_axes": None})

    def _save(self, path: Path, extras: dict[str, Any]) -> None:
        checkpoint = {
            "network_weights": self._plain_network().state_dict(),
            "init_args": {"configuration": self.configuration_name},
        }
        with atomic_file(path) as partial, library_writing(path), partial.open("wb") as file:
            torch.save(checkpoint | extras, file)

    def take_weights(self, weights: dict[str, torch.Tensor], their_classes: dict[str, int]) -> None:
        """nnU-Net's own fine-tuning drops the heads. Here they stay, and a new organ's grows from the background's."""
        own = self._plain_network().state_dict()
        names = [name for name in self.dataset_json["labels"] if name != "ignore"]
        is_new = torch.tensor([name not in their_classes for name in names])
        for key, theirs in weights.items():
            if ".seg_layers." in key:
                theirs = theirs[[their_classes.get(name, 0) for name in names]]
                if key.endswith("bias"):  # So the network begins with exactly the labels that it gave before.
                    theirs[is_new] -= _NEW_ORGAN_HANDICAP
            own[key].copy_(theirs)

    def resume(self, checkpoint: dict[str, Any]) -> None:
        self._plain_network().load_state_dict(checkpoint["network_weights"])
        self.optimizer.load_state_dict(checkpoint["optimizer_state"])
        if self.grad_scaler and checkpoint["grad_scaler_state"]:
            self.grad_scaler.load_state_dict(checkpoint["grad_scaler_state"])
        self.losses = checkpoint["losses"]
        self.current_epoch = len(self.losses)

    def _plain_network(self) -> Any:
        return getattr(self.network, "_orig_mod", self.network)  # torch.compile wraps it.


class _EndWithTraining:
    """nnU-Net's workers would outlive a training that is killed, and a transform is all of ours that they run."""

    def __init__(self) -> None:
        self._process_id = os.getpid()

    def __call__(self, **sample: Any) -> dict[str, Any]:
        if self._process_id != os.getpid():
            self._process_id = os.getpid()
            threading.Thread(target=self._watch, daemon=True).start()
        return sample

    @staticmethod
    def _watch() -> None:
        if training := multiprocessing.parent_process():
            training.join()
            os._exit(1)


def _stop_workers(loader: Any) -> None:
    if hasattr(loader, "_finish"):
        loader._finish()
