"""The click network in torch."""

import torch
from torch import nn

from abdomenct.correction.clicks.architecture import KERNELS, MASK_LOGIT, logit_change
from abdomenct.correction.clicks.inputs import MASK_CHANNEL


class TorchNetwork(nn.ModuleDict):
    def __init__(self) -> None:
        super().__init__()
        for name, (first, second, size) in KERNELS.items():
            if name.startswith("up"):
                self[name] = nn.ConvTranspose3d(first, second, size, stride=2)
            else:
                self[name] = nn.Conv3d(second, first, size, stride=2 if size == 2 else 1, padding=size // 3)
            fan_in = first if name.startswith("up") else second * size**3
            # There is no normalisation, so the layers start small enough for their sums not to grow.
            nn.init.normal_(self.get_parameter(f"{name}.weight"), std=(0.1 if name == "up0" else 0.9) / fan_in**0.5)
            nn.init.zeros_(self.get_parameter(f"{name}.bias"))

    def convolve(self, name: str, features: torch.Tensor) -> torch.Tensor:
        convolved: torch.Tensor = self[name](features)
        return convolved

    def relu(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu(features)

    def forward(self, image: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        change: torch.Tensor = logit_change(self, image, context)[:, 0]
        return change.float() + MASK_LOGIT * (2 * image[:, MASK_CHANNEL].float() - 1)
