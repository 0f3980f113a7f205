"""nnU-Net's trainer, one epoch at a time, with checkpoints that are atomic and hold no code."""

import copy
import multiprocessing
import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import atomic_file, library_writing
from abdomenct.core.scheme import LabelScheme
from abdomenct.training.heads import Head
from abdomenct.training.nnunet.marginal_loss import MarginalLoss, lesion_hosts

_NEW_ORGAN_HANDICAP = 3.0  # In log-odds against the background. From level odds, training suppresses the new organ.
# A new head predicts its organ nowhere, which leaves Dice almost no gradient, and cross-entropy has little for a small
# organ. So its voxels weigh more at first. That fades out by this share of the training, since it also enlarges it.
_NEW_ORGAN_WEIGHT, NEW_ORGAN_WEIGHT_UNTIL = 0.3, 0.6
_MOST_REPEATS = 50


class Trainer(nnUNetTrainer):
    """Set its attributes, call ``initialize``, and then ``run_epoch`` while ``running``.

    nnU-Net's validation would only score the training data, and is left out.
    """

    losses: list[float]
    loss: Any
    batch_size: int
    learning_rate = 1e-2  # nnU-Net's own.
    mirror = False
    seed = 0
    supervises_deeply = True
    identifiers: list[str] | None = None  # None for every case in the folder.
    heads: Sequence[Head] = ()  # Empty for one to each of the data set's classes.
    organ_cases: Mapping[str, list[str]]  # The cases that annotate each organ, once some case lacks one.
    lesion_hosts: Mapping[int, int]  # By each lesion's label in the preprocessed cases, its organ's.
    _marginal_loss: MarginalLoss | None = None
    _grows_a_head = False
    # A head that grows on another organ's network draws too little in unseen scans, so a third of its weight stays.
    new_organ_weight_until: float | torch.Tensor = 1.5  # For all classes, or for each.
    _parent: torch.nn.Module | None = None

    @classmethod
    def create(cls, plans: dict[str, Any], configuration: str, dataset: dict[str, Any], device: str) -> "Trainer":
        plans = copy.deepcopy(plans) | {"continue_training": False}
        trainer = cls(plans, configuration, "all", dataset, torch.device(device))
        trainer.losses, trainer.initial_lr, trainer.organ_cases = [], cls.learning_rate, {}
        trainer.lesion_hosts = {}
        return trainer

    def build_network_architecture(
        self, plans_manager: Any, configuration: Any, input_count: int, class_count: int, is_deep: bool = True
    ) -> Any:
        build = nnUNetTrainer.build_network_architecture
        return build(plans_manager, configuration, input_count, len(self.heads) or class_count, is_deep)

    def learn_from(self, scheme: LabelScheme, case_organs: Mapping[str, Collection[str]]) -> None:
        """Takes the organs that each case annotates, by its identifier. Call it before ``resume``."""
        self.lesion_hosts = lesion_hosts(scheme)
        is_partial = any(len(organs) < len(scheme.classes) for organs in case_organs.values())
        is_plain = [head.organ for head in self.heads] == [None, *(organ.name for organ in scheme.organs)]
        if is_plain and self.supervises_deeply and not (is_partial or self._grows_a_head or scheme.lesions):
            return
        weights = [weight for weight in self.loss.weight_factors if weight] if self.supervises_deeply else [1.0]
        self._marginal_loss = MarginalLoss(scheme, self.heads, case_organs, weights)
        if self._marginal_loss.unannotated.any():
            self._parent = copy.deepcopy(self._plain_network()).eval().requires_grad_(False)
        if is_partial:
            names = sorted(set().union(*case_organs.values()))
            self.organ_cases = {
                name: [case for case, organs in case_organs.items() if name in organs] for name in names
            }
            self.identifiers = _balanced(self.organ_cases)

    def favour_background(self) -> None:
        """For random weights. Where no label says background, any unannotated organ would fit as well."""
        for layer in self._plain_network().decoder.seg_layers:
            layer.bias.data[0] += _NEW_ORGAN_HANDICAP
        self._grows_a_head, self.new_organ_weight_until = True, NEW_ORGAN_WEIGHT_UNTIL

    def do_split(self) -> tuple[list[str], list[str]]:
        return (self.identifiers, self.identifiers) if self.identifiers else super().do_split()

    def configure_rotation_dummyDA_mirroring_and_inital_patch_size(self) -> tuple[Any, ...]:
        *others, mirror_axes = super().configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        return (*others, mirror_axes if self.mirror else None)

    @staticmethod
    def get_training_transforms(*arguments: Any, **options: Any) -> Any:
        chain = nnUNetTrainer.get_training_transforms(*arguments, **options)
        chain.transforms.append(EndWithTraining())
        return chain

    @staticmethod
    def get_validation_transforms(*arguments: Any, **options: Any) -> Any:
        chain = nnUNetTrainer.get_validation_transforms(*arguments, **options)
        chain.transforms.append(EndWithTraining())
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
            stop_workers(self.dataloader_val)
            yield
        except RuntimeError as error:
            if not is_dead_worker(error):
                raise
            raise AbdomenCTError(
                "A process that prepares the training's batches ended, most likely for lack of memory; close other "
                "programs or set nnUNet_n_proc_DA to fewer, and run the same command again."
            ) from error
        finally:
            stop_workers(self.dataloader_train)

    def run_epoch(self) -> Iterator[float]:
        """Yields the share of the whole training that is done, after each batch."""
        self.on_train_epoch_start()
        losses = []
        for batch in range(1, self.num_iterations_per_epoch + 1):
            patches = next(self.dataloader_train)
            done = (self.current_epoch + batch / self.num_iterations_per_epoch) / self.num_epochs
            if self._marginal_loss and self._grows_a_head:
                left = torch.as_tensor(1 - done / self.new_organ_weight_until).clamp(min=0)
                self._marginal_loss.new_organ_weight = _NEW_ORGAN_WEIGHT * left
            if self._marginal_loss:
                self.loss = self._marginal_loss.for_batch(patches["keys"], self._parent_logits(patches["data"]))
            losses.append(float(self.train_step(patches)["loss"]))
            yield done
        self.losses.append(float(np.mean(losses)))
        self.current_epoch += 1

    def _parent_logits(self, scans: torch.Tensor) -> torch.Tensor | None:
        with torch.no_grad(), torch.autocast("cuda", enabled=self.device.type == "cuda"):
            return self._parent(scans.to(self.device))[0] if self._parent else None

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

    def take_weights(self, weights: dict[str, torch.Tensor]) -> None:
        """nnU-Net's own fine-tuning drops the heads. Here they stay, and a new organ's grows from another's."""
        own = self._plain_network().state_dict()
        is_new = torch.tensor([head.is_new for head in self.heads])
        self._grows_a_head = bool(is_new.any())
        for key, theirs in weights.items():
            if ".seg_layers." in key:
                zero = torch.zeros_like(theirs[0])
                theirs = torch.stack([zero if head.source is None else theirs[head.source] for head in self.heads])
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


class EndWithTraining:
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


def _balanced(organ_cases: Mapping[str, list[str]]) -> list[str]:
    """The cases, repeated so that an organ that few of them annotate is drawn about as often as the others."""
    weights: dict[str, float] = defaultdict(float)
    for cases in organ_cases.values():
        for case in cases:
            weights[case] += 1 / len(cases)
    least = min(weights.values())
    return [case for case, weight in weights.items() for _ in range(min(round(weight / least), _MOST_REPEATS))]


def is_dead_worker(error: RuntimeError) -> bool:
    """batchgenerators tells this only in words, and these are the ones that its releases share."""
    return "background worker" in str(error)


def stop_workers(loader: Any) -> None:
    if hasattr(loader, "_finish"):
        loader._finish()
