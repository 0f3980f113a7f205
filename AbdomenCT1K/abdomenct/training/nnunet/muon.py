"""The Muon optimiser for convolution kernels, which suits a training of only a few thousand steps.

torch's own Muon takes only two-dimensional weights.
"""

from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM = 0.9


class MuonAdamW(torch.optim.AdamW):
    """Moves kernels along their orthogonalised momentum, and leaves everything else to AdamW."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float, weight_decay: float) -> None:
        groups: list[dict[str, Any]] = [{"params": []}, {"params": [], "weight_decay": 0.0}]
        for parameter in parameters:
            # The first layer has one input channel and the heads one voxel: too little to orthogonalise.
            is_inner_kernel = parameter.ndim > 2 and parameter.shape[1] > 1 and parameter[0, 0].numel() > 1
            groups[0 if is_inner_kernel else 1]["params"].append(parameter)
        super().__init__(groups, lr, weight_decay=weight_decay)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            if not self.state[kernel]:
                # AdamW expects a step count in every state that it loads.
                self.state[kernel] = {"momentum": torch.zeros_like(kernel), "step": torch.zeros(())}
            momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
            update = _orthogonalised(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            # This scale gives the step the size of AdamW's, so that one learning rate serves both.
            kernel.add_(update.view(kernel.shape), alpha=-0.2 * group["lr"] * max(update.shape) ** 0.5)
            kernel.grad = None  # AdamW passes over what has no gradient.
        super().step(closure)


def _orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """Pushes every singular value towards 1 by Newton-Schulz steps."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, -4.775 * gram + 2.0315 * gram @ gram, matrix, beta=3.4445)
    return matrix
