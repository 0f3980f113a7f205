"""The trainers of fine-tuning. Each network keeps the optimiser that first trained it."""

from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from abdomenct.training.nnunet.small_trainer import SmallTrainer
from abdomenct.training.nnunet.trainer import NEW_ORGAN_WEIGHT_UNTIL, Trainer
from abdomenct.training.nnunet.tuning_patches import TuningSampler

_WARM_UP_SHARE = 0.1
_PARENT_WORTH_CASES = 1.3


class Tuner(Trainer):
    """nnU-Net's SGD and augmentation, with a short warm-up."""

    supervises_deeply = False  # Nothing says whether an existing model's coarse heads were ever trained.
    new_organ_weight_until = NEW_ORGAN_WEIGHT_UNTIL

    def initialize(self) -> None:
        super().initialize()
        self.probabilistic_oversampling, self.oversample_foreground_percent = True, 0.66
        if self.device.type == "cpu":  # It halves the time and the memory of a batch.
            self.batch_size = max(1, self.batch_size // 2)

    def on_train_epoch_start(self) -> None:
        self.network.train()
        for layer in self.network.modules():
            if isinstance(layer, _BatchNorm):  # A few cases must not replace the statistics of many.
                layer.eval()
        self._batches_done = self.current_epoch * self.num_iterations_per_epoch

    def train_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        total = self.num_epochs * self.num_iterations_per_epoch
        self._batches_done += 1
        share = min(self._batches_done / (_WARM_UP_SHARE * total), 1 - (self._batches_done - 1) / total)
        for group in self.optimizer.param_groups:
            group["lr"] = self.initial_lr * share
        return dict(super().train_step(batch))


class SmallTuner(SmallTrainer):
    supervises_deeply = False
    new_organ_weight_until = NEW_ORGAN_WEIGHT_UNTIL

    @property
    def _is_fine_tuning(self) -> bool:
        return True

    def take_weights(self, weights: dict[str, torch.Tensor]) -> None:
        super().take_weights(weights)
        self._first_weights = [weight.detach().clone() for weight in self.network.parameters()]

    def save_weights(self, path: Path) -> None:
        """Moved part of the way back, which keeps a few cases' way of outlining and forgets less of other patients."""
        if not self._grows_a_head:  # On the way back, a new organ vanishes.
            case_count = len(set(self.identifiers or ()))  # Those with a rarely annotated organ are repeated.
            share = _PARENT_WORTH_CASES / (_PARENT_WORTH_CASES + case_count)
            for weight, first in zip(self.network.parameters(), self._first_weights, strict=True):
                weight.data.lerp_(first, share)
        super().save_weights(path)

    def get_dataloaders(self) -> tuple[Any, None]:
        dataset, _ = self.get_tr_and_val_datasets()
        # Batch norm is frozen, so a batch may be one patch, and twice the steps take the same time.
        return TuningSampler(dataset, self.configuration_manager.patch_size, max(1, self.batch_size // 2)), None
