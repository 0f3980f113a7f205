"""How far a project has come."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, describe
from abdomenct.core.progress import NO_LISTENER, Progress, WithWarnings, keeps_warnings
from abdomenct.project.project import open_project
from abdomenct.project.revisions import UNREADABLE, State


@dataclass
class PersonStatus:
    cases_by_state: Counter[str] = field(default_factory=Counter)  # Of the cases that they have saved or judged.
    seconds_spent: float = 0.0


@dataclass(frozen=True)
class Status(WithWarnings):
    cases_by_state: dict[str, int]
    people: dict[str, PersonStatus]
    collisions: list[str]
    damaged: dict[str, str] = field(default_factory=dict)  # Why each such case cannot be read.


@keeps_warnings
def project_status(folder: Path | str, progress: Progress = NO_LISTENER) -> Status:
    status = Status(dict.fromkeys(map(str, State), 0), defaultdict(PersonStatus), [])
    for case in open_project(folder).cases():
        try:
            revisions = case.history.all()
        except (AbdomenCTError, OSError) as error:
            status.damaged[case.name] = describe(error)
            status.cases_by_state[UNREADABLE] = len(status.damaged)
            progress.error(f"{case.name}: {describe(error)}", case=case.name)
            continue
        state = str(revisions[-1].state if revisions else State.UNLABELLED)
        status.cases_by_state[state] += 1
        if revisions and revisions[-1].collided_with:
            status.collisions.append(case.name)
        worked = [revision for revision in revisions if revision.is_a_persons]
        for author in {revision.author for revision in worked}:
            status.people[author].cases_by_state[state] += 1
        for revision in worked:
            status.people[revision.author].seconds_spent += revision.seconds_spent
    return status
