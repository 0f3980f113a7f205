"""Reading nnU-Net's checkpoints without running code from them."""

import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy._core.multiarray import _reconstruct, scalar

from abdomenct.core.errors import AbdomenCTError, is_out_of_memory
from abdomenct.models.nnunet.weights import check_unpacked_size, damaged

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
    checkpoint = read_tensors(path)
    if not isinstance(checkpoint, dict) or not {"network_weights", "init_args"} <= checkpoint.keys():
        raise AbdomenCTError(f"{path} is not an nnU-Net v2 checkpoint; choose a model trained with nnU-Net v2.")
    return checkpoint


def read_tensors(path: Path) -> Any:
    """What ``torch.save`` wrote, in its zip format or in the one before torch 1.6."""
    try:
        _check_zip(path)
        with torch.serialization.safe_globals(_NUMPY_DATA), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise AbdomenCTError(
            f"{path} is damaged, or holds more than weights and could run code; ask its source for a plain checkpoint."
        ) from error
    except (AbdomenCTError, PermissionError):
        raise
    except Exception as error:  # A damaged file can fail anywhere in torch's reader.
        if is_out_of_memory(error):
            raise
        raise damaged(path) from error


def _check_zip(path: Path) -> None:
    """Torch allocates whatever size is claimed and ignores the CRCs, so it would run damaged weights."""
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return
        with zipfile.ZipFile(file) as zipped:
            check_unpacked_size(path, zipped)
            if any(member.CRC for member in zipped.infolist()) and zipped.testzip():  # Torch can be told to write none.
                raise zipfile.BadZipFile
