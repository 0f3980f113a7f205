"""The click model's file: plain arrays, so that loading it runs no code."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from abdomenct.core.errors import UsageError
from abdomenct.core.files.atomic import atomic_file
from abdomenct.core.volume import Array
from abdomenct.correction.clicks.architecture import KERNELS

BUILT_IN = Path(__file__).parents[2] / "models" / "clicks" / "weights.npz"


def weights_file(model: Path | str | None) -> Path:
    """Of a model's folder, or of the built-in model."""
    return Path(model) / BUILT_IN.name if model and Path(model).is_dir() else Path(model or BUILT_IN)


def read_weights(path: Path) -> dict[str, Array]:
    weights = {}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            for name, (first, second, size) in KERNELS.items():
                outputs = second if name.startswith("up") else first
                for key, shape in ((f"{name}.weight", (first, second, *[size] * 3)), (f"{name}.bias", (outputs,))):
                    weights[key] = arrays[key].astype(np.float32)
                    if weights[key].shape != shape or not np.isfinite(weights[key]).all():
                        raise ValueError(key)
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} is not a click model; give a folder that train-clicks wrote.") from error
    return weights


def write_weights(path: Path, weights: Mapping[str, Array]) -> None:
    halves = {name: np.ascontiguousarray(array, np.float16) for name, array in weights.items()}
    with atomic_file(path) as partial:
        np.savez(partial, allow_pickle=False, **halves)
