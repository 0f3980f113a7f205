"""Labels and other inputs that could not be added, remembered so that ``project check`` goes on reporting them."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from abdomenct.core.errors import legible
from abdomenct.core.files.records import read_cache
from abdomenct.project.project import Project

_FOLDER = "unimported"
_KEYS = ("case", "kind", "message")


def note_unimported(project: Project, case_name: str, kind: str, message: str) -> None:
    project.write(_note_path(project, case_name), {"case": case_name, "kind": kind, "message": message})


def forget_unimported(project: Project, case_name: str, unless_about_labels: bool = False) -> None:
    path = _note_path(project, case_name)
    if path.exists() and not (unless_about_labels and "labels" in _read(path)["kind"]):
        path.unlink(missing_ok=True)


def note_left_out(project: Project, reasons: Mapping[Path, str], searched: Iterable[Path]) -> None:
    """Replaces what was noted of the searched folders."""
    roots = [root.absolute() for root in searched]
    for note in project.folder.glob(f"{_FOLDER}/file-*.json"):
        if any(map(Path(_read(note).get("path", "")).is_relative_to, roots)):
            note.unlink(missing_ok=True)
    for path, reason in reasons.items():
        place = str(path.absolute())
        message = legible(f"{place} was left out: {reason}; convert it and add it, or move it out of the data set.")
        content = {"case": legible(path.name), "kind": "unused file", "message": message, "path": place}
        project.write(_note_path(project, f"file-{hashlib.sha256(os.fsencode(place)).hexdigest()[:16]}"), content)


def unimported(project: Project) -> list[dict[str, str]]:
    """A file that has been moved away is no longer a problem."""
    notes = map(_read, sorted(project.folder.glob(f"{_FOLDER}/[!.]*.json")))
    return [{key: note[key] for key in _KEYS} for note in notes if os.path.lexists(note.get("path", project.folder))]


def _read(path: Path) -> dict[str, str]:
    if (note := read_cache(path, dict[str, str])) and note.keys() >= set(_KEYS):
        return note
    return {
        "case": path.stem,
        "kind": "damaged note",
        "message": f"{path} is damaged; add its case again, or delete it.",
    }


def _note_path(project: Project, name: str) -> Path:
    return project.folder / _FOLDER / f"{name}.json"
