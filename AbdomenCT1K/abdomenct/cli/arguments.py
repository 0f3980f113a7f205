"""What the commands' parsers share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from abdomenct.cli.printers import PRINTERS
from abdomenct.core.progress import Progress
from abdomenct.models.catalogue import DEFAULT_MODEL
from abdomenct.training.presets import PRESETS

Commands = Any  # argparse does not export the type of add_subparsers().
Run = Callable[[Namespace, Progress], bool]  # True if all the work was done.


def add_command(commands: Commands, name: str, summary: str, run: Run) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.add_argument(
        "--progress", choices=PRINTERS, default="text", help="json: one event a line; none: only results"
    )
    parser.set_defaults(run=run)
    return parser


def add_group(commands: Commands, name: str, summary: str) -> Commands:
    return commands.add_parser(name, help=summary).add_subparsers(required=True, metavar="ACTION")


def add_model_choice(parser: ArgumentParser) -> None:
    parser.add_argument("--model", metavar="NAME_OR_FOLDER", default=DEFAULT_MODEL, help="default: %(default)s")
    parser.add_argument("--locator", metavar="NAME|none", help="the coarse model that finds the organs first")


def add_draft_options(parser: ArgumentParser) -> None:
    """``draft_options`` reads the answers."""
    summary = "the scans' true orientation: a code such as LPS, auto for what the anatomy shows, or header"
    parser.add_argument("--orientation", metavar="CODE|auto|header", help=summary)
    parser.add_argument("--no-postprocessing", action="store_true", help="keep every component that the model finds")


def draft_options(arguments: Namespace) -> dict[str, Any]:
    return {"orientation": arguments.orientation, "postprocessing": not arguments.no_postprocessing}


def add_scheme(parser: ArgumentParser) -> None:
    summary = "abdomenct1k (default), flare22, or a JSON or ITK-SNAP file"
    parser.add_argument("--scheme", metavar="NAME_OR_FILE", help=summary)


def add_computers(parser: ArgumentParser) -> None:
    """Where a run's steps go. ``computers`` reads the answers."""
    add_device(parser)
    parser.add_argument("--jobs", type=int, metavar="N", help="steps at a time; default: one for each GPU")
    summary = "run the steps on Slurm, with sbatch's options, e.g. partition=gpu time=4:00:00"
    parser.add_argument("--slurm", nargs="*", action="extend", metavar="KEY=VALUE", help=summary)


def computers(arguments: Namespace) -> dict[str, Any]:
    pairs = [setting.partition("=") for setting in arguments.slurm or ()]
    slurm = None if arguments.slurm is None else {key: value for key, _, value in pairs}
    return {"device": arguments.device, "jobs": arguments.jobs, "slurm": slurm}


def add_preset(parser: ArgumentParser) -> None:
    parser.add_argument("--preset", choices=PRESETS, help="default: quick with a CUDA GPU, otherwise cpu")
    parser.add_argument("--epochs", type=int, metavar="N", help="in place of the preset's number")


def add_device(parser: ArgumentParser) -> None:
    summary = "default: auto, a GPU that works, or else the CPU"
    parser.add_argument("--device", choices=("auto", "cpu", "cuda", "mps"), default="auto", help=summary)
