"""Opening a project and finding its cases. docs/formats.md describes the folder."""

import getpass
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from abdomenct.core.errors import AbdomenCTError, UsageError, describe
from abdomenct.core.files import read_labelled_scan, read_scan
from abdomenct.core.files.atomic import atomic_folder, check_still_there, sync_folder
from abdomenct.core.files.names import composed
from abdomenct.core.files.records import (
    PROJECT_FILE,
    parse_record,
    read_cache,
    read_json,
    read_record,
    write_json,
    write_record,
)
from abdomenct.core.files.scan_identity import file_stamp, size_bytes, spot_checksum
from abdomenct.core.files.zips import into_zips
from abdomenct.core.plausibility.turns import HEADER
from abdomenct.core.progress import Progress, WithWarnings
from abdomenct.core.scheme import LabelScheme, with_current_colours
from abdomenct.core.sure_sides import SideEvidence
from abdomenct.core.volume import GeometryError, Volume
from abdomenct.project import damage
from abdomenct.project.claims import Claim, claimed_by, take_claim
from abdomenct.project.damage import BACKUP_FILE, CASE_FILE, FINGERPRINT_FILE, DamagedCaseError
from abdomenct.project.history import Depth, History
from abdomenct.project.schemes import Schemes
from abdomenct.project.team_records import Exclusion, TeamRecords

FORMAT_VERSION = 1  # Of a new project, so that colleagues with an earlier release can work in it.
NEWEST_FORMAT_VERSION = 2  # See ``Project.upgrade_format``.
_Case = TypeVar("_Case", bound="Case")


def current_person() -> str:
    return os.environ.get("ABDOMENCT_USER") or getpass.getuser()


@contextmanager
def failing_one_case() -> Iterator[None]:
    """An OSError ends a whole command, as a full disk should. A scan that cannot be opened must not."""
    try:
        yield
    except OSError as error:
        raise AbdomenCTError(describe(error)) from error


@dataclass(frozen=True)
class _ProjectRecord:
    id: str
    scheme: LabelScheme


@dataclass(frozen=True)
class _Fingerprint:
    fingerprint: str
    stamp: Any = None  # The scan's ``file_stamp`` when it was read.


@dataclass(frozen=True)
class Project:
    folder: Path
    identifier: str
    schemes: Schemes

    @property
    def scheme(self) -> LabelScheme:
        return self.schemes.current

    def in_scheme(self, identifier: str) -> "Project":
        """As it was read while that scheme was current, for work that began then."""
        return replace(self, schemes=self.schemes.until(identifier))

    def write(self, path: Path, content: dict[str, Any]) -> None:
        """One of its JSON files. Making the folders of a share that has vanished would draw saves to the local disk."""
        check_still_there(self.folder / PROJECT_FILE)
        write_json(path, content)

    def upgrade_format(self) -> None:
        """Call it before storing what releases up to 0.6.0 would misread. They then refuse the whole project.

        Only the version changes, so any number of processes may do this at once.
        """
        path = self.folder / PROJECT_FILE
        if read_json(path).get("format_version") != NEWEST_FORMAT_VERSION:
            write_record(path, NEWEST_FORMAT_VERSION, read_record(path, NEWEST_FORMAT_VERSION))
            sync_folder(self.folder)

    def write_cache(self, path: Path, content: dict[str, Any]) -> None:
        """A file that the work can do without, as it must in a read-only project."""
        with suppress(OSError):
            self.write(path, content)

    def case(self, name: str) -> "Case":
        if name and not name.startswith(".") and Path(name).name == name and Case(self, name).exists:
            return Case(self, name)
        with suppress(OSError, StopIteration):
            return next(case for case in self.cases() if composed(case.name) == composed(name))
        raise UsageError(f"{self.folder} has no case '{name}'; check the name, and that the folder can be reached.")

    def cases(self) -> list["Case"]:
        """The damaged ones too. See ``whole_cases``."""
        with os.scandir(self.folder / "cases") as entries:
            names = [entry.name for entry in entries if entry.is_symlink() or entry.is_dir()]
        return [Case(self, name) for name in sorted(names) if not damage.is_litter(name)]

    def named_cases(self, names: Sequence[str] | None) -> list["Case"]:
        """Each of them once, or with None all."""
        if names is None:
            return self.cases()
        return list(dict.fromkeys(map(self.case, [names] if isinstance(names, str) else names)))


@dataclass(frozen=True)
class Case:
    project: Project
    name: str

    @cached_property
    def folder(self) -> Path:
        return self.project.folder.joinpath("cases", self.name)

    @property
    def storage_name(self) -> str:
        """For what is kept outside its folder. Each rater's reading has another."""
        return self.name

    @property
    def has_readings(self) -> bool:
        """Withdrawn and lost ones count. See ``readings.py``."""
        with suppress(AbdomenCTError, OSError):  # The case is damaged.
            return bool(damage.reading_keys(self.folder) or self.records.raters)
        return False

    @property
    def is_labelled(self) -> bool:
        """Whether anything depends on its scan staying as it is."""
        return bool(self.history.last_number() or damage.reading_keys(self.folder))

    @property
    def exists(self) -> bool:
        return os.path.lexists(self.folder)

    def damage(self, depth: Depth = "all") -> str:
        """Why the case is not whole, with the remedy; or nothing."""
        try:
            self.history.latest(depth)
        except (AbdomenCTError, OSError) as error:
            return describe(error)
        return ""

    @cached_property
    def record(self) -> dict[str, Any]:
        """Which scan it has, and its columns. The backup keeps these known while the case is damaged."""
        for name in (CASE_FILE, BACKUP_FILE):
            with suppress(AbdomenCTError, OSError):
                return damage.read_case_record(f"{self.folder}/{name}")
        raise DamagedCaseError(
            f"{self.folder / CASE_FILE} cannot be read; restore it, or give the case's scan to 'abdomenct project add'."
        )

    @property
    def columns(self) -> dict[str, str]:
        """None are known of a case that has lost its record."""
        with suppress(DamagedCaseError):
            return dict(self.record["columns"])
        return {}

    @property
    def has_confirmed_header(self) -> bool:
        """Its table says that the header's directions are right, as of a patient with situs inversus."""
        return self.columns.get("orientation", "").lower() == HEADER

    @property
    def history(self) -> History:
        project, folder = self.project, self.folder / damage.REVISIONS
        return History(self.name, folder, project.schemes, self.side_evidence, upgrade_format=project.upgrade_format)

    def side_evidence(self) -> SideEvidence:
        return SideEvidence(self.read_scan_to_show, self.has_confirmed_header)

    @property
    def records(self) -> TeamRecords:
        return TeamRecords(self.folder / damage.VERDICTS)

    @property
    def exclusion(self) -> Exclusion | None:
        """None too if it cannot be read. The case is then damaged, which keeps it out of all work just as well."""
        try:
            return self.records.exclusion
        except (AbdomenCTError, OSError):
            if self.damage("newest"):
                return None
            raise

    @property
    def claimed_by(self) -> str:
        return claimed_by(self.folder / damage.CLAIMS)

    def claim(self, person: str) -> Claim:
        return take_claim(self.folder / damage.CLAIMS, self.name, person)

    @property
    def scan_path(self) -> Path:
        # The relative path survives a move of both folders; the absolute one, a move of the project alone.
        relative = into_zips(os.path.normpath(self.project.folder / self.record["scan_relative"]))
        absolute = into_zips(self.record["scan_absolute"])
        # After a move, another data set's scan of the same name may lie at the relative path.
        if relative.exists() and size_bytes(relative) == self.record["scan_bytes"]:
            has_rival = relative != absolute and absolute.exists() and not absolute.samefile(relative)
            return absolute if has_rival and not self._is_as_added(relative) else relative
        if absolute.exists():
            return absolute
        raise AbdomenCTError(
            f"The scan of {self.name} is no longer at {absolute}; give its new folder to 'abdomenct project add'."
        )

    @failing_one_case()
    def is_scan(self, path: Path) -> bool:
        """Whether a file is this case's scan, perhaps moved or copied."""
        try:
            here = self.scan_path
        except DamagedCaseError:
            return self._is_scan_without_record(path)
        except AbdomenCTError:
            if self._is_as_added(path):
                return True
            known = self._remembered()
            return known is not None and self._read(path).fingerprint() == known.fingerprint
        if here.samefile(path) and self._is_as_added(path):
            return True
        return self._read(path).fingerprint() == self.scan_fingerprint()

    @failing_one_case()
    def read_scan(self) -> Volume:
        """Refuses a scan that was replaced under its labels, and one that is unfit for a network."""
        scan = read_scan(self.scan_path)
        self.scan_fingerprint(scan)
        return scan

    @failing_one_case()
    def read_scan_to_show(self) -> Volume:
        """For viewing, editing and exporting, which a case with revisions allows even if networks refuse its scan."""
        scan = self._read(self.scan_path)
        self.scan_fingerprint(scan)
        return scan

    def labels_on(self, scan: Volume, number: int, side_doubts: list[str] | None = None) -> Volume:
        """A revision's labels in the scan's voxel order."""
        try:
            return self.history.labels(number, side_doubts).aligned_to(scan)
        except GeometryError as error:
            raise AbdomenCTError(
                f"The labels of {self.name} do not fit {self.scan_path}: {error}; add the right ones with "
                "'abdomenct project add'."
            ) from error

    @failing_one_case()
    def scan_fingerprint(self, scan: Volume | None = None) -> str:
        """Remembered while the file stays as it is, since it takes reading the scan."""
        path, remembered, stamp = self.scan_path, self._remembered(), file_stamp(self.scan_path)
        if remembered and remembered.stamp == stamp:
            return remembered.fingerprint
        fingerprint = (scan or self._read(path)).fingerprint()
        same = remembered.fingerprint == fingerprint if remembered else self._is_as_added(path)
        if not same and self.is_labelled:
            raise AbdomenCTError(
                f"{path} has changed since {self.name} was labelled; put the old scan back, and add the new one "
                "under another name."
            )
        self.project.write_cache(self.folder / FINGERPRINT_FILE, {"stamp": stamp, "fingerprint": fingerprint})
        return fingerprint

    @property
    def last_fingerprint(self) -> str:
        """Of the scan when it was last read, even if it is away now. Empty if it never was."""
        return known.fingerprint if (known := self._remembered()) else ""

    def store(self, scan_path: Path, columns: dict[str, str]) -> "Case":
        """Makes the case, or changes where its scan is and what its columns say."""
        damage.check_name(self.folder)
        scan_path = Path(os.path.realpath(scan_path))  # Unlike ``resolve``, it leaves a loop of links to fail below.
        same_drive = scan_path.drive == self.project.folder.drive
        relative = Path(os.path.relpath(scan_path, self.project.folder)) if same_drive else scan_path
        places = {"scan_relative": relative.as_posix(), "scan_absolute": str(scan_path)}
        identity = {"scan_bytes": size_bytes(scan_path), "scan_spot_checksum": spot_checksum(scan_path)}
        check_still_there(self.project.folder / PROJECT_FILE)
        # A new case appears whole, since a folder without its record counts as a damaged one.
        with nullcontext(self.folder) if self.exists else atomic_folder(self.folder) as folder:
            for name in (BACKUP_FILE, CASE_FILE):
                write_json(folder / name, places | identity | {"columns": columns})
        return Case(self.project, self.name)

    @property
    def scan_bytes(self) -> int:
        """0 for a case that has lost its record."""
        with suppress(DamagedCaseError):
            return int(self.record["scan_bytes"])
        return 0

    def _is_scan_without_record(self, path: Path) -> bool:
        """A name proves nothing, and neither does a grid: another patient's scan may have both."""
        if known := self._remembered():
            return self._read(path).fingerprint() == known.fingerprint
        if not self.is_labelled:
            return True
        labels = self.history.stored_path(last) if (last := self.history.last_number()) else "each rater's newest"
        raise DamagedCaseError(
            f"{self.folder / CASE_FILE} cannot be read, and nothing else says which scan was labelled; restore it, or "
            f"move its folder out of the project and add the right scan with {labels} as its labels."
        )

    def _read(self, path: Path) -> Volume:
        return read_labelled_scan(path) if self.is_labelled else read_scan(path)

    def _remembered(self) -> _Fingerprint | None:
        return read_cache(self.folder / FINGERPRINT_FILE, _Fingerprint)

    def _is_as_added(self, path: Path) -> bool:
        """Uncompressed scans of one size abound. A case from release 0.1.0 has nothing else to go by."""
        checksum = self.record.get("scan_spot_checksum")
        return size_bytes(path) == self.scan_bytes and (checksum is None or checksum == spot_checksum(path))


@dataclass(frozen=True)
class Outcome(WithWarnings):
    """Of an operation on many cases: the names of those that it did, and of those that failed."""

    cases: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


def included_cases(cases: Iterable[_Case], progress: Progress) -> list[_Case]:
    """Each of the others is named in a warning, with the reason for its exclusion."""
    included = []
    for case in cases:
        if exclusion := case.exclusion:
            progress.warn(exclusion.describe(case.name))
        else:
            included.append(case)
    return included


def whole_cases(cases: Iterable[Case], progress: Progress) -> list[Case]:
    """Each of the others is reported as an error."""
    whole = []
    for case in cases:
        if reason := case.damage():
            progress.error(f"{case.name} is left out. {reason}", case=case.name)
        else:
            whole.append(case)
    return whole


def open_project(folder: Path | str) -> Project:
    folder = Path(folder)
    if not (folder / PROJECT_FILE).is_file():
        raise UsageError(f"{folder} is not a project; make one with 'abdomenct project init'.")
    stored = read_record(folder / PROJECT_FILE, NEWEST_FORMAT_VERSION)
    record = parse_record(_ProjectRecord, {key: stored.get(key) for key in ("id", "scheme")}, folder / PROJECT_FILE)
    schemes = Schemes(folder.resolve(), with_current_colours(record.scheme)).as_stored()
    return Project(folder.resolve(), record.id, schemes)
