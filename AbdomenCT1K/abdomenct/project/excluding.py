"""Taking cases out of all work, and back in. Their labels and history stay."""

from collections.abc import Sequence
from pathlib import Path

from abdomenct.core.errors import UsageError
from abdomenct.core.progress import Progress, keeps_warnings
from abdomenct.core.request import called_with
from abdomenct.project.project import Outcome, current_person, open_project
from abdomenct.project.requests import ExcludeCasesRequest, IncludeCasesRequest
from abdomenct.project.team_records import Exclusion, one_line


@keeps_warnings
@called_with(ExcludeCasesRequest)
def exclude_cases(request: ExcludeCasesRequest) -> Outcome:
    """Every command then leaves them out, and names them with the reason. A damaged case can be excluded too."""
    if not (reason := one_line(request.reason)):
        raise UsageError("A case cannot be excluded without a reason; say what is wrong with it.")
    return _record(request.folder, request.cases, reason, request.person, request.progress)


@keeps_warnings
@called_with(IncludeCasesRequest)
def include_cases(request: IncludeCasesRequest) -> Outcome:
    """Each is then in the state that it had, and with the same people."""
    return _record(request.folder, request.cases, "", request.person, request.progress)


def _record(folder: Path | str, names: Sequence[str], reason: str, person: str, progress: Progress) -> Outcome:
    if names is None:
        raise UsageError("Say which cases, with --case.")
    cases, done = open_project(folder).named_cases(names), Outcome()
    for index, case in enumerate(cases):
        progress.update(f"{'Excluding' if reason else 'Including'} {case.name}", index / len(cases))
        if reason or case.exclusion:
            case.records.add(Exclusion(reason, author=person or current_person()))
            done.cases.append(case.name)
        else:
            progress.warn(f"{case.name} is not excluded.")
    return done
