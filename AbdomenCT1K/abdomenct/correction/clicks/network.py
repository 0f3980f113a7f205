"""The click network on a CPU, through OpenVINO. It needs no torch."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from abdomenct.core.volume import Array
from abdomenct.correction.clicks.architecture import KERNELS, MASK_LOGIT, Tensor, logit_change
from abdomenct.correction.clicks.inputs import CHANNELS, CONTEXT, Patch
from abdomenct.correction.clicks.weights import read_weights, weights_file
from abdomenct.inference.openvino_network import cpu_settings
from abdomenct.inference.openvino_runtime import openvino
from abdomenct.inference.precision import FLOAT32

Network = Callable[[Patch], Array]  # The log odds that each voxel is inside.
_OPS = openvino.opset13


class ClickNetwork:
    """Takes patches whose sides are multiples of 8. Several correctors can share one, from one thread."""

    def __init__(self, model: Path | str | None = None) -> None:
        self._weights = read_weights(weights_file(model))
        image = _OPS.parameter([1, CHANNELS, -1, -1, -1], np.float32)
        context = _OPS.parameter([1, CONTEXT, 1, 1, 1], np.float32)
        graph = openvino.Model([logit_change(self, image, context)], [image, context])
        self._compiled = openvino.Core().compile_model(graph, "CPU", cpu_settings(FLOAT32))

    def __call__(self, patch: Patch) -> Array:
        change = self._compiled([array[None] for array in patch.inputs()], share_inputs=True)[0][0, 0]
        return np.asarray(change + MASK_LOGIT * (2 * patch.mask - 1))

    def convolve(self, name: str, features: Tensor) -> Tensor:
        kernel, size = _OPS.constant(self._weights[f"{name}.weight"]), KERNELS[name][2]
        strides, padding = [2 if size == 2 else 1] * 3, [size // 3] * 3
        if name.startswith("up"):
            convolved = _OPS.convolution_backprop_data(features, kernel, strides)
        else:
            convolved = _OPS.convolution(features, kernel, strides, padding, padding, [1] * 3)
        return _OPS.add(convolved, self._weights[f"{name}.bias"].reshape(1, -1, 1, 1, 1))

    def relu(self, features: Tensor) -> Tensor:
        return _OPS.relu(features)
