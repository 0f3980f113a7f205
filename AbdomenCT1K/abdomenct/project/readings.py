"""Each rater's own labels of a case, and who may see what.

A reading has a folder inside its case's, with the same parts. So whatever works on a ``Case`` works on a ``Reading``,
and finds only that rater's revisions, notes, verdicts, claims and unsaved work.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.names import cell_key, some_of
from abdomenct.core.progress import Progress
from abdomenct.core.volume import Volume
from abdomenct.project import damage
from abdomenct.project.claims import ClaimedError
from abdomenct.project.history import Depth
from abdomenct.project.project import Case
from abdomenct.project.revisions import FINISHED_STATES, Revision, lineage
from abdomenct.project.team_records import Exclusion, Rater, TeamRecords, Unblinding, one_line, read_team_record

STALE_CONSENSUS = "Its readings have changed since its consensus; 'abdomenct project consensus' makes a new one."


class BeingReadError(ClaimedError):
    """Nobody sees a case's labels while its raters are at work."""


def rater_key(name: str) -> str:
    """The name of a rater's folder. Their own name may hold anything, and be typed in any letter case."""
    return hashlib.sha256(cell_key(one_line(name)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Reading(Case):
    key: str

    @property
    def case(self) -> Case:
        return Case(self.project, self.name)

    @cached_property
    def folder(self) -> Path:
        return self.case.folder / damage.READINGS / self.key

    @property
    def storage_name(self) -> str:
        return f"{self.name}@{self.key}"

    @cached_property
    def record(self) -> dict[str, Any]:
        return self.case.record

    @property
    def exclusion(self) -> Exclusion | None:
        return self.case.exclusion

    def damage(self, depth: Depth = "all") -> str:
        return super().damage(depth) if self.exists else str(damage.Fault(self.folder, "is missing"))

    def scan_fingerprint(self, scan: Volume | None = None) -> str:
        return self.case.scan_fingerprint(scan)

    @property
    def is_labelled(self) -> bool:
        return self.case.is_labelled


@dataclass(frozen=True)
class ReadingState:
    reading: Reading
    rater: Rater
    latest: Revision | None
    damage: str = ""

    @property
    def name(self) -> str:
        return self.rater.name

    @property
    def is_finished(self) -> bool:
        return bool(self.latest and self.latest.state in FINISHED_STATES)


@dataclass(frozen=True)
class Readings:
    """A case's, as they were when it was read. Most cases have none."""

    active: Sequence[ReadingState] = ()  # By their raters' names.
    withdrawn: Sequence[ReadingState] = ()

    @classmethod
    def of(cls, case: Case, depth: Depth = "all", records: TeamRecords | None = None) -> "Readings":
        # The records first: each is written after its folder, so a reading that begins meanwhile is not a lost one.
        raters = {rater_key(rater.name): rater for rater in (records or case.records).raters}
        for key in set(damage.reading_keys(case.folder)) - raters.keys():
            raters[key] = _rater_in(Reading(case.project, case.name, key))
        states = [_state(Reading(case.project, case.name, key), rater, depth) for key, rater in raters.items()]
        states.sort(key=lambda state: cell_key(state.name))
        return cls(*([state for state in states if state.rater.is_withdrawn == out] for out in (False, True)))

    @property
    def all(self) -> list[ReadingState]:
        return [*self.active, *self.withdrawn]

    @property
    def names(self) -> list[str]:
        return [state.name for state in self.active]

    @property
    def awaited(self) -> list[str]:
        """The raters who have not finished."""
        return [state.name for state in self.active if not state.is_finished]

    @property
    def are_complete(self) -> bool:
        """Whether a consensus can be made."""
        return len(self.active) > 1 and not self.awaited

    @property
    def numbers(self) -> dict[str, int]:
        """Each reading's newest revision, by its rater's key."""
        return {state.reading.key: state.latest.number if state.latest else 0 for state in self.active}

    def by(self, person: str, withdrawn_too: bool = False) -> ReadingState | None:
        states = self.all if withdrawn_too else self.active
        return next((state for state in states if state.reading.key == rater_key(person)), None)

    def is_stale(self, consensus: Revision | None) -> bool:
        return bool(consensus and consensus.consensus_of != self.numbers)


def consensus_in(revisions: list[Revision]) -> Revision | None:
    """The consensus that a case's newest labels are, or were made from."""
    return next((revision for revision in lineage(revisions) if revision.consensus_of), None)


def as_seen_by(case: Case, person: str) -> Case:
    """This person's reading while they are blind, and otherwise the case."""
    readings = Readings.of(case, "newest")
    own = readings.by(person)
    return own.reading if own and readings.awaited else case


def to_open(case: Case, person: str, as_rater: bool = True) -> Case:
    """A rater's own reading, or else the case. Its labels may be one rater's, so it is refused until all have read."""
    readings = Readings.of(case, "newest")
    if as_rater and (own := readings.by(person)):
        return own.reading
    if readings.by(person) or (readings.awaited and not consensus_in(case.history.all())):
        check_not_being_read(case, f" You work as '{person}'.")
    return case


def awaited_raters(case: Case) -> list[str]:
    return Readings.of(case, "newest").awaited if case.has_readings else []


def check_not_being_read(case: Case, hint: str = "") -> None:
    """For whatever is about to show the case's own labels."""
    if awaited := awaited_raters(case):
        raise BeingReadError(
            f"{case.name} awaits the blind reading of {', '.join(awaited)}, so its labels are not shown; "
            f"wait, or withdraw that reading.{hint}"
        )


def warn_of_unfused_readings(cases: Iterable[Case], progress: Progress) -> None:
    """For work that takes the cases' own labels."""
    stale, waiting = [], []
    for case in (case for case in cases if case.has_readings):
        readings, consensus = Readings.of(case, "newest"), consensus_in(case.history.all())
        stale += [case.name] * readings.is_stale(consensus)
        waiting += [case.name] * bool(readings.active and not consensus)
    if stale:
        progress.warn(f"The readings of these cases have changed since their consensus: {some_of(stale)}.")
    if waiting:
        progress.warn(
            "These cases have raters but no consensus, so only labels that they had before their readings count: "
            f"{some_of(waiting)}."
        )


def note_unblinded(case: Case, person: str) -> None:
    """A rater is about to see others' labels. What they change in their reading from now on is not blind."""
    own = Readings.of(case, "newest").by(person, withdrawn_too=True)
    if own and not own.damage and own.reading.records.unblinding is None:
        with suppress(OSError):  # Where nothing can be written, the reading cannot change either.
            own.reading.records.add(Unblinding(own.latest.number if own.latest else 0, author=person))


def with_readings(cases: Iterable[Case]) -> list[Case]:
    """Each case, and after it its readings."""
    return [
        each
        for case in cases
        for each in (case, *(Reading(case.project, case.name, key) for key in damage.reading_keys(case.folder)))
    ]


def rater_names(everyones: Iterable[Readings]) -> list[str]:
    """Each in one spelling."""
    spellings = {cell_key(name): name for readings in everyones for name in readings.names}
    return [spellings[key] for key in sorted(spellings)]


def _rater_in(reading: Reading) -> Rater:
    with suppress(AbdomenCTError, OSError):  # Otherwise the reading is damaged, and says so.
        return read_team_record(Rater, f"{reading.folder}/{damage.READING_FILE}")
    return Rater(f"unknown rater {reading.key}", author="")


def _state(reading: Reading, rater: Rater, depth: Depth) -> ReadingState:
    try:
        return ReadingState(reading, rater, reading.history.latest(depth))
    except (AbdomenCTError, OSError):
        cause = reading.damage(depth) or f"{reading.folder} was changing; try again."
        return ReadingState(reading, rater, None, f"The reading of {rater.name} is unreadable. {cause}")
