"""Writes that leave either the whole new file or the old one."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from abdomenct.core.errors import is_out_of_memory
from abdomenct.core.renaming import rename

_PARTIAL = ".partial-"


def check_still_there(path: Path) -> None:
    """Call it before a write that would make the folder of ``path`` anew."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "It was removed or disconnected during the run", str(path.parent))


def _aside(path: Path) -> Path:
    for folder in path.parents:
        if folder.name.startswith(_PARTIAL):  # Made anew, it would pass for whole.
            check_still_there(folder)
    # Hidden, so that no search for cases picks it up; the ending stays because writers choose a format by it.
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{_PARTIAL}{uuid.uuid4().hex[:12]}{path.suffix.lower()}")


@contextmanager
def library_writing(path: Path) -> Iterator[None]:
    """ITK, torch, OpenVINO and blosc report a failed write, as on a full disk, as a RuntimeError with no cause."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise OSError(errno.EIO, "The file could not be written", str(path)) from error


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces ``path`` once it is safely on disk."""
    partial = _aside(path)
    try:
        yield partial
        _sync_file(partial)
        rename(partial, path, replace=True)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with atomic_file(path) as partial:
        partial.write_bytes(content)


def link_or_copy(source: Path, path: Path) -> None:
    """For a file that is never changed in place. Not every file system has hard links."""
    with atomic_file(path) as partial:
        try:
            partial.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, partial)


@contextmanager
def folder_aside(path: Path) -> Iterator[Path]:
    """Yields a hidden folder beside ``path``, which is removed unless the caller renames it."""
    partial = _aside(path)
    partial.mkdir()
    try:
        yield partial
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # Copying blames the source, and writing names no file.
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill, which then becomes ``path``. That must be absent or empty."""
    with folder_aside(path) as partial:
        yield partial
        for file in filter(Path.is_file, partial.rglob("*")):  # Or a power cut could leave weights that are zeros.
            _sync_file(file)
        if path.is_dir():
            path.rmdir()
        rename(partial, path)


def commit_folder(partial: Path, path: Path) -> bool:
    """Renames a filled folder, unless another writer has taken ``path``.

    Renaming a folder onto a full one fails on every file system, network shares included, so no lock is needed.
    """
    sync_folder(partial)
    try:
        rename(partial, path)
    except OSError:
        if not path.exists():
            raise
        return False
    sync_folder(path.parent)
    return True


def _sync_file(path: Path) -> None:
    with path.open("rb+") as written:  # Windows syncs only a file that is open for writing.
        os.fsync(written.fileno())


def sync_folder(path: Path) -> None:
    """Makes the folder's names survive a power cut. Windows and some shares cannot, and do not need to."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
