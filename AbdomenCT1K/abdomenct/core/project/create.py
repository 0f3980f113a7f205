"""Making a project from folders of scans and labels."""

import getpass
import os
from datetime import UTC, datetime
from pathlib import Path

from abdomenct.core.errors import UsageError
from abdomenct.core.files import read_labels, write_labels
from abdomenct.core.files.atomic import atomic_folder
from abdomenct.core.files.cases import find_cases
from abdomenct.core.files.records import write_json, write_record
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.project.cases_table import read_cases_table
from abdomenct.core.project.project import (
    CASE_FILE,
    FORMAT_VERSION,
    LABELS_FILE,
    PROJECT_FILE,
    REVISION_FILE,
    Project,
)
from abdomenct.core.scheme import DEFAULT_SCHEME, LabelScheme, load_scheme


def init_project(
    folder: Path | str,
    images: Path | str,
    labels: Path | str | None = None,
    cases: Path | str | None = None,
    scheme: Path | str | None = None,
    progress: Progress = SILENT,
) -> Project:
    """Scans stay where they are; labels are copied in as each case's first revision. All or nothing is made."""
    project = Project(Path(folder).resolve(), load_scheme(scheme or DEFAULT_SCHEME))
    if (project.folder / PROJECT_FILE).exists() or (project.folder / "cases").exists():
        raise UsageError(f"{folder} already holds a project or a folder named cases; choose another folder.")
    scan_paths = find_cases(Path(images))
    label_paths = find_cases(Path(labels)) if labels else {}
    table = read_cases_table(Path(cases)) if cases else {}
    for source, names in ((labels, label_paths.keys()), (cases, table.keys())):
        if names and names.isdisjoint(scan_paths):
            raise UsageError(f"No case in {source} is named like a scan in {images}; give them the scans' names.")
        if strays := sorted(names - scan_paths.keys()):
            progress.warn(f"{source} has cases without a scan, which are left out: {', '.join(strays)}.")
    if cases and (unlisted := sorted(scan_paths.keys() - table.keys())):
        progress.warn(f"{cases} has no row for {', '.join(unlisted)}.")

    with atomic_folder(project.folder / "cases") as partial:
        for index, (name, scan_path) in enumerate(scan_paths.items()):
            progress.update(f"Adding {name}", index / len(scan_paths))
            stored = _scan_places(scan_path.resolve(), project.folder) | {"columns": table.get(name, {})}
            write_json(partial / name / CASE_FILE, stored)
            if name in label_paths:
                _import_labels(label_paths[name], partial / name / "revisions" / "000001", project.scheme)
    write_record(project.folder / PROJECT_FILE, FORMAT_VERSION, {"scheme": project.scheme.to_json()})
    return project


def _scan_places(scan_path: Path, project_folder: Path) -> dict[str, object]:
    same_drive = scan_path.drive == project_folder.drive
    relative = Path(os.path.relpath(scan_path, project_folder)) if same_drive else scan_path
    return {"scan_relative": relative.as_posix(), "scan_absolute": str(scan_path)}


def _import_labels(path: Path, revision_folder: Path, scheme: LabelScheme) -> None:
    write_labels(revision_folder / LABELS_FILE, read_labels(path, scheme), scheme)
    revision = {
        "author": getpass.getuser(),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "origin": "imported",
        "parent": None,
        "model": None,
        "annotated_organs": [organ.name for organ in scheme.organs],
    }
    write_json(revision_folder / REVISION_FILE, revision)
