"""Choosing a device, and proving that it works."""

import importlib.metadata

from abdomenct.core.devices import DEVICES, installed_gpu
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.full_engine import has_full_engine, require_full_engine
from abdomenct.core.progress import NO_LISTENER, Progress

_REINSTALL = "press 'Set up engine', or run 'uv pip install --reinstall --torch-backend auto .' in the project's folder"


def choose_device(requested: str, progress: Progress = NO_LISTENER) -> str:
    if requested not in DEVICES:
        raise UsageError(f"'{requested}' is not a device; choose one of {', '.join(DEVICES)}.")
    if requested == "cpu" or (requested == "auto" and not has_full_engine()):
        return "cpu"
    require_full_engine("A GPU")
    gpu = installed_gpu() if requested == "auto" else requested
    if gpu is None:
        return "cpu"
    fault = gpu_fault(gpu)
    if fault is None:
        return gpu
    if requested != "auto":
        raise AbdomenCTError(f"{fault}, or choose the device cpu.")
    progress.warn(f"Running on the CPU. {fault}.")
    return "cpu"


def gpu_fault(device: str) -> str | None:
    """Why the device cannot run a network, and the remedy; None if it can."""
    import torch

    build = f"torch {importlib.metadata.version('torch')}"
    if device == "mps" and not torch.backends.mps.is_available():
        return f"{build} finds no Apple GPU; use an arm64 Python on a Mac with Apple silicon"
    if device == "cuda" and not torch.backends.cuda.is_built():
        return f"{build} was built without CUDA; {_REINSTALL}"
    if device == "cuda" and not torch.cuda.is_available():
        return f"{build} finds no GPU with a driver for CUDA {torch.version.cuda}; install or update NVIDIA's driver"
    # A build without kernels for a new card passes every check above and fails at its first operation.
    try:
        ones = torch.ones((1, 1, 4, 4, 4), device=device, dtype=torch.float16)
        upsampled = torch.nn.functional.conv_transpose3d(ones, ones[..., :2, :2, :2], stride=2)
        total = torch.nn.functional.conv3d(upsampled, ones[..., :3, :3, :3]).float().sum().item()
        cause = None if total == 27 * 6**3 else "a test convolution came out wrong"
    except (RuntimeError, NotImplementedError) as error:
        cause = str(error).strip().partition("\n")[0]
    if cause is None:
        return None
    if "out of memory" in cause:
        return "The GPU's memory is full; close the programs that use it"
    return f"{build} cannot run on this GPU ({cause}); {_REINSTALL}"
