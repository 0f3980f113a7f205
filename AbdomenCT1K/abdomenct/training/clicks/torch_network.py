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
            kernel = torch.randn(first, second, *[size] * 3) * 0.8 / fan_in**0.5
            if size == 2:  # Starting close to an average, or a repetition, keeps noise and a checkerboard out.
                kernel = 0.3 * kernel + kernel[..., :1, :1, :1] * (1 if name.startswith("up") else 0.4)
            self.get_parameter(f"{name}.weight").data = kernel * (0.2 if name == "up0" else 1)
            nn.init.zeros_(self.get_parameter(f"{name}.bias"))

    def convolve(self, name: str, features: torch.Tensor) -> torch.Tensor:
        convolved: torch.Tensor = self[name](features)
        return convolved

    def relu(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu(features)

    def forward(self, image: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        change: torch.Tensor = logit_change(self, image, context)[:, 0]
        return change.float() + MASK_LOGIT * image[:, MASK_CHANNEL].float()
