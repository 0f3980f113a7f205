"""A case's history: numbered folders that never change once they exist.

A revision is written aside and then renamed to the next number. Renaming a folder onto a full one fails on every file
system, network shares included, so two writers can never take the same number and no lock is needed.
"""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files import read_labels, write_labels
from abdomenct.core.files.atomic import folder_aside, sync_folder
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Volume

_REVISION_FILE = "revision.json"
_LABELS_FILE = "labels.nii.gz"


class State(StrEnum):
    UNLABELLED = "unlabelled"
    DRAFTED = "drafted"
    IN_PROGRESS = "in progress"
    SUBMITTED = "submitted"
    APPROVED = "approved"
    SENT_BACK = "sent back"


FINISHED_STATES = (State.SUBMITTED, State.APPROVED)


class Origin(StrEnum):
    """Where the voxels came from. A draft that a person submits untouched is still a model's."""

    IMPORTED = "imported"
    MODEL = "model"
    EDITED = "edited"


@dataclass(frozen=True)
class Revision:
    author: str
    state: State
    origin: Origin
    annotated_organs: list[str]
    parent: int = 0  # The revision that the work started from; 0 for none.
    model: str = ""  # The model whose draft these labels are, or began as.
    model_fingerprint: str = ""
    seconds_spent: float = 0.0
    comment: str = ""
    # For each organ, the slices along k, j and i of the scan that a person drew, corrected or marked as right.
    drawn_slices: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    collided_with: int = 0  # Someone else's revision that arrived between ``parent`` and this one.
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    from_file: bool = False  # This very revision was read in from a data set.
    number: int = 0  # Given when it is stored.

    @property
    def is_a_persons(self) -> bool:
        """Whether someone drew or judged it, and did not just start a model or an import."""
        return not self.from_file and (self.state != State.DRAFTED or self.parent > 0)


class OvertakenError(AbdomenCTError):
    """The case has a newer revision than the one that the request was about."""


@dataclass(frozen=True)
class History:
    case_name: str
    folder: Path
    scheme: LabelScheme

    def numbers(self) -> list[int]:
        try:
            return sorted(int(name) for name in os.listdir(self.folder) if name.isdecimal())  # noqa: PTH208
        except FileNotFoundError:
            if not self.folder.parent.is_dir():  # A share that has gone must not look like an unlabelled case.
                raise
            return []

    def all(self) -> list[Revision]:
        return [self.revision(number) for number in self.numbers()]

    def latest(self) -> Revision | None:
        numbers = self.numbers()
        return self.revision(numbers[-1]) if numbers else None

    def revision(self, number: int) -> Revision:
        path = self._folder_of(number) / _REVISION_FILE
        stored = read_json(path)
        try:
            return Revision(state=State(stored.pop("state")), origin=Origin(stored.pop("origin")), **stored)
        except (KeyError, TypeError, ValueError) as error:
            raise AbdomenCTError(f"{path} is damaged ({error}); restore it from a good copy.") from error

    def labels_path(self, number: int) -> Path:
        return self._folder_of(number) / _LABELS_FILE

    def labels(self, number: int) -> Volume:
        return read_labels(self.labels_path(number), self.scheme)

    def save(self, revision: Revision, labels: Volume) -> Revision:
        """Always keeps the labels. After a collision the case is in progress, so that someone compares the two."""

        def beside_others(newer: list[Revision]) -> Revision:
            rivals = [other for other in newer if other.is_a_persons or other.state != State.DRAFTED]
            return replace(revision, state=State.IN_PROGRESS, collided_with=rivals[-1].number) if rivals else revision

        return self._append(revision.parent, labels, beside_others)

    def save_if_current(self, revision: Revision, labels: Volume) -> Revision:
        """For what must not land on unseen work: a draft, a verdict, an import."""

        def alone(newer: list[Revision]) -> Revision:
            if newer:
                raise OvertakenError(f"{self.case_name} was saved by {newer[-1].author} meanwhile; open it again.")
            return revision

        return self._append(revision.parent, labels, alone)

    def restore(self, number: int, latest_seen: int, author: str) -> Revision:
        """An earlier revision's labels as the newest."""
        old = self.revision(number)
        state = State.DRAFTED if old.origin == Origin.MODEL else State.IN_PROGRESS
        revision = Revision(
            author,
            state,
            old.origin,
            old.annotated_organs,
            latest_seen,
            old.model,
            old.model_fingerprint,
            comment=f"Restored revision {number}",
            drawn_slices=old.drawn_slices,
        )
        return self.save_if_current(revision, self.labels(number))

    def _append(self, parent: int, labels: Volume, settle: Callable[[list[Revision]], Revision]) -> Revision:
        self.folder.mkdir(exist_ok=True)  # Without parents: they would rebuild a vanished share on the local disk.
        with folder_aside(self._folder_of(parent + 1)) as partial:
            write_labels(partial / _LABELS_FILE, labels, self.scheme)
            while True:
                numbers = self.numbers()
                newer = [self.revision(number) for number in numbers if number > parent]
                revision = replace(settle(newer), number=max(numbers, default=0) + 1)
                write_json(partial / _REVISION_FILE, asdict(revision))
                sync_folder(partial)
                try:
                    partial.rename(self._folder_of(revision.number))
                except OSError:
                    if not self._folder_of(revision.number).exists():
                        raise
                else:
                    sync_folder(self.folder)
                    return revision

    def _folder_of(self, number: int) -> Path:
        return self.folder / f"{number:06d}"
