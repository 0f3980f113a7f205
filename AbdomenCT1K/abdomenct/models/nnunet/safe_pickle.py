"""Reading nnU-Net's pickles as plain numbers, text, lists and dicts.

Nothing that a pickle names is imported. NumPy's constructors can be made to read any memory, so they have stand-ins.
"""

import io
import pickle
import pickletools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from abdomenct.core.errors import AbdomenCTError
from abdomenct.models.archive import MAX_SETTINGS_BYTES


class _NotDataError(Exception):
    pass


class _Dtype:
    def __init__(self, code: str, *_flags: bool) -> None:
        if not re.fullmatch(r"[biufU]\d{1,4}", code):
            raise _NotDataError
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(list[Any]):
    def __init__(self, *_placeholders: object) -> None:
        super().__init__()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _version, shape, dtype, is_fortran, content = state
        self[:] = _array(content, dtype, shape, "F" if is_fortran else "C")


def _array(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> list[Any]:
    values = np.frombuffer(content, dtype.dtype)
    return list(values.reshape(shape or -1, order=order).tolist()) if values.size else []


def _scalar(dtype: _Dtype, content: bytes) -> Any:
    return np.frombuffer(content, dtype.dtype).item()


_STAND_INS = {
    "collections.OrderedDict": dict,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array,
}


class _Unpickler(pickle.Unpickler):
    stand_ins: Mapping[str, Any]

    def find_class(self, module: str, name: str) -> Any:
        if stand_in := self.stand_ins.get(f"{module}.{name}".replace("numpy._core.", "numpy.core.")):
            return stand_in
        raise _NotDataError

    def persistent_load(self, reference: Any) -> Any:
        """Torch refers to a tensor's storage in this way."""
        return reference


def opcodes(content: bytes) -> Iterator[tuple[str, Any, int | None]]:
    """Each one's name, argument and position. A length that reaches beyond the content is refused."""
    return ((opcode.name, argument, position) for opcode, argument, position in pickletools.genops(content))


def load_data(content: bytes, stand_ins: Mapping[str, Any]) -> Any:
    """``stand_ins`` are for further names that the pickle may use."""
    # The unpickler allocates whatever a length or an index claims. This pass checks both against the file.
    if any(name.endswith("PUT") and int(argument or 0) > len(content) for name, argument, _ in opcodes(content)):
        raise pickle.UnpicklingError
    unpickler = _Unpickler(io.BytesIO(content))
    unpickler.stand_ins = {**_STAND_INS, **stand_ins}
    return unpickler.load()


def read_pickle(path: Path) -> Any:
    """The settings of an nnU-Net v1 model."""
    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise AbdomenCTError(f"{path} is far too large for a model's settings; copy or download it again.")
    content = path.read_bytes()
    try:
        return load_data(content, {})
    except _NotDataError as error:
        raise AbdomenCTError(
            f"{path} holds more than settings and could run code; ask its source for the file that nnU-Net wrote."
        ) from error
    except Exception as error:  # A damaged pickle can fail in any way.
        raise AbdomenCTError(f"{path} is cut short or damaged; copy or download it again.") from error
