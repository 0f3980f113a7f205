"""The training step of the click model, and its checkpoint."""

import copy
import pickle
import time
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import atomic_file, library_writing
from abdomenct.core.volume import Array
from abdomenct.correction.clicks.inputs import PATCH
from abdomenct.training.clicks.episodes import Example, first_example, next_example
from abdomenct.training.clicks.structures import TrainingScan
from abdomenct.training.clicks.torch_network import TorchNetwork
from abdomenct.training.nnunet.muon import MuonAdamW

_BATCH, _LEARNING_RATE, _WEIGHT_DECAY = 6, 3e-3, 0.1
_WARM_UP_STEPS, _DECAY_SHARE, _AVERAGING = 40, 0.7, 0.99
_FROZEN_SHARE = 0.2  # At the end, the network learns with the statistics that it will be used with, not a batch's.
_UNFOLDING_BATCHES = 4
# Most is learned close to the click, and the smallest crop takes a third of the time of the largest.
# Slices are mostly thicker than pixels are wide, so fewer of them reach as far.
_CROPS = ((24, 32, 32), (32, 32, 32), (24, 40, 40), (40, 40, 40), (32, PATCH, PATCH))
_FIRST_CHANCES, _LAST_CHANCES = np.array([0.5, 0.15, 0.35, 0, 0]), np.array([0, 0, 0.4, 0.2, 0.4])
_GOES_ON = 0.52  # The chance that a patch gets a further click.
_WAITING = 60  # Patches wait for their next click, so that the network has forgotten them by then.


class Trainer:
    def __init__(self, checkpoint: Path, device: str, start: Mapping[str, Array] | None = None) -> None:
        """Resumes from the checkpoint. Without one, it begins with the weights ``start``, or with random ones."""
        self._checkpoint, self._device = checkpoint, device
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self._network = TorchNetwork()
        self._start = start
        self._layout = torch.contiguous_format if device == "mps" else torch.channels_last_3d
        self._network.to(device, memory_format=self._layout)  # type: ignore[call-overload]
        self._optimiser = MuonAdamW(self._network.parameters(), lr=0, weight_decay=_WEIGHT_DECAY)
        self._optimiser.param_groups[1]["betas"] = (0.9, 0.98)
        self._average = copy.deepcopy(self._network)
        self.step, self.seconds = 0, 0.0
        if checkpoint.exists():
            self._resume()
        # Going on from a model must not repeat the examples that trained it.
        self._rng = np.random.default_rng([self.step, zlib.crc32(start["up0.weight"].tobytes()) if start else 0])
        self._waiting: list[Example] = []
        self._bfloat16 = _has_bfloat16(device)

    @property
    def weights(self) -> dict[str, Array]:
        """Their moving average."""
        return self._average.folded()

    def train_step(self, scans: Sequence[TrainingScan], share_done: float) -> float:
        """One batch, when that share of the training is over. Returns its loss."""
        started_s = time.monotonic()
        if self._start and not self.step:
            batches = ([self._next(scans) for _ in range(_BATCH)] for _ in range(_UNFOLDING_BATCHES))
            self._network.unfold(self._start, map(self._inputs, batches))
        self._network.train(share_done < 1 - _FROZEN_SHARE)
        examples = [self._next(scans) for _ in range(_BATCH)]
        shape = _CROPS[self._rng.choice(len(_CROPS), p=_FIRST_CHANCES + share_done * (_LAST_CHANCES - _FIRST_CHANCES))]
        boxes = [example.box_round_click(shape) for example in examples]
        logits, loss = self._forward([example.cropped(box) for example, box in zip(examples, boxes, strict=True)])
        if not loss.isfinite():
            raise AbdomenCTError(f"The training in {self._checkpoint.parent} diverged; run it again to go on.")
        loss.backward()
        self._update(_LEARNING_RATE * min(1, (self.step + 1) / _WARM_UP_STEPS, (1 - share_done) / _DECAY_SHARE))
        for example, box, crop_logits in zip(examples, boxes, logits.detach().cpu().numpy(), strict=True):
            answer = example.patch.mask - 0.5
            answer[box] = crop_logits
            if self._rng.random() < _GOES_ON and (following := next_example(self._rng, example, answer)):
                self._waiting.append(following)
        self.seconds += time.monotonic() - started_s
        return loss.item()

    def save(self) -> None:
        state = {"network": self._network.state_dict(), "optimiser": self._optimiser.state_dict()}
        with atomic_file(self._checkpoint) as partial, library_writing(self._checkpoint):
            torch.save(
                {**state, "average": self._average.state_dict(), "step": self.step, "seconds": self.seconds}, partial
            )

    def _resume(self) -> None:
        try:
            saved = torch.load(self._checkpoint, map_location=self._device, weights_only=True)
            self._network.load_state_dict(saved["network"])
            self._optimiser.load_state_dict(saved["optimiser"])
            self._average.load_state_dict(saved["average"])
            self.step, self.seconds = saved["step"], saved["seconds"]
        except (EOFError, KeyError, OSError, RuntimeError, ValueError, pickle.UnpicklingError) as error:
            raise AbdomenCTError(f"{self._checkpoint} is damaged; delete it to begin again.") from error

    def _next(self, scans: Sequence[TrainingScan]) -> Example:
        return self._waiting.pop(0) if len(self._waiting) > _WAITING else first_example(self._rng, scans)

    def _inputs(self, examples: list[Example]) -> tuple[torch.Tensor, torch.Tensor]:
        images, contexts = zip(*(example.patch.inputs() for example in examples), strict=True)
        image, context = (torch.from_numpy(np.stack(arrays)).to(self._device) for arrays in (images, contexts))
        return image.contiguous(memory_format=self._layout), context

    def _forward(self, examples: list[Example]) -> tuple[torch.Tensor, torch.Tensor]:
        image, context = self._inputs(examples)
        target = torch.from_numpy(np.stack([example.target for example in examples])).to(self._device)
        with torch.autocast(self._device, torch.bfloat16, enabled=self._bfloat16):
            logits = self._network(image, context)
        return logits, _loss(logits, target)

    def _update(self, learning_rate: float) -> None:
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), 2.0)
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.step += 1
        for average, weight in zip(
            *(each.state_dict().values() for each in (self._average, self._network)), strict=True
        ):
            if weight.is_floating_point():
                average.lerp_(weight, max(1 - _AVERAGING, 10 / (self.step + 9)))


def _has_bfloat16(device: str) -> bool:
    """Without hardware for it, bfloat16 is slower than float32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def _loss(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Cross-entropy for each voxel of the object's surface, so that small objects count like large ones, and Dice."""
    logits, target = logits.flatten(1), (2 * target.flatten(1) - 0.5).clamp(0, 1)
    size = target.sum(1)
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none").sum(1)
    probabilities = logits.sigmoid()
    dice = 2 * (probabilities * target).sum(1) / (probabilities.sum(1) + size + 1)
    return ((entropy / (size + 200) ** (2 / 3)).sqrt() / 2 + 1 - dice).mean()
