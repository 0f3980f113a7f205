"""Fetching a public file. The request carries nothing but its address."""

import hashlib
import http.client
import os
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from urllib.error import HTTPError

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import atomic_file
from abdomenct.core.progress import Progress

_CHUNK_BYTES = 1 << 20
_MAX_BYTES = 2 << 30


class DownloadError(AbdomenCTError):
    """The message is a clause; the caller knows the ways on."""


def download(url: str, destination: Path, sha256: str | None, progress: Progress, timeout_s: float = 30) -> None:
    """Nothing appears at ``destination`` unless the whole file arrived and has the checksum, if one is given."""
    if mirror := os.environ.get("ABDOMENCT_MIRROR"):
        url = f"{mirror.rstrip('/')}/{url.rpartition('/')[2]}"
    with atomic_file(destination) as partial, partial.open("wb") as file:
        digest = hashlib.sha256()
        for chunk in _chunks(url, destination.name, progress, timeout_s):
            digest.update(chunk)
            file.write(chunk)
        if sha256 and digest.hexdigest() != sha256:
            raise DownloadError("what arrived has the wrong checksum")


def _chunks(url: str, name: str, progress: Progress, timeout_s: float) -> Iterator[bytes]:
    received = 0
    try:
        with urllib.request.urlopen(url, timeout=timeout_s) as response:
            expected = int(response.headers.get("Content-Length", 0))
            if expected > _MAX_BYTES:
                raise DownloadError("the server announced far more than the file's size")
            while chunk := response.read(_CHUNK_BYTES):
                received += len(chunk)
                if received > _MAX_BYTES:
                    raise DownloadError("the server sent far more than the file's size")
                size = f" ({expected / 1e6:.0f} MB)" if expected else ""
                progress.update(f"Downloading {name}{size}", received / expected if expected else 0)
                yield chunk
    except (http.client.IncompleteRead, ConnectionResetError) as error:
        raise DownloadError("the transfer was cut short") from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise DownloadError(str(error if isinstance(error, HTTPError) else getattr(error, "reason", error))) from error
    if received < expected:
        raise DownloadError("the transfer was cut short")
