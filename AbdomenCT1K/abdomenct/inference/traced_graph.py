"""OpenVINO graphs of an unusual model, such as one with other layers than nnU-Net's. Torch traces it, once."""

import shutil
import warnings
from pathlib import Path

from filelock import FileLock

from abdomenct.core.files.atomic import atomic_folder, library_writing
from abdomenct.core.progress import Progress
from abdomenct.inference.openvino_runtime import openvino
from abdomenct.models.model import Model
from abdomenct.models.store import converted_folder

_CONVERSION = 2  # Rises when a model's stored conversion must not be used any more.


def traced_graphs(model: Model, progress: Progress) -> list[openvino.Model]:
    core, release = openvino.Core(), openvino.__version__.split("-")[0]
    folder = converted_folder(model.folder.path) / f"{model.fingerprint[:24]}-{release}-{_CONVERSION}"
    paths = [folder / f"fold_{index}.xml" for index in range(len(model.folder.checkpoints))]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / ".lock"):  # Jobs that start together convert once.
        try:
            return [core.read_model(path) for path in paths]
        except RuntimeError:  # Not converted yet, or the cache is damaged.
            progress.update(f"Converting {model.name} for this computer (once)")
            _convert(model, paths)
            return [core.read_model(path) for path in paths]


def _convert(model: Model, paths: list[Path]) -> None:
    import torch

    from abdomenct.models.nnunet.network import OrganLogits, load_network, smallest_tile

    folder = paths[0].parent
    for stale in folder.parent.glob("[!.]*"):
        shutil.rmtree(stale, ignore_errors=True)
    with atomic_folder(folder) as partial:
        for checkpoint, path in zip(model.folder.checkpoints, paths, strict=True):
            network = load_network(model.folder, model.record.configuration, checkpoint)
            # Tracing runs the network, which at its real tile size takes many seconds and gigabytes.
            example = torch.zeros((1, 1, *smallest_tile(network)))
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                merged = OrganLogits(network, model.channel_groups).eval()
                traced = torch.jit.trace(merged, example, check_trace=False)
                graph = openvino.convert_model(traced, example_input=example, input=[1, 1, *model.plans.patch])
            with library_writing(folder):
                openvino.save_model(graph, partial / path.name, compress_to_fp16=False)
