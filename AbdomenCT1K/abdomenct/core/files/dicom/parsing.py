"""Running pydicom so that nothing it says about a file's fields gets out."""

from __future__ import annotations

import io
import logging
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from abdomenct.core.deferred import pydicom
from abdomenct.core.errors import is_out_of_memory
from abdomenct.core.files.limits import MAX_INFLATED_BYTES, UnreadableError
from abdomenct.core.files.zips import into_zips, is_in_zip

_SOP_CLASS = 0x00080016
_QUIET = threading.RLock()  # Warning filters and log levels belong to the whole process.


@contextmanager
def quietly() -> Iterator[None]:
    """The libraries quote odd values in warnings and log records, which Slicer keeps in its log."""
    # Through pydicom itself, since importing it later would set its level back.
    loggers = [pydicom.config.logger, logging.getLogger("highdicom")]
    with _QUIET, warnings.catch_warnings(action="ignore"):
        levels = [logger.level for logger in loggers]
        try:
            for logger in loggers:
                logger.setLevel(logging.CRITICAL + 1)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """A damaged file can fail anywhere in the parser, with an error that quotes its bytes."""
    with quietly():
        try:
            yield
        except (UnreadableError, PermissionError):
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise damaged(path) from None


def damaged(path: Path) -> UnreadableError:
    return UnreadableError(f"{path.name} is cut short or damaged", "export it again")


def read_dataset(path: Path) -> pydicom.FileDataset:
    """Pixels stay on disk until they are asked for."""
    with into_zips(path).open("rb") as file:
        _check_inflated_size(file, path.name)
        file.seek(0)
        return pydicom.dcmread(io.BytesIO(file.read()) if is_in_zip(path) else path, defer_size="2 KB", force=True)


def frame_fields(dataset: pydicom.Dataset, frame: int, group: str) -> Any:
    """Where a frame's fields of one functional group are: with the frame, with all frames, or in a classic header."""
    if "PerFrameFunctionalGroupsSequence" in dataset:
        for groups in (
            dataset.PerFrameFunctionalGroupsSequence[frame],
            *dataset.get("SharedFunctionalGroupsSequence", ()),
        ):
            if groups.get(group):
                return groups.get(group)[0]
    return dataset


def stated_class(path: Path) -> str:
    """Its SOP class, from as few of its first fields as will tell."""
    with into_zips(path).open("rb") as file:
        meta = _read_meta(file)
        if (stated := meta.get("MediaStorageSOPClassUID")) or _is_deflated(meta):
            return str(stated)
        file.seek(0)
        return str(
            pydicom.filereader.read_partial(file, lambda tag, *_: tag > _SOP_CLASS, force=True).get("SOPClassUID")
        )


def _read_meta(file: BinaryIO) -> pydicom.Dataset:
    """It leaves the file at the first field of the data set proper."""
    if pydicom.filereader.read_preamble(file, force=True) is None:
        file.seek(0)
    return pydicom.filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)


def _is_deflated(meta: pydicom.Dataset) -> bool:
    return bool(meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian)


def _check_inflated_size(file: BinaryIO, name: str) -> None:
    """pydicom inflates a deflated file whole before it reads any field."""
    if not _is_deflated(_read_meta(file)):
        return
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while chunk := file.read(2**14):
        size += len(inflater.decompress(chunk))
        if size > MAX_INFLATED_BYTES:
            cause = f"{name} unpacks to over the limit of {MAX_INFLATED_BYTES:,} bytes"
            raise UnreadableError(cause, "export it without deflation")
