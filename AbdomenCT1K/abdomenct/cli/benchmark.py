"""``abdomenct benchmark``."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import abdomenct
from abdomenct.benchmarks.catalogue import BASELINE, BENCHMARKS, METHODS
from abdomenct.cli.arguments import Commands, add_command, add_computers, add_group, add_preset, computers
from abdomenct.core.errors import UsageError
from abdomenct.core.progress import Progress

if TYPE_CHECKING:
    from abdomenct.benchmarks.record import BenchmarkRun


def add_commands(commands: Commands) -> None:
    actions = add_group(commands, "benchmark", "run the paper's benchmarks, and compare them")

    parser = add_command(actions, "run", "run a benchmark to its table and plots, or resume it", _run)
    add = parser.add_argument
    add("name", metavar="NAME", choices=BENCHMARKS, help=", ".join(BENCHMARKS))
    add("project", metavar="PROJECT", help="a project, or a benchmark's folder as it was downloaded")
    add("--method", choices=METHODS, default=BASELINE, help="default: %(default)s, the paper's")
    add("--settings", metavar="FILE|paper", action="append", default=[], help="selects the splits; may be repeated")
    add("--predictions", metavar="NAME=DIR", action="append", default=[], help="score your own method beside them")
    add("--rounds", type=int, metavar="N", help="of semi; default: 2")
    add("--seed", type=int, metavar="N", default=0, help="of the trainings and of drawn cases; default: 0")
    add_preset(parser)
    _add_run_options(parser)

    parser = add_command(actions, "compare", "score the models of several runs on a common test set", _compare)
    parser.add_argument("project", metavar="PROJECT", help="holds the test set")
    parser.add_argument("runs", metavar="RUN", nargs="+", help="a benchmark run's folder")
    parser.add_argument("--settings", metavar="FILE", help="with the test split; default: the project's")
    _add_run_options(parser)

    parser = add_command(actions, "test-set", "choose the hardest cases and random ones as a test set", _test_set)
    add = parser.add_argument
    add("scores", metavar="SCORES", help="a baseline's scores.csv on the candidates, or its folder")
    add("-o", "--output", metavar="FILE", required=True, help="the settings file to write")
    add("--hardest", type=int, metavar="N", default=50, help="default: %(default)s")
    add("--random", type=int, metavar="N", default=50, help="default: %(default)s")
    add("--seed", type=int, metavar="N", default=0, help="of the random ones; default: %(default)s")


def _add_run_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="DIR", required=True, help="the run's folder; give it again to resume"
    )
    parser.add_argument("--tolerance", type=float, metavar="MM", default=1.0, help="of NSD; default: 1")
    parser.add_argument("--dry-run", action="store_true", help="only list the splits and steps, with estimates")
    add_computers(parser)


def _run(arguments: Namespace, progress: Progress) -> bool:
    predictions = {}
    for text in arguments.predictions:
        name, _, folder = text.partition("=")
        if not (name and folder) or name in predictions:
            raise UsageError(f"'{text}' is not a new NAME=DIR; give each method a name, as in mine=predictions.")
        predictions[name] = folder
    run = abdomenct.run_benchmark(
        arguments.name,
        arguments.project,
        arguments.output,
        arguments.method,
        settings=arguments.settings,
        preset=arguments.preset,
        epochs=arguments.epochs,
        rounds=arguments.rounds,
        seed=arguments.seed,
        tolerance_mm=arguments.tolerance,
        predictions=predictions,
        dry_run=arguments.dry_run,
        progress=progress,
        **computers(arguments),
    )
    return arguments.dry_run or _show(run, progress)


def _compare(arguments: Namespace, progress: Progress) -> bool:
    run = abdomenct.compare_benchmarks(
        arguments.project,
        arguments.runs,
        arguments.output,
        settings=arguments.settings,
        tolerance_mm=arguments.tolerance,
        dry_run=arguments.dry_run,
        progress=progress,
        **computers(arguments),
    )
    return arguments.dry_run or _show(run, progress)


def _test_set(arguments: Namespace, progress: Progress) -> bool:
    drawn = abdomenct.build_test_set(
        arguments.scores, arguments.output, arguments.hardest, arguments.random, arguments.seed
    )
    message = f"Wrote the hardest {len(drawn.hardest)} and a random {len(drawn.random)} to {arguments.output}."
    progress.result(message, hardest=drawn.hardest, random=drawn.random)
    return True


def _show(run: "BenchmarkRun", progress: Progress) -> bool:
    # These load numpy, which --help must not.
    from abdomenct.benchmarks.table import SHOWN_METRICS, ResultsTable
    from abdomenct.core.evaluation.run import REPORT_FILE

    table = ResultsTable.of(run)
    for metric in SHOWN_METRICS if table.results else ():
        progress.result(table.text(metric), metric=metric)
    for result in run.results:
        for caveat in result.caveats:
            progress.warn(f"{result.name}: {caveat}")
        if result.has_submission:
            path = run.submission_path(result)
            progress.result(f"The submission of '{result.name}' is {path}.", submission=str(path))
    if models := list(dict.fromkeys(result.model for result in run.results if result.model)):
        progress.result(f"Models to draft with: {', '.join(models)}.", models=models)
    progress.result(f"Wrote {run.folder / REPORT_FILE}.", report=str(run.folder / REPORT_FILE))
    if run.unreadable_cases:
        progress.error(f"The run left out what it could not read: {', '.join(run.unreadable_cases)}.")
    return not (run.unreadable_cases or any(result.failed_cases for result in run.results))
