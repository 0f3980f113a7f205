"""Opening a project and reading its cases. docs/formats.md describes the folder."""

from dataclasses import dataclass
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.records import read_json, read_record
from abdomenct.core.scheme import LabelScheme

FORMAT_VERSION = 1
PROJECT_FILE = "project.json"
CASE_FILE = "case.json"
REVISION_FILE = "revision.json"
LABELS_FILE = "labels.nii.gz"


@dataclass(frozen=True)
class Case:
    name: str
    folder: Path
    columns: dict[str, str]
    scan_candidates: tuple[Path, ...]

    @property
    def scan_path(self) -> Path:
        for path in self.scan_candidates:
            if path.exists():
                return path
        raise AbdomenCTError(f"The scan of {self.name} is no longer at {self.scan_candidates[-1]}; put it back there.")

    @property
    def labels_path(self) -> Path | None:
        """The newest revision's labels."""
        return max(self.folder.glob(f"revisions/[0-9]*/{LABELS_FILE}"), default=None)


@dataclass(frozen=True)
class Project:
    folder: Path
    scheme: LabelScheme

    def cases(self) -> list[Case]:
        return [self._read_case(path) for path in sorted(self.folder.glob(f"cases/[!.]*/{CASE_FILE}"))]

    def _read_case(self, path: Path) -> Case:
        stored = read_json(path)
        # The relative path survives a move of both folders; the absolute one, a move of the project alone.
        candidates = (self.folder / stored["scan_relative"], Path(stored["scan_absolute"]))
        return Case(path.parent.name, path.parent, stored["columns"], candidates)


def open_project(folder: Path | str) -> Project:
    folder = Path(folder)
    if not (folder / PROJECT_FILE).is_file():
        raise UsageError(f"{folder} is not a project; make one with 'abdomenct project init'.")
    return Project(folder, LabelScheme.from_json(read_record(folder / PROJECT_FILE, FORMAT_VERSION)["scheme"]))
