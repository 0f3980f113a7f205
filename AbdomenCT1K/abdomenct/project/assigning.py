"""Giving cases to people."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from abdomenct.core.errors import UsageError
from abdomenct.core.files.names import cell_key, some_of
from abdomenct.core.progress import Progress, keeps_warnings
from abdomenct.core.request import called_with
from abdomenct.project.project import Case, Outcome, current_person, included_cases, open_project, whole_cases
from abdomenct.project.requests import AssignCasesRequest, UnassignCasesRequest
from abdomenct.project.standing import Standing, is_among
from abdomenct.project.team_records import Assignment, one_line


@dataclass(frozen=True)
class Assigned(Outcome):
    by_person: dict[str, list[str]] = field(default_factory=dict)  # The cases that each was given now.


@keeps_warnings
@called_with(AssignCasesRequest)
def assign_cases(request: AssignCasesRequest) -> Assigned:
    """Shares ``cases`` evenly among ``people``, whoever had them. Whoever of them has begun a case keeps it.

    Without ``cases``, it shares out the unfinished ones that have nobody, so that all end with as many to do.
    """
    people, progress = _names(request.people), request.progress
    for name in people:
        if "," in name:
            progress.warn(f"'{name}' counts as one person; for several, unassign these cases and repeat --to.")
    cases = included_cases(open_project(request.folder).named_cases(request.cases), progress)
    standings, failed = _standings(cases, progress)
    chosen, loads = list(standings), Counter[str]()
    if request.cases is None:
        unfinished = [case for case in standings if standings[case].needs_labelling]
        loads.update(cell_key(name) for case in unfinished for name in standings[case].assigned)
        chosen = [case for case in unfinished if not standings[case].assigned]
        begun = {case: name for case in chosen if (name := standings[case].annotator) and not is_among(name, people)}
        if begun:
            listed = some_of([f"{case.name} ({name})" for case, name in begun.items()])
            progress.warn(f"These cases stay with the people who began them, unless you name them: {listed}.")
        chosen = [case for case in chosen if case not in begun]

    def keeper(case: Case) -> str:
        return next((name for name in people if is_among(name, [standings[case].annotator])), "")

    assigned = Assigned(failed=failed, by_person={name: [] for name in people})
    for index, case in enumerate(sorted(chosen, key=lambda case: not keeper(case))):  # The rest then even it out.
        progress.update(f"Assigning {case.name}", index / len(chosen))
        person = keeper(case) or min(people, key=lambda name: loads[cell_key(name)])
        loads[cell_key(person)] += 1
        if list(standings[case].assigned) != [person]:
            case.records.add(Assignment([person], standings[case].revision, author=request.person or current_person()))
        assigned.cases.append(case.name)
        assigned.by_person[person].append(case.name)
    return assigned


@keeps_warnings
@called_with(UnassignCasesRequest)
def unassign_cases(request: UnassignCasesRequest) -> Outcome:
    """Frees ``cases``, or the unfinished ones of ``people``, for anyone: also those that a person has only begun."""
    if request.cases is None and request.people is None:
        raise UsageError("Say which cases to unassign, with --case or --from.")
    leaving, progress = None if request.people is None else _names(request.people), request.progress
    standings, failed = _standings(open_project(request.folder).named_cases(request.cases), progress)
    freed = Outcome(failed=failed)
    for index, (case, standing) in enumerate(standings.items()):
        progress.update(f"Unassigning {case.name}", index / len(standings))
        people = standing.people if standing.needs_labelling else standing.assigned
        staying = [name for name in people if leaving and not is_among(name, leaving)]
        if staying != list(people) and (standing.needs_labelling or request.cases is not None):
            case.records.add(Assignment(staying, standing.revision, author=request.person or current_person()))
            freed.cases.append(case.name)
    return freed


def _names(people: Sequence[str]) -> list[str]:
    names = [one_line(name) for name in ([people] if isinstance(people, str) else people)]
    if not (names and all(names)):
        raise UsageError("A person's name is missing; give each name as that person types it in Slicer.")
    return [name for index, name in enumerate(names) if not is_among(name, names[:index])]


def _standings(cases: list[Case], progress: Progress) -> tuple[dict[Case, Standing], list[str]]:
    """With the names of the damaged cases, which have none."""
    standings = {case: Standing.of(case, case.history.latest("newest")) for case in whole_cases(cases, progress)}
    return standings, [case.name for case in cases if case not in standings]
