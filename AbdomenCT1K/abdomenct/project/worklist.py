"""A project's cases in the order that one person works through them."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime

from abdomenct.core.errors import AbdomenCTError, describe, legible
from abdomenct.core.files.records import read_cache
from abdomenct.project.autosaves import cases_with_autosaves
from abdomenct.project.project import Case, Project
from abdomenct.project.revisions import UNREADABLE, Depth

HEADINGS = ("Case", "State", "By", "Saved", "Note")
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
    """It reads every case when made or refreshed. Moving through it reads none."""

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
        self.shown = [name for name in ordered if _matches(self.rows[name], view.state, words)]
        # The whole order is kept, since a case that was just submitted may no longer be among those shown.
        self._ordered = ordered
        self._place = {name: place for place, name in enumerate(ordered)}
        self.row_number = {name: number for number, name in enumerate(self.shown)}

    def following(self, step: int = 1) -> Iterator[str]:
        """The shown cases after the current one, or with a step of -1 before it."""
        start = self._place.get(self.current, -1 if step > 0 else len(self._ordered))
        places = range(start + step, len(self._ordered) if step > 0 else -1, step)
        return (self._ordered[place] for place in places if self._ordered[place] in self.row_number)

    def move_to(self, name: str) -> None:
        self.current = name
        self.project.write_cache(self._position_file, asdict(_Position(name, self.view, self.person)))

    def _row(self, case: Case, has_unsaved_work: bool, depth: Depth) -> Row:
        row = dict.fromkeys(HEADINGS, "") | {"Case": case.name, "State": "unlabelled"}
        try:
            latest, holder, columns = case.history.latest(depth), case.claimed_by, case.columns
        except (AbdomenCTError, OSError) as error:  # One damaged case must not hide the others.
            row |= case.columns | {"State": UNREADABLE, "Note": describe(error)}
            return {heading: legible(cell) for heading, cell in row.items()}
        notes = [f"open by {holder}"] if holder not in ("", self.person) else []
        notes += ["unsaved work"] if has_unsaved_work else []
        if latest:
            saved = datetime.fromisoformat(latest.time).astimezone().strftime("%Y-%m-%d %H:%M")
            by = latest.author if latest.is_a_persons else latest.model or "import"
            row |= {"State": str(latest.state), "By": by, "Saved": saved}
            notes += [f"collides with revision {latest.collided_with}"] if latest.collided_with else []
            notes += [latest.comment] if latest.comment else []
        return row | {"Note": "; ".join(notes)} | columns


def _matches(row: Row, state: str, words: list[str]) -> bool:
    # Not the time of saving, whose digits would match any case's number.
    text = " ".join(cell for heading, cell in row.items() if heading != "Saved").casefold()
    return state in ("", row["State"]) and all(word in text for word in words)


def _natural(text: str) -> list[str | int]:
    """Puts case_2 before case_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text.casefold()))]
