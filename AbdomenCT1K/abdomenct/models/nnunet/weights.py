"""Reading a checkpoint's weights as NumPy arrays, without torch and without running code from it."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from abdomenct.core.errors import AbdomenCTError, is_out_of_memory
from abdomenct.core.full_engine import require_full_engine
from abdomenct.core.volume import Array
from abdomenct.models.archive import MAX_SETTINGS_BYTES, MAX_UNPACKED_BYTES
from abdomenct.models.nnunet.safe_pickle import load_data, opcodes

_DTYPES = {"Float": "<f4", "Half": "<f2", "Double": "<f8", "Long": "<i8", "Int": "<i4", "Byte": "u1"}


class UnusualModelError(Exception):
    """Only torch can load this model, or say what is wrong with it."""


@dataclass(frozen=True)
class _Tensor:
    storage: tuple[Any, ...]  # The word "storage", the dtype, the zip member's name, the device and the length.
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _StateDict(dict[str, Any]):
    """Unlike a plain dict, it takes the attribute that torch gives it."""


_STAND_INS = {
    "collections.OrderedDict": _StateDict,
    "torch._utils._rebuild_tensor_v2": lambda *fields: _Tensor(*fields[:4]),
    "torch._utils._rebuild_parameter": lambda tensor, *_flags: tensor,
    "torch.device": lambda *words: words,
    "_codecs.encode": lambda text, _latin1: str.encode(text, "latin-1"),
    **{f"torch.{name}Storage": dtype for name, dtype in _DTYPES.items()},
}


def read_weights(path: Path) -> dict[str, Array]:
    """In float32. nnU-Net lists a tensor under several names, which then share one array."""
    with _opened(path) as (zipped, member):
        content, keys = zipped.read(member), []
        for opcode, argument, position in opcodes(content):
            keys += [argument] if argument in ("network_weights", "optimizer_state") else []
            if keys == ["network_weights", "optimizer_state"] and opcode == "BINUNICODE":
                content = content[:position] + b"u."  # This ends the dict, before a log that takes seconds to read.
                break
        tensors = load_data(content, _STAND_INS)["network_weights"]
        arrays = {tensor: _array(tensor, zipped, member.removesuffix(".pkl")) for tensor in set(tensors.values())}
        return {key.removeprefix("module.").removeprefix("_orig_mod."): arrays[tensors[key]] for key in tensors}


def trained_configuration(path: Path) -> str:
    try:
        with _opened(path) as (zipped, member):
            return str(load_data(zipped.read(member), _STAND_INS)["init_args"]["configuration"])
    except UnusualModelError:
        require_full_engine(f"{path} is not a usual nnU-Net checkpoint, so it")
    from abdomenct.models.nnunet.checkpoint import load_checkpoint

    return str(load_checkpoint(path)["init_args"]["configuration"])


def check_unpacked_size(path: Path, zipped: zipfile.ZipFile) -> None:
    if sum(member.file_size for member in zipped.infolist()) > MAX_UNPACKED_BYTES:
        raise AbdomenCTError(f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GB; do not use it.")


def damaged(path: Path) -> AbdomenCTError:
    return AbdomenCTError(f"{path} is cut short or damaged; copy or download it again.")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, str]]:
    """The zip, and the name of its pickle. Each member that is read is checked against its CRC."""
    with path.open("rb") as file:
        try:
            if file.read(4) != b"PK\x03\x04":
                raise ValueError("it has torch's format from before 1.6")
            with zipfile.ZipFile(file) as zipped:
                check_unpacked_size(path, zipped)
                [member] = [member for member in zipped.infolist() if member.filename.endswith("/data.pkl")]
                order = member.filename.replace("/data.pkl", "/byteorder")
                is_big_endian = order in zipped.namelist() and zipped.read(order) != b"little"
                if not member.CRC or member.file_size > MAX_SETTINGS_BYTES or is_big_endian:
                    raise ValueError("it was saved in an unusual way")
                yield zipped, member.filename
        except (zipfile.BadZipFile, zlib.error) as error:
            raise damaged(path) from error
        except Exception as error:  # A pickle can fail in any way.
            if isinstance(error, AbdomenCTError) or is_out_of_memory(error):
                raise
            raise UnusualModelError from error


def _array(tensor: _Tensor, zipped: zipfile.ZipFile, folder: str) -> Array:
    _, dtype, name, *_ = tensor.storage
    if dtype not in _DTYPES.values():
        raise ValueError("a storage has an unknown type")
    content, size = zipped.read(f"{folder}/{name}"), np.dtype(dtype).itemsize
    if math.prod(tensor.shape) * size > len(content):
        raise ValueError("a tensor is larger than its storage")
    # This constructor refuses strides that reach outside the buffer.
    stored: Array = np.ndarray(tensor.shape, dtype, content, tensor.offset * size, [n * size for n in tensor.strides])
    return np.asarray(stored, np.float32, order="C")
