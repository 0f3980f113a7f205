"""The click network in torch. It trains with batch normalisation, which saving folds into the kernels."""

from collections.abc import Iterable, Mapping

import torch
from torch import nn

from abdomenct.core.volume import Array
from abdomenct.correction.clicks.architecture import KERNELS, MASK_LOGIT, logit_change
from abdomenct.correction.clicks.inputs import MASK_CHANNEL

# Without normalisation, half of the deepest features die within a thousand steps.
_NORMALISED = [name for name in KERNELS if name not in ("stem", "context", "detail", "up0")]
_KERNEL_RMS = 0.06  # Where weight decay holds a normalised kernel. The effective learning rate depends on it.


class TorchNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self._convolutions = {name: _convolution(name) for name in KERNELS}
        self._norms = {
            name: nn.BatchNorm3d(self._convolutions[name].out_channels, momentum=0.02) for name in _NORMALISED
        }
        self.convolutions, self.norms = nn.ModuleDict(self._convolutions), nn.ModuleDict(self._norms)
        for name in ("encode1_0", "encode2_1", "bottom_a_1", "bottom_b_1", "decode2_1", "decode1_0"):
            nn.init.constant_(self._norms[name].weight, 0.5)  # The end of a residual branch.

    def convolve(self, name: str, features: torch.Tensor) -> torch.Tensor:
        convolved: torch.Tensor = self._convolutions[name](features)
        return self._norms[name](convolved) if name in self._norms else convolved

    def relu(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu(features)

    def forward(self, image: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        change: torch.Tensor = logit_change(self, image, context)[:, 0]
        return change.float() + MASK_LOGIT * image[:, MASK_CHANNEL].float()

    @torch.no_grad()
    def folded(self) -> dict[str, Array]:
        """The weights as the model's file holds them."""
        weights: dict[str, torch.Tensor] = {}
        for name, convolution in self._convolutions.items():
            own = convolution.state_dict()
            if name in self._norms:
                norm = self._norms[name].state_dict()
                scale = norm["weight"] / (norm["running_var"] + self._norms[name].eps).sqrt()
                bias = norm["bias"] - norm["running_mean"] * scale
                own = {"weight": own["weight"] * _by_output(name, scale), "bias": bias}
            weights |= {f"{name}.{part}": weight for part, weight in own.items()}
        return {name: weight.cpu().numpy().copy() for name, weight in weights.items()}

    @torch.no_grad()
    def unfold(self, weights: Mapping[str, Array], batches: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        """Takes on the function of a model's file. The batches give the statistics of its features."""
        moments: dict[nn.Module, list[torch.Tensor]] = {norm: [] for norm in self._norms.values()}
        for name, convolution in self._convolutions.items():
            kernel, bias = (torch.from_numpy(weights[f"{name}.{part}"]) for part in ("weight", "bias"))
            if name in self._norms:
                size = kernel.transpose(0, int(name.startswith("up"))).flatten(1).square().mean(1).sqrt()
                scale = (size / _KERNEL_RMS).clamp(min=1e-6)
                kernel = kernel / _by_output(name, scale)
                _set(self._norms[name], torch.zeros_like(scale), torch.ones_like(scale), scale, bias)
            convolution.load_state_dict({"weight": kernel} | ({} if name in self._norms else {"bias": bias}))

        def note(norm: nn.Module, inputs: tuple[torch.Tensor]) -> None:
            moments[norm].append(torch.stack([inputs[0].pow(power).mean((0, 2, 3, 4)) for power in (1, 2)]))

        hooks = [norm.register_forward_pre_hook(note) for norm in moments]
        self.eval()
        for batch in batches:
            self(*batch)
        for hook, norm in zip(hooks, self._norms.values(), strict=True):
            hook.remove()
            mean, square = torch.stack(moments[norm]).mean(0)
            variance = (square - mean**2).clamp(min=1e-3)
            _set(norm, mean, variance, norm.weight * variance.sqrt(), norm.bias + norm.weight * mean)


def _convolution(name: str) -> nn.Conv3d | nn.ConvTranspose3d:
    first, second, size = KERNELS[name]
    is_transposed, has_bias = name.startswith("up"), name not in _NORMALISED
    convolution: nn.Conv3d | nn.ConvTranspose3d
    if is_transposed:
        convolution = nn.ConvTranspose3d(first, second, size, stride=2, bias=has_bias)
    else:
        convolution = nn.Conv3d(second, first, size, stride=2 if size == 2 else 1, padding=size // 3, bias=has_bias)
    kernel = torch.randn(first, second, *[size] * 3) * 0.8 / (first if is_transposed else second * size**3) ** 0.5
    if size == 2:  # Starting close to an average, or a repetition, keeps noise and a checkerboard out.
        kernel = 0.3 * kernel + kernel[..., :1, :1, :1] * (1 if is_transposed else 0.4)
    convolution.weight.data = kernel
    if convolution.bias is not None:
        nn.init.zeros_(convolution.bias)
    return convolution


def _by_output(name: str, values: torch.Tensor) -> torch.Tensor:
    """One value for each output channel, shaped to multiply a kernel."""
    return values.view(-1, 1, 1, 1) if name.startswith("up") else values.view(-1, 1, 1, 1, 1)


def _set(
    norm: nn.BatchNorm3d, mean: torch.Tensor, variance: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
) -> None:
    state = {"running_mean": mean, "running_var": variance - norm.eps, "weight": weight, "bias": bias}
    norm.load_state_dict(norm.state_dict() | state)
