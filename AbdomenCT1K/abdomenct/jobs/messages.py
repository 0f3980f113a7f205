"""Messages over a pipe: a line of JSON, followed by the bytes of the arrays in it. Reading one runs no code."""

import json
from typing import IO, Any

import numpy as np

from abdomenct.core.volume import Array

Message = dict[str, Any]

_START = b"abdomenct message "  # A Python may print anything before the engine's code runs.
_ARRAY = "__array__"


def write_message(pipe: IO[bytes], message: Message) -> None:
    arrays: list[Array] = []

    def describe_array(array: Array) -> Message:
        arrays.append(np.ascontiguousarray(array))
        return {_ARRAY: [array.dtype.str, array.shape]}

    pipe.write(_START + json.dumps(message, default=describe_array).encode() + b"\n")
    for array in arrays:
        pipe.write(_bytes_of(array))
    pipe.flush()


def read_message(pipe: Any) -> Message:
    """From a buffered pipe. It raises EOFError once the other end is closed."""

    def read_array(entry: Message) -> Any:
        if _ARRAY not in entry:
            return entry
        number_type, shape = entry[_ARRAY]
        array = np.empty(shape, number_type)
        if pipe.readinto(_bytes_of(array)) != array.nbytes:
            raise EOFError
        return array

    while (line := pipe.readline()).endswith(b"\n"):
        if _START in line:
            return dict(json.loads(line.partition(_START)[2], object_hook=read_array))
    raise EOFError


def _bytes_of(array: Array) -> memoryview:
    """Not a copy: a scan can take half a gigabyte."""
    return array.reshape(-1).view(np.uint8).data
