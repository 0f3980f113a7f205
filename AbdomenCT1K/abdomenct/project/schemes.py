"""A project's label schemes: the one that it was made with, and each that it has changed to since.

No change touches a revision. Each revision names the scheme that it was saved under, and is converted as it is read.
As with revisions, a change is committed by renaming a folder, so of two people who change at once only one succeeds.
"""

import os
import re
import uuid
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import check_still_there, commit_folder, folder_aside
from abdomenct.core.files.records import PROJECT_FILE, NewerFormatError, parse_record, read_record, write_record
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.core.scheme_conversion import Conversion
from abdomenct.project.damage import names_in
from abdomenct.project.team_records import TeamRecord

FORMAT_VERSION = 1
FIRST = ""  # The identifier of the scheme that the project was made with.
_FOLDER, _CHANGE_FILE = "schemes", "change.json"


class UnknownSchemeError(NewerFormatError):
    """Labels that are sound, but whose values cannot be understood here."""


@dataclass(frozen=True)
class SchemeChange(TeamRecord):
    scheme: LabelScheme
    # Not its number, which another change would take if this one were lost, and so give its labels another meaning.
    identifier: str = field(default_factory=lambda: uuid.uuid4().hex[:12])


@dataclass(frozen=True)
class Schemes:
    """As they were when the project was opened."""

    project_folder: Path
    first: LabelScheme
    changes: tuple[SchemeChange, ...] = ()
    _conversions: dict[str, Conversion] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def current(self) -> LabelScheme:
        return self.changes[-1].scheme if self.changes else self.first

    @property
    def identifier(self) -> str:
        """The current scheme's."""
        return self.identifiers[-1]

    @property
    def identifiers(self) -> list[str]:
        return [FIRST, *(change.identifier for change in self.changes)]

    @property
    def is_outdated(self) -> bool:
        """Whether someone has changed the scheme since. It costs one look, and a share that has gone says no."""
        return os.path.exists(self.project_folder / _FOLDER / f"{len(self.changes) + 1:06d}")  # noqa: PTH110

    def as_stored(self) -> "Schemes":
        """With the changes that are in the project's folder now."""
        folder = self.project_folder / _FOLDER
        try:
            numbers = [int(name) for name in names_in(folder) if re.fullmatch("[0-9]{6}", name)]
        except FileNotFoundError:
            check_still_there(self.project_folder / PROJECT_FILE)
            numbers = []
        paths = [folder / f"{number:06d}" / _CHANGE_FILE for number in range(1, max(numbers, default=0) + 1)]
        if lost := [path for path in paths if not path.exists()]:
            raise AbdomenCTError(f"{lost[0]} is missing; let any syncing finish, or restore it from a good copy.")
        changes = (parse_record(SchemeChange, read_record(path, FORMAT_VERSION), path) for path in paths)
        return replace(self, changes=tuple(changes))

    def until(self, identifier: str) -> "Schemes":
        """As they were while that one was current."""
        return replace(self, changes=self.changes[: self._index(identifier)])

    def changed_to(self, scheme: LabelScheme, person: str) -> "Schemes":
        """Nothing is stored until ``commit``."""
        return replace(self, changes=(*self.changes, SchemeChange(scheme, author=person)))

    def commit(self) -> None:
        """Stores the last change."""
        change, folder = self.changes[-1], self.project_folder / _FOLDER / f"{len(self.changes):06d}"
        check_still_there(self.project_folder / PROJECT_FILE)
        with folder_aside(folder) as partial:
            write_record(partial / _CHANGE_FILE, FORMAT_VERSION, asdict(change) | {"scheme": change.scheme.to_json()})
            if not commit_folder(partial, folder):
                raise AbdomenCTError(
                    f"Someone changed the scheme of {self.project_folder} meanwhile; look at it, and try again."
                )

    def conversion_from(self, identifier: str) -> Conversion:
        """To the current scheme. One that is later is refused: saved again, its labels would lack the new organs."""
        if identifier not in self._conversions:
            self._conversions[identifier] = Conversion.through(self._all[self._index(identifier) :])
        return self._conversions[identifier]

    def conversion_of_names(self, identifier: str) -> Conversion:
        """From any scheme that the project has had, even one that a colleague chose since it was opened."""
        if identifier in self.identifiers:
            return self.conversion_from(identifier)
        return Conversion.through([self.any_scheme(identifier), self.current])

    def any_scheme(self, identifier: str) -> LabelScheme:
        return (self if identifier in self.identifiers else self.as_stored()).until(identifier).current

    def keeps_labels_of(self, identifier: str) -> bool:
        """Whether no value and no name has changed since that scheme, and no organ was added."""
        if identifier not in self.identifiers:
            return False
        conversion = self.conversion_from(identifier)
        return conversion.keeps_values and _names(conversion.old) == _names(conversion.new)

    def lasting_name(self, organ: Organ) -> str:
        """For a file about an organ: the value that it first had, which no renaming or renumbering changes."""
        for number, identifier in enumerate(self.identifiers[:-1]):
            conversion = self.conversion_from(identifier)
            for old in conversion.sources(organ):
                if conversion.is_same(old, organ):
                    return _numbered(number, old)
        return _numbered(len(self.changes), organ)

    @property
    def _all(self) -> list[LabelScheme]:
        return [self.first, *(change.scheme for change in self.changes)]

    def _index(self, identifier: str) -> int:
        if identifier in self.identifiers:
            return self.identifiers.index(identifier)
        if identifier in self.as_stored().identifiers:
            raise UnknownSchemeError(f"The label scheme of {self.project_folder} has changed; open the project again.")
        raise UnknownSchemeError(
            f"{self.project_folder / _FOLDER} lacks the label scheme {identifier}, under which some labels were saved; "
            "let any syncing finish, or restore that folder from a good copy."
        )


def _names(scheme: LabelScheme) -> list[tuple[int, str]]:
    return [(organ.value, organ.name) for organ in scheme.organs]


def _numbered(scheme_number: int, organ: Organ) -> str:
    return f"{scheme_number}.{organ.value}" if scheme_number else str(organ.value)
