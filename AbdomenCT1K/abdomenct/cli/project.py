"""``abdomenct project``."""

from typing import TYPE_CHECKING

import abdomenct
from abdomenct.cli.printers import summarise_cases
from abdomenct.core.progress import Progress
from abdomenct.inference.requests import DraftProjectRequest
from abdomenct.project import requests

if TYPE_CHECKING:
    from abdomenct.project.adding import Added


def init(request: requests.InitProjectRequest, progress: Progress) -> bool:
    return _report_added(abdomenct.init_project(request.folder, request.source(), request.scheme, progress), progress)


def add(request: requests.AddCasesRequest, progress: Progress) -> bool:
    return _report_added(abdomenct.add_cases(request.folder, request.source(request.replace), progress), progress)


def _report_added(added: "Added", progress: Progress) -> bool:
    cases, labelled = len(added.new_cases), len(added.labelled)
    progress.result(f"Added {cases} cases, and the labels of {labelled}.", cases=cases, labelled=labelled)
    return not added.failed


def check(request: requests.CheckProjectRequest, progress: Progress) -> bool:
    problems = abdomenct.check_project(request.folder, progress)
    progress.result(f"Problems found: {len(problems)}.", problems=len(problems))
    return not problems


def show_status(request: requests.ProjectStatusRequest, progress: Progress) -> bool:
    status = abdomenct.project_status(request.folder, progress)
    for state, count in status.cases_by_state.items():
        progress.result(f"{state:12}{count:6}", state=state, cases=count)
    for name, person in sorted(status.people.items()):
        counts = ", ".join(f"{count} {state}" for state, count in sorted(person.cases_by_state.items()))
        hours = person.seconds_spent / 3600
        progress.result(f"{name}: {counts}; {hours:.1f} h", person=name, cases=person.cases_by_state, hours=hours)
    if status.collisions:
        progress.warn(f"Two people saved these cases at once; compare their revisions: {', '.join(status.collisions)}.")
    return not status.damaged


def repair(request: requests.RepairProjectRequest, progress: Progress) -> bool:
    repaired = abdomenct.repair_project(**request.keywords, progress=progress)
    progress.result(f"Cases repaired: {len(repaired.cases)}.", cases=len(repaired.cases))
    return not repaired.failed


def draft(request: DraftProjectRequest, progress: Progress) -> bool:
    results = abdomenct.draft_project(**request.keywords, progress=progress)
    if not results:
        progress.warn("No case was drafted, since each has labels already.")
    return summarise_cases(results, progress)


def export(request: requests.ExportProjectRequest, progress: Progress) -> bool:
    exported = abdomenct.export_project(**request.keywords, progress=progress)
    progress.result(f"Exported {len(exported.cases)} cases to {request.output}.", cases=len(exported.cases))
    return not exported.failed
