"""A project's cases in the order that one person works through them."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime

from abdomenct.core.errors import AbdomenCTError, describe, legible
from abdomenct.core.files.names import cell_key
from abdomenct.core.files.records import read_cache
from abdomenct.project.autosaves import autosaves_of, cases_with_autosaves
from abdomenct.project.history import Depth
from abdomenct.project.project import Case, Project
from abdomenct.project.revisions import State
from abdomenct.project.standing import EXCLUDED, Need, Stage, Standing, is_among

ASSIGNED_TO = "Assigned to"
HEADINGS = ("Case", "State", ASSIGNED_TO, "Note", "By", "Saved")
MINE = "mine"  # In place of a state: the cases that are this person's.
Row = dict[str, str]


@dataclass(frozen=True)
class View:
    state: str = ""  # Empty shows every state.
    search: str = ""
    sort_by: str = "Case"
    descending: bool = False


@dataclass(frozen=True)
class _Position:
    """Where a person stopped."""

    case: str
    view: View
    person: str = ""


class Worklist:
    """It reads every case when made or refreshed. Moving through it reads only those that it may go to."""

    def __init__(self, project: Project, person: str) -> None:
        self.project = project
        self.person = person
        self._position_file = project.folder / "people" / f"{hashlib.sha256(person.encode()).hexdigest()[:16]}.json"
        position = read_cache(self._position_file, _Position) or _Position("", View())
        self.current = position.case  # The case that is open, or was last.
        self.view = position.view
        self.refresh()

    def refresh(self) -> None:
        cases = self.project.cases()
        unsaved = cases_with_autosaves(self.project, [case.name for case in cases])
        self.standings: dict[str, Standing] = {}
        self.rows = {case.name: self._row(case, case.name in unsaved, "newest") for case in cases}
        self.headings = list({heading: None for row in (HEADINGS, *self.rows.values()) for heading in row})
        self.show(self.view)

    def refresh_case(self, name: str) -> None:
        """Its row changes but stays in its place, so that Next goes on from there."""
        self.rows[name] = self._row(Case(self.project, name), bool(cases_with_autosaves(self.project, [name])), "all")

    def show(self, view: View) -> None:
        self.view = view
        words = view.search.casefold().split()
        ordered = sorted(
            self.rows, key=lambda name: _natural(self.rows[name].get(view.sort_by, "")), reverse=view.descending
        )
        self.shown = [
            name for name in ordered if self._has_state(name, view.state) and _has_words(self.rows[name], words)
        ]
        # The whole order is kept, since a case that was just submitted may no longer be among those shown.
        self._ordered = ordered
        self._place = {name: place for place, name in enumerate(ordered)}
        self.row_number = {name: number for number, name in enumerate(self.shown)}

    def following(self, step: int = 1) -> Iterator[str]:
        """The shown cases after the current one, or with a step of -1 before it. None of them is excluded."""
        start = self._place.get(self.current, -1 if step > 0 else len(self._ordered))
        places = range(start + step, len(self._ordered) if step > 0 else -1, step)
        names = (self._ordered[place] for place in places)
        return (name for name in names if name in self.row_number and self.standings[name].state != EXCLUDED)

    def needing(self, needs: Iterable[Need]) -> Iterator[str]:
        """The other shown cases that need this person, as they were last read: by need, and on from the current one.

        A case that is refreshed meanwhile comes up again if it now has a later need.
        """
        start = self._place.get(self.current, -1) + 1
        names = [name for name in self._ordered[start:] + self._ordered[:start] if name in self.row_number]
        return (name for need in needs for name in names if name != self.current and self.need_of(name) == need)

    def need_of(self, name: str) -> Need | None:
        return self.standings[name].need_of(self.person)

    def judged_since_read(self) -> list[str]:
        """This person's submitted cases that have a newer revision by now. It costs one look at each."""
        return [
            name
            for name, standing in self.standings.items()
            if standing.state == State.SUBMITTED
            and not standing.is_reading
            and is_among(self.person, standing.people)
            and Case(self.project, name).history.folder_of(standing.revision + 1).exists()
        ]

    def known_people(self) -> list[str]:
        """Whoever has opened a case or has one, each in one spelling."""
        positions = (read_cache(path, _Position) for path in self._position_file.parent.glob("*.json"))
        names = [name for standing in self.standings.values() for name in (*standing.people, *standing.readings.names)]
        names += [*(position.person for position in positions if position), self.person]
        return sorted({cell_key(name): name for name in names if name}.values(), key=cell_key)

    def move_to(self, name: str) -> None:
        self.current = name
        self.project.write_cache(self._position_file, asdict(_Position(name, self.view, self.person)))

    def _has_state(self, name: str, state: str) -> bool:
        standing = self.standings[name]
        return is_among(self.person, standing.people) if state == MINE else state in ("", standing.state)

    def _row(self, case: Case, has_unsaved_work: bool, depth: Depth) -> Row:
        """Notes the case's standing too."""
        row = dict.fromkeys(HEADINGS, "") | {"Case": case.name}
        try:
            latest, columns, records = case.history.latest(depth), case.columns, case.records
            standing, seen = Standing.of(case, latest, records), case
            assigned = [
                *standing.readings.names,
                *(standing.assigned if standing.consensus else ()),
            ] or standing.assigned
            if own := standing.readings.by(self.person):
                standing, seen, latest = standing.for_rater(own), own.reading, own.latest
                has_unsaved_work = bool(autosaves_of(seen))
            notes = [] if own and own.damage else (seen.records if own else records).notes
            holder = seen.claimed_by
            if standing.is_with_raters and standing.readings.awaited and not standing.consensus:
                latest, notes = None, []  # A rater who has mistyped their name must learn nothing either.
        except (AbdomenCTError, OSError) as error:  # One damaged case must not hide the others.
            standing = Standing()
            with suppress(AbdomenCTError, OSError):
                standing = Standing(EXCLUDED, exclusion=exclusion) if (exclusion := case.exclusion) else standing
            self.standings[case.name] = standing
            cause = standing.exclusion.reason if standing.exclusion else describe(error)
            row |= case.columns | {"State": standing.state, "Note": cause}
            return {heading: legible(cell) for heading, cell in row.items()}
        self.standings[case.name] = standing
        remarks = [standing.exclusion.reason] if standing.exclusion else []
        remarks += _remarks_on_readings(standing)
        remarks += [f"open by {holder}"] if holder not in ("", self.person) else []
        remarks += ["unsaved work"] if has_unsaved_work else []
        if latest:
            saved = datetime.fromisoformat(latest.time).astimezone().strftime("%Y-%m-%d %H:%M")
            source = "consensus" if latest.consensus_of else latest.model or "import"
            row |= {"By": latest.author if latest.is_a_persons else source, "Saved": saved}
            remarks += [f"collides with revision {latest.collided_with}"] if latest.collided_with else []
            remarks += [latest.comment] if latest.comment else []
        remarks += [note.text for note in reversed(notes) if not (latest and note.text in latest.comment)]
        row |= {"State": standing.state, ASSIGNED_TO: ", ".join(assigned), "Note": "; ".join(remarks)}
        return row | columns


def _remarks_on_readings(standing: Standing) -> list[str]:
    active, stage = standing.readings.active, standing.stage
    if stage is None:
        return []
    count = f"{len(active) - len(standing.readings.awaited)} of {len(active)} readings finished"
    return [*(state.damage for state in active if state.damage), count if stage == Stage.BEING_READ else stage]


def _has_words(row: Row, words: list[str]) -> bool:
    # Not the time of saving, whose digits would match any case's number.
    text = " ".join(cell for heading, cell in row.items() if heading != "Saved").casefold()
    return all(word in text for word in words)


def _natural(text: str) -> list[str | int]:
    """Puts case_2 before case_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text.casefold()))]
