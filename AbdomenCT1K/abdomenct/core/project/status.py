"""How far a project has come."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from abdomenct.core.project.project import open_project
from abdomenct.core.project.revisions import State


@dataclass
class PersonStatus:
    cases_by_state: Counter[str] = field(default_factory=Counter)  # Of the cases that they have saved or judged.
    seconds_spent: float = 0.0


@dataclass(frozen=True)
class Status:
    cases_by_state: dict[str, int]
    people: dict[str, PersonStatus]
    collisions: list[str]


def project_status(folder: Path | str) -> Status:
    status = Status(dict.fromkeys(map(str, State), 0), defaultdict(PersonStatus), [])
    for case in open_project(folder).cases():
        revisions = case.history.all()
        state = str(revisions[-1].state if revisions else State.UNLABELLED)
        status.cases_by_state[state] += 1
        if revisions and revisions[-1].collided_with:
            status.collisions.append(case.name)
        worked = [it for it in revisions if it.is_a_persons]
        for author in {revision.author for revision in worked}:
            status.people[author].cases_by_state[state] += 1
        for revision in worked:
            status.people[revision.author].seconds_spent += revision.seconds_spent
    return status
