"""Running a model through torch: on a GPU, in half precision."""

import torch

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.volume import Array
from abdomenct.learning.model import Model
from abdomenct.learning.nnunet.network import OrganLogits, load_network


class TorchNetwork:
    def __init__(self, model: Model, device: str) -> None:
        self._name = model.name
        self._device = device
        networks = (load_network(model.folder, model.record.configuration, path) for path in model.folder.checkpoints)
        self._folds = [OrganLogits(network, model.channel_groups) for network in networks]

    @torch.inference_mode()
    def __call__(self, tile: Array) -> Array:
        try:
            batch = torch.from_numpy(tile.copy())[None, None].to(self._device)
            with torch.autocast(self._device, torch.float16, enabled=self._device != "cpu"):
                logits = torch.stack([fold.to(self._device)(batch)[0].float() for fold in self._folds]).mean(0)
        except torch.OutOfMemoryError as error:
            raise AbdomenCTError(
                f"The GPU has too little free memory for {self._name}; choose the device cpu."
            ) from error
        return logits.cpu().numpy()
