"""``abdomenct project``."""

from argparse import Namespace

import abdomenct
from abdomenct.cli.arguments import Commands, add_command, add_group
from abdomenct.core.progress import Progress


def add_commands(commands: Commands) -> None:
    actions = add_group(commands, "project", "make a project of scans and labels")
    init = add_command(actions, "init", "make a project; the scans stay where they are", _init)
    init.add_argument("folder", metavar="DIR")
    init.add_argument("--images", metavar="DIR", required=True)
    init.add_argument("--labels", metavar="DIR", help="label files named like their scans")
    init.add_argument("--cases", metavar="CSV", help="a table with a 'case' column, and any others such as 'split'")
    init.add_argument("--scheme", metavar="NAME_OR_FILE", help="abdomenct1k (default), flare22 or a JSON file")


def _init(arguments: Namespace, progress: Progress) -> bool:
    project = abdomenct.init_project(
        arguments.folder, arguments.images, arguments.labels, arguments.cases, arguments.scheme, progress
    )
    cases = project.cases()
    labelled = sum(1 for case in cases if case.labels_path)
    progress.result(
        f"{arguments.folder}: {len(cases)} cases, {labelled} labelled.", cases=len(cases), labelled=labelled
    )
    return True
