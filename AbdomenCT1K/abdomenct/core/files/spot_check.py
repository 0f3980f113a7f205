"""Telling one scan's files from another's without reading them whole."""

import hashlib
import re
from pathlib import Path

from abdomenct.core.files.dicom import files_of_scan

_BLOCK_BYTES = 4096
_BLOCKS = 32
_HEADER_BYTES = 1 << 20


def scan_files(scan_path: Path) -> list[Path]:
    """A DICOM series' files, or a file together with the one that a detached header keeps its voxels in."""
    if scan_path.suffix.lower() not in (".nhdr", ".mhd"):
        return files_of_scan(scan_path)
    with scan_path.open(encoding="utf-8", errors="replace") as file:
        named = re.findall(r"^(?:ElementDataFile\s*=|data ?file:)\s*(.*\S)", file.read(_HEADER_BYTES), re.MULTILINE)
    return [scan_path, *(path for name in named if (path := scan_path.parent / name).is_file())]


def spot_checksum(scan_path: Path) -> str:
    """Of blocks spread from each file's first byte to its last. A copy under another name has the same."""
    paths = scan_files(scan_path)
    digests = sorted(_digest(path, max(3, _BLOCKS // len(paths))) for path in paths)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _digest(path: Path, block_count: int) -> bytes:
    digest, last_start = hashlib.sha256(), max(0, path.stat().st_size - _BLOCK_BYTES)
    with path.open("rb") as file:
        for index in range(block_count):
            file.seek(last_start * index // (block_count - 1))
            digest.update(file.read(_BLOCK_BYTES))
    return digest.digest()
