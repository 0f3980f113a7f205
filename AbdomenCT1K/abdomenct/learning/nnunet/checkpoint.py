"""Reading nnU-Net's checkpoints without running code from them."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy._core.multiarray import _reconstruct, scalar

from abdomenct.core.errors import AbdomenCTError

# nnU-Net logs its losses as NumPy scalars, which NumPy 1 pickled under another module name.
_NUMPY_DATA: list[Any] = [
    *(
        (function, f"numpy.{core}.multiarray.{function.__name__}")
        for function in (scalar, _reconstruct)
        for core in ("core", "_core")
    ),
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in "?bhilqBHILQefdU"},
]


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals(_NUMPY_DATA), warnings.catch_warnings(action="ignore"):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise AbdomenCTError(
            f"{path} is damaged, or holds more than weights and could run code; ask its source for a plain checkpoint."
        ) from error
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # A damaged file can fail anywhere in torch's reader.
        raise AbdomenCTError(f"{path} is cut short or damaged; copy or download it again.") from error
    if not isinstance(checkpoint, dict) or not {"network_weights", "init_args"} <= checkpoint.keys():
        raise AbdomenCTError(f"{path} is not an nnU-Net v2 checkpoint; choose a model trained with nnU-Net v2.")
    return checkpoint
