"""``abdomenct project``."""

from argparse import ArgumentParser, Namespace
from typing import Any

import abdomenct
from abdomenct.cli.arguments import (
    Commands,
    Run,
    add_command,
    add_computers,
    add_draft_options,
    add_group,
    add_model_choice,
    add_scheme,
    computers,
    draft_options,
)
from abdomenct.cli.printers import summarise_cases
from abdomenct.core.progress import Progress

_STATES = ("drafted", "in-progress", "submitted", "approved", "sent-back")


def add_commands(commands: Commands) -> None:
    actions = add_group(commands, "project", "make, check, draft and export an annotation project")

    def add_action(name: str, summary: str, run: Run) -> ArgumentParser:
        parser = add_command(actions, name, summary, run)
        parser.add_argument("folder", metavar="DIR", help="the project's folder")
        return parser

    init = add_action("init", "make a project; the scans stay where they are", _init)
    add_scheme(init)
    add = add_action("add", "add cases, labels or columns, or find moved scans again", _add)
    for parser in (init, add):
        parser.add_argument("--images", metavar="DIR", required=True, help="a folder of scans, or a whole data set")
        parser.add_argument("--labels", metavar="DIR", help="label files named like their scans")
        parser.add_argument("--cases", metavar="CSV", help="a table with a 'case' column, and any others")
        parser.add_argument("--label-values", metavar="LABELS", help="such as totalsegmentator or 1=kidney,2=kidney")
        parser.add_argument("--organs", metavar="ORGAN,...", help="the annotated organs, or all; default: inferred")
        parser.add_argument("--state", choices=_STATES[:4], default="submitted", help="default: %(default)s")
    add.add_argument("--replace", action="store_true", help="let changed labels follow submitted or approved ones")
    add_action("check", "find faults in the scans and labels", _check)
    add_action("status", "count the cases by state and person", _status)
    repair = add_action("repair", "make damaged cases whole again; nothing is deleted", _repair)
    draft = add_action("draft", "segment the unlabelled cases with a model", _draft)
    for parser in (repair, draft):
        parser.add_argument("--case", dest="cases", metavar="NAME", action="append", help="only this; may be repeated")
    add_model_choice(draft)
    add_draft_options(draft)
    add_computers(draft)
    export = add_action("export", "write the labels for other tools", _export)
    export.add_argument("-o", "--output", required=True, help="a new folder; for volumes, a new .csv file")
    layouts = ("abdomenct1k", "nnunet", "seg-nrrd", "dicom-seg", "volumes")
    export.add_argument("--format", choices=layouts, default=layouts[0], help="default: %(default)s")
    export.add_argument("--state", choices=_STATES, action="append", help="default: submitted and approved")


def _source(arguments: Namespace, replace: bool = False) -> Any:
    state = arguments.state.replace("-", " ")
    return abdomenct.Source(
        arguments.images,
        arguments.labels,
        arguments.cases,
        arguments.label_values,
        arguments.organs,
        state,
        replace=replace,
    )


def _init(arguments: Namespace, progress: Progress) -> bool:
    return _report_added(
        abdomenct.init_project(arguments.folder, _source(arguments), arguments.scheme, progress), progress
    )


def _add(arguments: Namespace, progress: Progress) -> bool:
    return _report_added(
        abdomenct.add_cases(arguments.folder, _source(arguments, arguments.replace), progress), progress
    )


def _report_added(added: Any, progress: Progress) -> bool:
    cases, labelled = len(added.new_cases), len(added.labelled)
    progress.result(f"Added {cases} cases, and the labels of {labelled}.", cases=cases, labelled=labelled)
    return not added.failed


def _check(arguments: Namespace, progress: Progress) -> bool:
    problems = abdomenct.check_project(arguments.folder, progress)
    progress.result(f"Problems found: {len(problems)}.", problems=len(problems))
    return not problems


def _status(arguments: Namespace, progress: Progress) -> bool:
    status = abdomenct.project_status(arguments.folder, progress)
    for state, count in status.cases_by_state.items():
        progress.result(f"{state:12}{count:6}", state=state, cases=count)
    for name, person in sorted(status.people.items()):
        counts = ", ".join(f"{count} {state}" for state, count in sorted(person.cases_by_state.items()))
        hours = person.seconds_spent / 3600
        progress.result(f"{name}: {counts}; {hours:.1f} h", person=name, cases=person.cases_by_state, hours=hours)
    if status.collisions:
        progress.warn(f"Two people saved these cases at once; compare their revisions: {', '.join(status.collisions)}.")
    return not status.damaged


def _repair(arguments: Namespace, progress: Progress) -> bool:
    repaired = abdomenct.repair_project(arguments.folder, arguments.cases, progress)
    progress.result(f"Cases repaired: {len(repaired.cases)}.", cases=len(repaired.cases))
    return not repaired.failed


def _draft(arguments: Namespace, progress: Progress) -> bool:
    results = abdomenct.draft_project(
        arguments.folder,
        arguments.model,
        arguments.locator,
        cases=arguments.cases,
        progress=progress,
        **computers(arguments),
        **draft_options(arguments),
    )
    if not results:
        progress.warn("No case was drafted, since each has labels already.")
    return summarise_cases(results, progress)


def _export(arguments: Namespace, progress: Progress) -> bool:
    states = [state.replace("-", " ") for state in arguments.state or ("submitted", "approved")]
    exported = abdomenct.export_project(arguments.folder, arguments.output, arguments.format, states, progress)
    progress.result(f"Exported {len(exported.cases)} cases to {arguments.output}.", cases=len(exported.cases))
    return not exported.failed
