"""Labels and other inputs that could not be added, remembered so that ``project check`` goes on reporting them."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.names import legible
from abdomenct.core.files.records import read_json
from abdomenct.core.project.project import Project

_FOLDER = "unimported"


def note_unimported(project: Project, case_name: str, kind: str, message: str) -> None:
    content = {"case": legible(case_name), "kind": kind, "message": legible(message)}
    project.write(_note_path(project, case_name), content)


def forget_unimported(project: Project, case_name: str, unless_about_labels: bool = False) -> None:
    path = _note_path(project, case_name)
    with suppress(FileNotFoundError, AbdomenCTError):
        if not (unless_about_labels and "labels" in read_json(path).get("kind", "")):
            path.unlink()


def note_left_out(project: Project, reasons: Mapping[Path, str], searched: Iterable[Path]) -> None:
    """Replaces what was noted of the searched folders."""
    roots = [Path(legible(str(root.absolute()))) for root in searched]
    for note in project.folder.glob(f"{_FOLDER}/file-*.json"):
        with suppress(AbdomenCTError):
            if any(map(Path(read_json(note).get("path", "")).is_relative_to, roots)):
                note.unlink(missing_ok=True)
    for path, reason in reasons.items():
        place = legible(str(path.absolute()))
        message = f"{place} was left out: {reason}; convert it and add it, or move it out of the data set."
        content = {"case": legible(path.name), "kind": "unused file", "message": message, "path": place}
        project.write(_note_path(project, f"file-{hashlib.sha256(place.encode()).hexdigest()[:16]}"), content)


def unimported(project: Project) -> list[dict[str, str]]:
    """A file that has been moved away is no longer a problem."""
    notes = [read_json(path) for path in sorted(project.folder.glob(f"{_FOLDER}/[!.]*.json"))]
    return [note for note in notes if os.path.lexists(note.pop("path", project.folder))]


def _note_path(project: Project, name: str) -> Path:
    return project.folder / _FOLDER / f"{name}.json"
