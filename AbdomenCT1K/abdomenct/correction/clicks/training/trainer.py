"""The training loop of the click model."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import atomic_file, library_writing
from abdomenct.correction.clicks.inputs import PATCH
from abdomenct.correction.clicks.training.episodes import Example, first_example, next_example
from abdomenct.correction.clicks.training.structures import TrainingScan
from abdomenct.correction.clicks.training.torch_network import TorchNetwork
from abdomenct.correction.clicks.weights import read_weights, write_weights
from abdomenct.learning.nnunet.muon import MuonAdamW

CHECKPOINT, WEIGHTS = "checkpoint.pth", "weights.npz"
BATCH = 6
_WARM_UP_STEPS, _SMALL_PATCH_STEPS, _DECAY_SHARE, _AVERAGING = 40, 1500, 0.5, 0.99
_GOES_ON = 0.58  # The chance that a patch gets a further click.
_WAITING = 60  # Patches wait for their next click, so that the network has forgotten them by then.


class Trainer:
    def __init__(self, folder: Path, device: str, start: Path | None = None) -> None:
        """Resumes from the folder's checkpoint. Without one, it begins with the weights ``start``, or random ones."""
        self._folder, self._device, self._is_new = folder, device, start is None
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self._network = TorchNetwork()
        if start and not (folder / CHECKPOINT).exists():
            self._network.load_state_dict({name: torch.from_numpy(w) for name, w in read_weights(start).items()})
        self._network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self._optimiser = MuonAdamW(self._network.parameters(), lr=0, weight_decay=0.03)
        self._optimiser.param_groups[1]["betas"] = (0.9, 0.98)
        self._average = {name: weight.clone() for name, weight in self._network.state_dict().items()}
        self.step = 0
        if (folder / CHECKPOINT).exists():
            saved = torch.load(folder / CHECKPOINT, map_location=device, weights_only=True)
            self._network.load_state_dict(saved["network"])
            self._optimiser.load_state_dict(saved["optimiser"])
            self._average, self.step = saved["average"], saved["step"]
        self._rng = np.random.default_rng([self.step, int(start is not None)])
        self._waiting: list[Example] = []
        # Without hardware for it, bfloat16 is slower than float32.
        self._bfloat16 = {"cuda": torch.cuda.is_bf16_supported, "cpu": torch.cpu._is_avx512_bf16_supported}.get(
            device, bool
        )()

    def train_step(self, scans: list[TrainingScan], steps: int, learning_rate: float) -> float:
        """One batch of a training of ``steps`` in all. Returns its loss."""
        examples = [self._next(scans) for _ in range(BATCH)]
        images, contexts = zip(*(example.patch.inputs() for example in examples), strict=True)
        image, context, target = (
            torch.from_numpy(np.stack(arrays)).to(self._device)
            for arrays in (images, contexts, [example.target for example in examples])
        )
        # A new network first learns what happens close to a click, for which the middle of a patch is enough.
        margin = 8 if self._is_new and self.step < _SMALL_PATCH_STEPS else 0
        middle = (..., *[slice(margin, PATCH - margin)] * 3)
        image, target = image[middle], target[middle]
        image = image.to(torch.bfloat16 if self._bfloat16 else torch.float32, memory_format=torch.channels_last_3d)
        with torch.autocast(self._device, torch.bfloat16, enabled=self._bfloat16):
            logits = self._network(image, context)
        loss = _loss(logits, target)
        if not loss.isfinite():
            raise AbdomenCTError(f"The training in {self._folder} diverged; run it again with a lower learning rate.")
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), 2.0)
        warming, cooling = (self.step + 1) / _WARM_UP_STEPS, (1 - self.step / steps) / _DECAY_SHARE
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate * min(1, warming, cooling)
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.step += 1
        for name, weight in self._network.state_dict().items():
            self._average[name].lerp_(weight, max(1 - _AVERAGING, 1 / self.step))
        for example, middle_logits in zip(examples, logits.detach().cpu().numpy(), strict=True):
            answer = example.patch.mask - 0.5
            answer[middle] = middle_logits
            if self._rng.random() < _GOES_ON and (following := next_example(self._rng, example, answer)):
                self._waiting.append(following)
        return loss.item()

    def _next(self, scans: list[TrainingScan]) -> Example:
        return self._waiting.pop(0) if len(self._waiting) > _WAITING else first_example(self._rng, scans)

    def save(self) -> None:
        """Writes the checkpoint, and as the model the moving average of the weights."""
        state = {"network": self._network.state_dict(), "optimiser": self._optimiser.state_dict()}
        write_weights(self._folder / WEIGHTS, {name: weight.cpu().numpy() for name, weight in self._average.items()})
        with atomic_file(self._folder / CHECKPOINT) as partial, library_writing(self._folder / CHECKPOINT):
            torch.save({**state, "average": self._average, "step": self.step}, partial)


def _loss(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Cross-entropy for each voxel of the object's surface, so that small objects count like large ones, and Dice."""
    logits, target = logits.flatten(1), (2 * target.flatten(1) - 0.5).clamp(0, 1)
    size = target.sum(1)
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none").sum(1)
    probabilities = logits.sigmoid()
    dice = 2 * (probabilities * target).sum(1) / (probabilities.sum(1) + size + 1)
    return ((entropy / (size + 200) ** (2 / 3)).sqrt() / 2 + 1 - dice).mean()
