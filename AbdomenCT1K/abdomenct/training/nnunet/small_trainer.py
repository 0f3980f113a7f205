"""The ``cpu`` preset: a small nnU-Net, and what makes it learn in minutes."""

import math
from typing import Any

import numpy as np
import torch

from abdomenct.core.thickness import is_thin
from abdomenct.training.heads import channel_groups
from abdomenct.training.nnunet.muon import MuonAdamW
from abdomenct.training.nnunet.patches import WINDOW_HU, PatchSampler
from abdomenct.training.nnunet.trainer import Trainer

_WARM_UP_BATCHES = 30
_FREEZE_NORM_AFTER, _MOST_EPOCHS_UNFROZEN = 0.75, 50
_ONE_ORGAN_PATCH = 48  # Its edge in voxels. It holds a kidney, a spleen or a pancreas.
# When the extra weight of an organ's own voxels ends, as a share of a training in which organs take turns. Without it a
# thin organ is drawn too small, and with it the others too large.
_THIN_WEIGHT_UNTIL, _THICK_WEIGHT_UNTIL = 1.5, 0.4
_MEASURED_CASES = 5
_GENERATE_FROM_BATCHES = 3000  # A shorter training is still learning the plain anatomy when it ends.
_GENERATED_CLASSES = {"background", "liver", "kidney", "spleen", "pancreas", "ignore"}


def organs_to_generate_in(classes: dict[str, int]) -> dict[str, int] | None:
    """None with any other class: a painted tumour is labelled as its organ, and a painted bowel as background."""
    return classes if classes.keys() <= _GENERATED_CLASSES else None


def shrink_plans(plans: dict[str, Any], configuration_name: str, patch_kji: tuple[int, ...]) -> None:
    """Replaces the planner's network and window."""
    configuration = plans["configurations"][configuration_name]
    configuration.update(patch_size=list(patch_kji), batch_size=2, batch_dice=True)
    if configuration_name == "2d":  # A slice is cheap, so the patch holds nearly a whole one.
        configuration.update(
            patch_size=[size + size // 32 * 16 for size in patch_kji[1:]], batch_size=patch_kji[0] // 2
        )
    axes = len(configuration["patch_size"])
    configuration["architecture"]["arch_kwargs"].update(
        n_stages=5,
        features_per_stage=[8, 32, 64, 96, 96],  # Full resolution costs the most, so it gets the least.
        kernel_sizes=[[3] * axes] * 5,
        strides=[[1] * axes] + [[2] * axes] * 4,
        n_conv_per_stage=[1, 2, 2, 2, 2],
        n_conv_per_stage_decoder=[1, 1, 1, 1],
        # Unlike instance norm, it costs nothing in prediction and does not change with a tile's contents.
        norm_op=f"torch.nn.modules.batchnorm.BatchNorm{axes}d",
    )
    plans["foreground_intensity_properties_per_channel"]["0"] = dict(WINDOW_HU)


class SmallTrainer(Trainer):
    learning_rate = 6e-3

    @property
    def _is_fine_tuning(self) -> bool:
        """It goes on from a training's last epochs, so it needs neither a warm-up nor new statistics."""
        return bool(self.initial_lr < self.learning_rate)

    @property
    def _has_few_organs(self) -> bool:
        """Whether the cases annotate half of the organs or fewer."""
        annotated_count = sum(map(len, self.organ_cases.values()))
        return 0 < annotated_count <= len(self.organ_cases) * len(set(self.identifiers or ())) / 2

    def favour_background(self) -> None:
        super().favour_background()
        if self._has_few_organs and len(self.configuration_manager.patch_size) == 3:
            thin = torch.tensor([bool(organ and self._is_thin(organ)) for organ in channel_groups(self.heads)])
            self.new_organ_weight_until = torch.where(thin, _THIN_WEIGHT_UNTIL, _THICK_WEIGHT_UNTIL)

    def _is_thin(self, organ: str) -> bool:
        """In most of its first cases. Single annotated slices would make any organ look thin, and do not count."""
        label, (dataset, _) = self.dataset_json["labels"][organ], self.get_tr_and_val_datasets()
        region = [label, *(lesion for lesion, host in self.lesion_hosts.items() if host == label)]
        spacing_mm, votes = np.array(self.configuration_manager.spacing), []
        for case in self.organ_cases[organ][:_MEASURED_CASES]:
            labels = dataset.load_case(case)[1][0]
            if (mask := np.isin(labels, region)).any() and labels.max() != self.label_manager.ignore_label:
                votes.append(is_thin(mask, spacing_mm))
        return label not in self.lesion_hosts and sum(votes) > len(votes) / 2

    def _do_i_compile(self) -> bool:
        return False

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, None]:
        if self.device.type != "mps":
            is_3d = len(self.configuration_manager.patch_size) == 3
            self.network.to(memory_format=torch.channels_last_3d if is_3d else torch.channels_last)
        return MuonAdamW(self.network.parameters(), self.initial_lr, weight_decay=0.05), None

    def get_dataloaders(self) -> tuple[PatchSampler, None]:
        dataset, _ = self.get_tr_and_val_datasets()
        scale_count = len(self._get_deep_supervision_scales())
        patch, organ_count = self.configuration_manager.patch_size, len(self.label_manager.foreground_labels)
        batch_size = self.batch_size
        if self._has_few_organs and len(patch) == 3:
            # A patch teaches only its case's organs. Smaller ones, for about the same work, teach each in every batch.
            smaller = [min(size, _ONE_ORGAN_PATCH) for size in patch]
            patch, batch_size = smaller, round(batch_size * math.prod(patch) / math.prod(smaller))
        sampler = PatchSampler(dataset, patch, batch_size, scale_count, organ_count)
        sampler.lesion_hosts = self.lesion_hosts
        sampler.organ_cases = list(self.organ_cases.values()) if self._has_few_organs else []
        if len(patch) == 3 and self.num_epochs * self.num_iterations_per_epoch >= _GENERATE_FROM_BATCHES:
            sampler.generated_organs = organs_to_generate_in(self.dataset_json["labels"])
        return sampler, None

    def on_train_epoch_start(self) -> None:
        # Two patches give noisy statistics, so the last epochs learn with the fixed ones that prediction will use.
        unfrozen = 0 if self._is_fine_tuning else min(_FREEZE_NORM_AFTER * self.num_epochs, _MOST_EPOCHS_UNFROZEN)
        self.network.train(self.current_epoch < unfrozen)
        self.dataloader_train.reseed(self.current_epoch, self.seed)  # A resumed run sees an unbroken one's patches.
        self._batches_done = self.current_epoch * self.num_iterations_per_epoch

    def train_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        remaining = 1 - self._batches_done / (self.num_epochs * self.num_iterations_per_epoch)
        self._batches_done += 1
        warmth = 1.0 if self._is_fine_tuning else self._batches_done / _WARM_UP_BATCHES
        for group in self.optimizer.param_groups:
            group["lr"] = self.initial_lr * min(warmth, remaining)
        self.optimizer.zero_grad()
        # Where the processor has no bfloat16 instructions, it is slower than float32.
        with torch.autocast("cpu", torch.bfloat16, enabled=bool(torch.cpu.get_capabilities().get("avx512_bf16"))):
            outputs = self.network(batch["data"].to(self.device))
        logits = [output.to(torch.float32, memory_format=torch.contiguous_format) for output in outputs]
        loss = self.loss(logits, [target.to(self.device) for target in batch["target"]])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 2)
        self.optimizer.step()
        return {"loss": loss.item()}
