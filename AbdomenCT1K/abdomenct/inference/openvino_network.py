"""Running a model on the CPU through OpenVINO. Torch is needed once, to convert it."""

import math
import shutil
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
from filelock import FileLock

from abdomenct.core.devices import thread_limit
from abdomenct.core.files.atomic import atomic_folder, library_writing
from abdomenct.core.progress import Progress
from abdomenct.core.volume import Array
from abdomenct.inference.precision import BFLOAT16, FLOAT32, chosen_precision
from abdomenct.models.model import Model
from abdomenct.models.store import converted_folder

# Importing OpenVINO sends usage statistics. Where this package cannot be imported, it uses a stub that sends nothing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino as openvino  # noqa: E402 - The click network takes it from here.

_HINTS = {FLOAT32: "f32", BFLOAT16: "bf16"}
_CONVERSION = 2  # Rises when a model would be converted differently.


class OpenVinoNetwork:
    def __init__(self, model: Model, progress: Progress) -> None:
        core = openvino.Core()
        release = openvino.__version__.split("-")[0]
        folder = converted_folder(model.folder.path) / f"{model.fingerprint[:24]}-{release}-{_CONVERSION}"
        paths = [folder / f"fold_{index}.xml" for index in range(len(model.folder.checkpoints))]
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / ".lock"):  # Jobs that start together convert once.
            try:
                graphs = [core.read_model(path) for path in paths]
            except RuntimeError:  # Not converted yet, or the cache is damaged.
                progress.update(f"Converting {model.name} for this computer (once)")
                _convert(model, paths)
                graphs = [core.read_model(path) for path in paths]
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


def _convert(model: Model, paths: list[Path]) -> None:
    import torch

    from abdomenct.inference.fused_decoder import fuse_decoder
    from abdomenct.models.nnunet.network import OrganLogits, load_network, smallest_tile

    folder = paths[0].parent
    for stale in folder.parent.glob("[!.]*"):
        shutil.rmtree(stale, ignore_errors=True)
    with atomic_folder(folder) as partial:
        for checkpoint, path in zip(model.folder.checkpoints, paths, strict=True):
            network = load_network(model.folder, model.record.configuration, checkpoint)
            # Tracing runs the network, which at its real tile size takes many seconds and gigabytes.
            example = torch.zeros((1, 1, *smallest_tile(network)))
            fuse_decoder(network)
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                merged = OrganLogits(network, model.channel_groups).eval()
                traced = torch.jit.trace(merged, example, check_trace=False)
                graph = openvino.convert_model(traced, example_input=example, input=[1, 1, *model.plans.patch])
            with library_writing(folder):
                openvino.save_model(graph, partial / path.name, compress_to_fp16=False)
