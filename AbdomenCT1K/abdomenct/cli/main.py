"""The entry point. It imports nothing heavy, so that ``--help`` is instant."""

import argparse
import contextlib
import os
import signal
import sys
from typing import NoReturn

import abdomenct
from abdomenct.cli import benchmark, evaluate, models, project, refine, running, screen
from abdomenct.cli.printers import PRINTERS
from abdomenct.core.errors import UsageError, describe
from abdomenct.core.progress import Event, Progress
from abdomenct.jobs import parent_watchdog

EXIT_DONE, EXIT_FAILED, EXIT_USAGE = 0, 1, 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.endswith(("required: COMMAND", "required: ACTION")):  # Whoever types that is asking what there is.
            self.exit(EXIT_USAGE, self.format_help())
        self.exit(EXIT_USAGE, f"Error: {message}; see '{self.prog} --help'.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="abdomenct", description="Segment the liver, kidneys, spleen and pancreas in CT.")
    parser.add_argument("--version", action="version", version=f"abdomenct {abdomenct.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for group in (running, refine, evaluate, models, project, screen, benchmark):
        group.add_commands(commands)
    return parser


def main(argv: list[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    printer, kinds = PRINTERS[arguments.progress](), set()

    def listen(event: Event) -> None:
        kinds.add(event.kind)
        printer(event)

    progress = Progress(listen)
    # A scheduler's or Slicer's request to stop then clears away partial files, as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    tied = (
        parent_watchdog.ending_with_parent()
        if os.environ.pop(parent_watchdog.VARIABLE, "")
        else contextlib.nullcontext()
    )
    try:
        with tied, contextlib.redirect_stdout(sys.stderr):  # What a library prints must not pass for a result.
            return EXIT_DONE if arguments.run(arguments, progress) and "error" not in kinds else EXIT_FAILED
    except KeyboardInterrupt:
        progress.error("Stopped; run the same command again to go on.")
        return EXIT_FAILED
    except BrokenPipeError:  # Whoever was reading has gone.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_FAILED
    except Exception as error:
        if os.environ.get("ABDOMENCT_TRACEBACK"):
            raise
        progress.error(describe(error))
        return EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILED
    finally:
        signal.signal(signal.SIGTERM, before)
