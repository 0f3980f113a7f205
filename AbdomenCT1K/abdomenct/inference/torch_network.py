"""Running a model through torch: on a GPU, in half precision, with the scan's arrays beside it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from abdomenct.core.memory import Held, Memory
from abdomenct.core.volume import Array
from abdomenct.models.model import Model
from abdomenct.models.nnunet.network import OrganLogits, load_network


class TorchMemory(Memory):
    library = torch

    def __init__(self, device: str) -> None:
        self.device = device
        self.is_thread_safe = device != "mps"  # Work from two threads at once makes Metal abort the process.

    def floats(self, array: Held) -> Held:
        if isinstance(array, np.ndarray):
            # A CT's own type is half as much to send. The copy also undoes flips, which torch cannot take.
            array = torch.from_numpy(array.astype(np.int16 if array.dtype == np.int16 else np.float32, order="C"))
        return array.to(self.device).float()

    def store(self, target: Held, array: Held) -> None:
        target.copy_(self.floats(array))

    def fetch(self, array: Held) -> Array:
        return np.asarray(array.cpu().numpy())

    def ran_out(self, error: Exception) -> bool:
        # Only CUDA's allocator has an error of its own; Apple's, cuDNN and cuBLAS say it in words.
        in_words = isinstance(error, RuntimeError) and any(words in str(error) for words in ("out of memory", "ALLOC"))
        return isinstance(error, torch.OutOfMemoryError) or in_words


class TorchNetwork:
    def __init__(self, model: Model, device: str, load: Callable[[Path], torch.nn.Module] | None = None) -> None:
        """``load`` makes a fold's network from its checkpoint, for a model whose plans do not describe it."""
        self._memory = TorchMemory(device)
        load = load or partial(load_network, model.folder, model.record.configuration)
        networks = map(load, model.folder.checkpoints)
        self._folds = [OrganLogits(network, model.channel_groups) for network in networks]

    @torch.no_grad()
    def __call__(self, tile: Held) -> Held:
        """The logits are held where the tile is."""
        batch = self._memory.floats(tile)[None, None]
        with torch.autocast(batch.device.type, torch.float16, enabled=batch.device.type != "cpu"):
            logits = torch.stack([fold.to(batch.device)(batch)[0].float() for fold in self._folds]).mean(0)
        return self._memory.fetch(logits) if isinstance(tile, np.ndarray) else logits
