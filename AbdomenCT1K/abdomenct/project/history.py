"""A case's history: numbered folders that never change once they exist.

A revision is written aside and then renamed to the next number, which two writers can never both take.
It is read in the project's current label scheme, whichever it was saved under.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files import read_labels, write_labels
from abdomenct.core.files.atomic import check_still_there, commit_folder, folder_aside
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.home import home_folder
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.scheme_conversion import Conversion
from abdomenct.core.sure_sides import SideEvidence
from abdomenct.core.typed_json import from_json
from abdomenct.core.volume import Volume
from abdomenct.project import damage
from abdomenct.project.damage import DamagedCaseError, Fault, faults_reading, names_in, unexpected
from abdomenct.project.revisions import Revision, State
from abdomenct.project.schemes import FIRST, Schemes

_REVISION_FILE = "revision.json"
_LABELS_FILE = "labels.nii.gz"
_SCHEME_FIELD = "scheme"  # Left out for the first scheme, so that earlier releases read the record.
_CONVERTED = "converted"
_NUMBER = re.compile(r"(?!0{6})[0-9]{6}")
_LOST = ".lost"  # After a number: an empty file, by which a repair accepts that the revision is gone.

# How much is read: only the newest revision's record and the ends of its labels; those of all; or every voxel too.
Depth = Literal["newest", "all", "voxels"]


class OvertakenError(AbdomenCTError):
    """The case has a newer revision than the one that the request was about."""


@dataclass(frozen=True)
class History:
    case_name: str
    folder: Path
    schemes: Schemes
    side_evidence: Callable[[], SideEvidence] = field(compare=False)  # For labels whose paired organ is split.
    upgrade_format: Callable[[], None] = field(compare=False, kw_only=True)  # The project's.

    @property
    def scheme(self) -> LabelScheme:
        return self.schemes.current

    def numbers(self) -> list[int]:
        return sorted(int(name) for name in self._names() if _NUMBER.fullmatch(name))

    def last_number(self) -> int:
        """The highest that was ever given, even if that revision is lost. No number is given twice."""
        return _last_number(self.folder.parent, names_in(self.folder.parent), self._names())

    def all(self) -> list[Revision]:
        """Refuses a case that is not whole."""
        return self._whole("all")

    def latest(self, depth: Depth = "all") -> Revision | None:
        """Refuses a case that is not whole, whose newest labels may be other than they seem."""
        revisions = self._whole(depth)
        return revisions[-1] if revisions else None

    def inspect(self, depth: Depth) -> tuple[list[Revision], list[Fault]]:
        """The revisions that were read and are intact, and all that is wrong in the case's folder."""
        case_folder = self.folder.parent
        damage.check_name(case_folder)
        # In this order, a save that lands meanwhile is no fault: its mark is made after its folder.
        beside = names_in(case_folder)
        names: list[str] = []
        faults = list(damage.folder_faults(case_folder, beside))
        if damage.REVISIONS in beside:
            faults += faults_reading(str(self.folder), lambda folder: names.extend(names_in(folder)))
        faults += unexpected(self.folder, (name for name in names if not _NUMBER.fullmatch(name.removesuffix(_LOST))))
        listed, intact = set(names), list[Revision]()
        for number in range(_last_number(case_folder, beside, names), 0, -1):
            name = f"{number:06d}"
            is_skipped = depth == "newest" and intact if name in listed else name + _LOST in listed
            if not is_skipped:
                faults += self._inspect_revision(number, depth, intact)
        return intact[::-1], faults

    def revision(self, number: int) -> Revision:
        return self._read_record(str(self.folder_of(number) / _REVISION_FILE), number)

    def labels(self, number: int, doubts: list[str] | None = None) -> Volume:
        """``doubts`` gains a sentence for each organ that has voxels of no sure side, which are not annotated."""
        return self.read_as_of(number, self.stored_path(number), doubts)

    def side_doubts(self, number: int) -> list[str]:
        """Those of ``labels``. It reads the voxels only if an organ was split since the revision was saved."""
        doubts: list[str] = []
        if self.conversion(number).split:
            self.labels(number, doubts)
        return doubts

    def read_as_of(self, number: int, path: Path, doubts: list[str] | None = None) -> Volume:
        """A label map that was written together with a revision."""
        conversion = self.conversion(number)
        return self.converted(read_labels(path, conversion.old), conversion, doubts)

    def converted(self, labels: Volume, conversion: Conversion, doubts: list[str] | None = None) -> Volume:
        return labels if conversion.keeps_values else conversion.labels(labels, self.side_evidence(), doubts)

    def conversion(self, number: int) -> Conversion:
        """From the scheme that a revision was saved under."""
        try:
            return self.schemes.conversion_from(scheme_of_revision(self.folder_of(number)))
        except FileNotFoundError:
            check_still_there(self.folder.parent)  # A share that has gone is the likelier cause.
            raise

    def conversion_key(self, number: int) -> str:
        """For a cache: all that a revision's labels depend on beside its file. Empty if they are as stored."""
        if (conversion := self.conversion(number)).keeps_values:
            return ""
        return f" in {self.schemes.identifier}" + " by header" * bool(
            conversion.split and self.side_evidence().trusts_header
        )

    def stored_path(self, number: int) -> Path:
        """Its values are those of the scheme that it was saved under."""
        return self.folder_of(number) / _LABELS_FILE

    def labels_path(self, number: int) -> Path:
        """A file with the current scheme's values: the stored one, or else a copy that may be deleted."""
        if not (key := self.conversion_key(number)):
            return self.stored_path(number)
        digest = hashlib.sha256(self.stored_path(number).read_bytes() + key.encode()).hexdigest()[:16]
        path = self.schemes.project_folder / _CONVERTED / f"{self.case_name}-{digest}.nii.gz"
        if not path.exists():
            labels = self.labels(number)
            try:
                path.parent.mkdir(exist_ok=True)  # Without parents: they would rebuild a vanished share locally.
                write_labels(path, labels, self.scheme)
            except OSError:  # A project that is read-only can still be scored on.
                write_labels(path := home_folder() / _CONVERTED / path.name, labels, self.scheme)
        return path

    def save(self, revision: Revision, labels: Volume) -> Revision:
        """Always keeps the labels. After a collision the case is in progress, so that someone compares the two."""

        def beside_others(newer: list[Revision]) -> Revision:
            rivals = [other for other in newer if other.is_a_persons or other.state != State.DRAFTED]
            return replace(revision, state=State.IN_PROGRESS, collided_with=rivals[-1].number) if rivals else revision

        return self._append(revision.parent, labels, beside_others)

    def save_if_current(self, revision: Revision, labels: Volume) -> Revision:
        """For what must not land on unseen work: a draft, a verdict, an import."""
        return self.save_after(revision.parent, revision, labels)

    def save_after(
        self, latest_seen: int, revision: Revision, labels: Volume, check: Callable[[], None] = lambda: None
    ) -> Revision:
        """``check`` may refuse at the last moment, once the labels are written aside."""
        self.latest()  # What is damaged is unseen too.

        def alone(newer: list[Revision]) -> Revision:
            if newer:
                raise OvertakenError(f"{self.case_name} was saved by {newer[-1].author} meanwhile; open it again.")
            check()
            return revision

        return self._append(latest_seen, labels, alone)

    def restore(self, number: int, latest_seen: int, author: str) -> Revision:
        """An earlier revision's labels as the newest."""
        return self.save_if_current(self.revision(number).restoring(author, latest_seen), self.labels(number))

    def note_lost(self, number: int) -> None:
        self.folder.mkdir(exist_ok=True)
        self.folder_of(number).with_suffix(_LOST).touch()

    def folder_of(self, number: int) -> Path:
        return self.folder / f"{number:06d}"

    def _append(self, parent: int, labels: Volume, settle: Callable[[list[Revision]], Revision]) -> Revision:
        self.folder.mkdir(exist_ok=True)  # Without parents: they would rebuild a vanished share on the local disk.
        with folder_aside(self.folder_of(parent + 1)) as partial:
            write_labels(partial / _LABELS_FILE, labels, self.scheme)
            while True:
                last = self.last_number()  # First, so that a save in between takes the number and is not overlooked.
                newer = [self.revision(number) for number in self.numbers() if number > parent]
                revision = replace(settle(newer), number=last + 1)
                if revision.needs_format_2:
                    self.upgrade_format()
                record = revision.to_json()
                record |= {} if self.schemes.identifier == FIRST else {_SCHEME_FIELD: self.schemes.identifier}
                write_json(partial / _REVISION_FILE, record)
                if commit_folder(partial, self.folder_of(revision.number)):
                    self._mark_saved(revision.number)
                    return revision

    def _mark_saved(self, number: int) -> None:
        case_folder = self.folder.parent
        with suppress(OSError):  # The revision is safe; only its loss could go unnoticed.
            (case_folder / f"saved-{number:06d}").touch()
            for name in names_in(case_folder):
                if (match := damage.SAVED.fullmatch(name)) and int(match[1]) < number:
                    (case_folder / name).unlink(missing_ok=True)

    def _names(self) -> list[str]:
        try:
            return names_in(self.folder)
        except (FileNotFoundError, NotADirectoryError):
            if not self.folder.parent.is_dir():  # A share that has gone must not look like an unlabelled case.
                raise
            return []

    def _whole(self, depth: Depth) -> list[Revision]:
        revisions, faults = self.inspect(depth)
        if faults:
            raise DamagedCaseError(str(faults[0]))
        return revisions

    def _inspect_revision(self, number: int, depth: Depth, intact: list[Revision]) -> list[Fault]:
        """Adds it to ``intact`` if it is."""
        folder, names = f"{self.folder}/{number:06d}", list[str]()

        def check_labels(path: str) -> None:
            if not damage.has_its_full_length(path) or depth == "voxels":
                scheme = self.scheme
                with suppress(DamagedCaseError, FileNotFoundError):  # The record's own fault is found next.
                    scheme = self.schemes.any_scheme(scheme_of_revision(Path(folder)))
                read_labels(path, scheme)

        faults = (
            faults_reading(folder, lambda path: names.extend(names_in(path)), number)
            or faults_reading(f"{folder}/{_LABELS_FILE}", check_labels, number)
            or faults_reading(
                f"{folder}/{_REVISION_FILE}", lambda path: intact.append(self._read_record(path, number)), number
            )
        )
        return faults + unexpected(folder, set(names) - {_LABELS_FILE, _REVISION_FILE})

    def _read_record(self, path: str, number: int) -> Revision:
        stored = read_json(path)
        scheme = stored.pop(_SCHEME_FIELD, FIRST)
        with suppress(KeyError, OverflowError, TypeError, ValueError):
            datetime.fromisoformat(stored["time"]).astimezone()
            if (revision := from_json(Revision, stored)).number == number and isinstance(scheme, str):
                is_current = scheme == self.schemes.identifier
                return revision if is_current else revision.converted(self.schemes.conversion_of_names(scheme))
        raise DamagedCaseError(str(Fault(Path(path), "is damaged")))


def scheme_of_revision(folder: Path) -> str:
    """The identifier of the scheme that the revision in a folder was saved under."""
    with suppress(AbdomenCTError):
        if isinstance(identifier := read_json(folder / _REVISION_FILE).get(_SCHEME_FIELD, FIRST), str):
            return identifier
    raise DamagedCaseError(str(Fault(folder / _REVISION_FILE, "is damaged")))


def _last_number(case_folder: Path, beside: list[str], names: list[str]) -> int:
    """From the names in the case's folder and in that of its revisions."""
    numbers = [int(name[:6]) for name in names if _NUMBER.fullmatch(name.removesuffix(_LOST))]
    return max([damage.last_saved(case_folder, beside), *numbers])
