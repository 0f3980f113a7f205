"""Unpacking a model's zip."""

import lzma
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from abdomenct.core.errors import AbdomenCTError
from abdomenct.models.record import RECORD_FILE

MAX_UNPACKED_BYTES = 16 << 30  # Five folds of the largest residual encoder are 5.5 GB.
MAX_SETTINGS_BYTES = 64 << 20  # v1's plans grow by under 1 kB for each training case.
V1_CHECKPOINT = "model_final_checkpoint.model"
_MAX_FILES = 1000
_SETTINGS = ("plans.json", "dataset.json", RECORD_FILE, f"{V1_CHECKPOINT}.pkl")
_WEIGHTS = ("checkpoint_final.pth", V1_CHECKPOINT)


def unpack_model(archive: Path, destination: Path) -> None:
    """Takes out only settings and weights, as plain files, and checks each against its CRC."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(destination, _needed(archive, zipped.infolist()))
    except NotImplementedError as error:  # Such as the Deflate64 that Windows uses for large files.
        raise AbdomenCTError(
            f"{archive} is compressed in a way that cannot be read; unpack it and add the folder."
        ) from error
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError) as error:
        raise AbdomenCTError(f"{archive} is damaged, encrypted or not a zip file; download it again.") from error


def _needed(archive: Path, members: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    """Goes by the sizes that the zip claims, beyond which nothing is ever unpacked."""
    needed = []
    for member in members:
        path = PureWindowsPath(member.filename)  # Understands both separators, and drives.
        if path.anchor or ".." in path.parts:
            raise AbdomenCTError(f"{archive} has files that would land outside its folder; do not use it.")
        if path.name in _SETTINGS and member.file_size > MAX_SETTINGS_BYTES:
            raise AbdomenCTError(f"{archive} has a {path.name} of over {MAX_SETTINGS_BYTES >> 20} MB; do not use it.")
        if path.name in _SETTINGS + _WEIGHTS and not member.is_dir():
            member.filename = path.as_posix()  # Windows PowerShell writes backslashes.
            needed.append(member)
    if sum(member.file_size for member in needed) > MAX_UNPACKED_BYTES or len(needed) > _MAX_FILES:
        limits = f"{MAX_UNPACKED_BYTES >> 30} GB or {_MAX_FILES} files"
        raise AbdomenCTError(f"{archive} unpacks to over {limits}; zip one model only.")
    if not needed and any(member.filename.lower().endswith(".zip") for member in members):
        raise AbdomenCTError(f"{archive} holds other zips; unpack it and add one of those.")
    return needed
