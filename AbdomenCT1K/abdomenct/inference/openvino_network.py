"""Running a model on the CPU through OpenVINO."""

import math
import threading

import numpy as np

from abdomenct.core.devices import thread_limit
from abdomenct.core.progress import Progress
from abdomenct.core.volume import Array
from abdomenct.inference.openvino_runtime import openvino
from abdomenct.inference.precision import BFLOAT16, FLOAT32, chosen_precision
from abdomenct.inference.unet_graph import unet_graph
from abdomenct.models.model import Model
from abdomenct.models.nnunet.unet import read_unet

_HINTS = {FLOAT32: "f32", BFLOAT16: "bf16"}


class OpenVinoNetwork:
    def __init__(self, model: Model, progress: Progress) -> None:
        core, graphs = openvino.Core(), _graphs(model, progress)
        self.flop_per_tile = sum(map(_convolution_flop, graphs))
        has_bfloat16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self.precision = BFLOAT16 if chosen_precision() == BFLOAT16 and has_bfloat16 else FLOAT32
        self._folds = [core.compile_model(graph, "CPU", cpu_settings(self.precision)) for graph in graphs]
        self._lock = threading.Lock()  # A compiled model has one buffer, and a caller's threads share the network.

    def __call__(self, tile: Array) -> Array:
        batch = np.ascontiguousarray(tile[None, None])
        with self._lock:
            logits: Array = self._folds[0](batch)[0][0]
            for fold in self._folds[1:]:
                logits += fold(batch)[0][0]
        return logits / len(self._folds)


def prove_cpu() -> str:
    """Runs a small convolution, and returns the processor's name."""
    image = openvino.opset13.parameter([1, 1, 4, 4, 4], np.float32)
    kernel = np.ones((1, 1, 3, 3, 3), np.float32)
    convolved = openvino.opset13.convolution(image, kernel, [1] * 3, [0] * 3, [0] * 3, [1] * 3)
    core = openvino.Core()
    compiled = core.compile_model(openvino.Model([convolved], [image]), "CPU", cpu_settings(FLOAT32))
    if not np.allclose(compiled(np.ones((1, 1, 4, 4, 4), np.float32))[0], 27):
        raise RuntimeError("a test convolution came out wrong")
    return str(core.get_property("CPU", "FULL_DEVICE_NAME")).strip()


def cpu_settings(precision: str) -> dict[str, object]:
    # Left to itself, OpenVINO takes 16 bits on newer processors, and every core whatever OMP_NUM_THREADS says.
    return {
        "INFERENCE_PRECISION_HINT": _HINTS[precision],
        "INFERENCE_NUM_THREADS": thread_limit() or 0,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }


def _convolution_flop(graph: openvino.Model) -> int:
    """Each weight is multiplied and added once for each voxel: of the output, or of a transposed one's input."""
    flop = 0
    for node in graph.get_ops():
        if (kind := node.get_type_name()) in ("Convolution", "ConvolutionBackpropData"):
            image = node.get_output_shape(0) if kind == "Convolution" else node.get_input_shape(0)
            flop += 2 * math.prod(node.get_input_shape(1)) * math.prod(list(image)[2:])
    return flop


def _graphs(model: Model, progress: Progress) -> list[openvino.Model]:
    """One for each fold."""
    graphs = []
    for checkpoint in model.folder.checkpoints:
        if not (unet := read_unet(model.folder, model.record.configuration, checkpoint)):
            from abdomenct.inference.traced_graph import traced_graphs

            return traced_graphs(model, progress)
        graphs.append(unet_graph(unet, model.plans.patch, model.channel_groups))
    return graphs
