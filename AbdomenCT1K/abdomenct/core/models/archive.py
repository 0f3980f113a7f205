"""Unpacking a model's zip."""

import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from abdomenct.core.errors import AbdomenCTError

MAX_UNPACKED_BYTES = 16 << 30  # Five folds of the largest residual encoder are 5.5 GB.
_NEEDED_ENDINGS = (".json", "checkpoint_final.pth")


def unpack_model(archive: Path, destination: Path) -> None:
    """Takes out only settings and weights, as plain files, and checks each against its CRC."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                path = PureWindowsPath(member.filename)  # Understands both separators, and drives.
                if path.anchor or ".." in path.parts:
                    raise AbdomenCTError(f"{archive} has files that would land outside its folder; do not use it.")
            needed = [member for member in zipped.infolist() if member.filename.endswith(_NEEDED_ENDINGS)]
            if sum(member.file_size for member in needed) > MAX_UNPACKED_BYTES:
                raise AbdomenCTError(f"{archive} unpacks to over {MAX_UNPACKED_BYTES >> 30} GB; zip one model only.")
            zipped.extractall(destination, needed)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise AbdomenCTError(f"{archive} is damaged, encrypted or not a zip file; download it again.") from error
