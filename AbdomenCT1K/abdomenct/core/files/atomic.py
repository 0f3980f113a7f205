"""Writes that leave either the whole new file or the old one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _aside(path: Path) -> Path:
    # Hidden, so that no search for cases picks it up; the ending stays because writers choose a format by it.
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix.lower()}")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces ``path`` once it is safely on disk."""
    partial = _aside(path)
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def folder_aside(path: Path) -> Iterator[Path]:
    """Yields a hidden folder beside ``path``, which is removed unless the caller renames it."""
    partial = _aside(path)
    partial.mkdir()
    try:
        yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill, which then becomes ``path``. That must be absent or empty."""
    with folder_aside(path) as partial:
        yield partial
        if path.is_dir():
            path.rmdir()
        partial.rename(path)


def sync_folder(path: Path) -> None:
    """Makes the folder's names survive a power cut. Windows and some shares cannot, and do not need to."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
