"""The click network, written once for torch, which trains it, and for OpenVINO, which runs it."""

from typing import Any, Protocol

from abdomenct.correction.clicks.inputs import CHANNELS, CONTEXT

Tensor = Any
MASK_LOGIT = 4.0  # The network's output is added to the current mask, taken as log odds of plus or minus this.

_RESIDUAL = {"encode1": (32, 1), "encode2": (64, 2), "bottom_a": (96, 2), "bottom_b": (96, 2)}
_RESIDUAL |= {"decode2": (64, 2), "decode1": (32, 1)}
# As torch orders them: (outputs, inputs, size), but (inputs, outputs, size) for a transposed convolution.
KERNELS = {
    "stem": (32, CHANNELS, 2),
    "context": (32, CONTEXT, 1),
    "down2": (64, 32, 2),
    "down3": (96, 64, 2),
    "up2": (96, 64, 2),
    "up1": (64, 32, 2),
    "detail": (32, CHANNELS, 2),
    "mix": (32, 32, 1),
    "up0": (32, 1, 2),
    **{f"{name}_{n}": (width, width, 3) for name, (width, depth) in _RESIDUAL.items() for n in range(depth)},
}


class Operations(Protocol):
    def convolve(self, name: str, features: Tensor) -> Tensor:
        """A kernel of 2 has a stride of 2, and is transposed if its name starts with ``up``. Others keep the size."""

    def relu(self, features: Tensor) -> Tensor: ...


def logit_change(ops: Operations, image: Tensor, context: Tensor) -> Tensor:
    """A residual U-Net. It works at half resolution and below, on blocks of 2x2x2 voxels, which makes it cheap."""

    def residual(name: str, features: Tensor) -> Tensor:
        branch = features
        for index in range(_RESIDUAL[name][1]):
            branch = ops.convolve(f"{name}_{index}", ops.relu(branch))
        return features + branch

    half = residual("encode1", ops.convolve("stem", image) + ops.convolve("context", context))
    quarter = residual("encode2", ops.convolve("down2", ops.relu(half)))
    eighth = residual("bottom_b", residual("bottom_a", ops.convolve("down3", ops.relu(quarter))))
    quarter = residual("decode2", quarter + ops.convolve("up2", eighth))
    half = residual("decode1", half + ops.convolve("up1", quarter))
    return ops.convolve("up0", ops.relu(ops.convolve("mix", half) + ops.convolve("detail", image)))
