"""Which cases a folder holds, and what they are called."""

import os
from collections.abc import Iterable
from pathlib import Path

from abdomenct.core.errors import UsageError
from abdomenct.core.files import dicom
from abdomenct.core.files.names import CHANNEL, folded
from abdomenct.core.progress import SILENT, Progress

VOLUME_ENDINGS = (".seg.nrrd", ".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd")
_SYSTEM_FOLDERS = ("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def volume_ending(path: Path) -> str:
    """The file's ending in lower case, or nothing if it is not a volume's."""
    return next((ending for ending in VOLUME_ENDINGS if path.name.lower().endswith(ending)), "")


def case_name(path: Path) -> str:
    if dicom.is_dicom_file(path):
        return dicom.case_name(path)
    return path.resolve().name if path.is_dir() else name_without_ending(path.name)


def name_without_ending(file_name: str) -> str:
    """Drops nnU-Net's channel number too."""
    return file_name[: len(file_name) - len(volume_ending(Path(file_name)))].removesuffix(CHANNEL)


def is_one_scan(path: Path) -> bool:
    """Whether a path is a file or one DICOM folder, and not a folder of cases."""
    return not path.is_dir() or volume_paths(path) == [path]


def find_cases(
    path: Path, leave_out: Path | None = None, labels: bool = False, progress: Progress = SILENT
) -> dict[str, Path]:
    """Each volume file and DICOM folder at any depth under ``path``, by case name. A file is its own one case."""
    if not path.exists():
        raise UsageError(f"{path} does not exist; check the path.")
    paths = volume_paths(path, not labels, labels) if path.is_dir() else [path]
    kept = [found for found in paths if not (leave_out and found.resolve().is_relative_to(leave_out.resolve()))]
    cases = by_unique_name((name_under(path, found), found) for found in kept)
    del progress  # Nothing is reported as left out yet.
    if not cases:
        raise UsageError(f"{path} holds no NIfTI, NRRD, MHA or DICOM files; check the path.")
    return cases


def name_under(root: Path, path: Path) -> str:
    # Exports repeat series folder names under each patient, so a series is named by its whole path.
    if root not in (path, path.parent) and dicom.is_dicom_file(path) and not dicom.is_segmentation(path):
        return "_".join((*path.parent.relative_to(root).parts, dicom.name_in_folder(path)))
    return "_".join(path.relative_to(root).parts) if path.is_dir() and path != root else case_name(path)


def by_unique_name(named_paths: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    cases: dict[str, Path] = {}
    by_folded_name: dict[str, Path] = {}  # Windows and macOS would give two such cases one output file.
    for name, path in named_paths:
        if (other := by_folded_name.setdefault(folded(name), path)) != path:
            raise UsageError(f"{other} and {path} are both case '{name}'; rename or move one of them.")
        cases[name] = path
    return cases


def volume_paths(folder: Path, dicom_scans: bool = True, dicom_segs: bool = False) -> list[Path]:
    """Each volume file at any depth, and the DICOM of the kinds that are asked for."""
    paths: list[Path] = []
    # A folder that cannot be listed counts as a case, so that reading it says why.
    walk = os.walk(folder, onerror=lambda error: paths.append(Path(error.filename)), followlinks=True)
    for parent, subfolders, names in walk:
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in _SYSTEM_FOLDERS)
        files = [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
        paths += [file for file in files if volume_ending(file)]
        if any(not volume_ending(file) for file in files):
            paths += dicom.scans_in(Path(parent), Path(parent) == folder and not subfolders) if dicom_scans else []
            paths += dicom.segmentations_in(Path(parent)) if dicom_segs else []
    return paths
