"""Batch mode's commands. Each does what a button of the panel does."""

from argparse import ArgumentParser
from dataclasses import fields
from typing import Any

from abdomenct.benchmarks.catalogue import BENCHMARKS
from abdomenct.benchmarks.table import SHOWN_METRICS, ResultsTable
from abdomenct.core.progress import Progress
from AbdomenCT1KBenchmarkLib.logic.evaluating import EvaluationRequest
from AbdomenCT1KBenchmarkLib.logic.launch import known_runs
from AbdomenCT1KBenchmarkLib.logic.starting import BenchmarkRequest, TrainingRequest, start_run
from AbdomenCT1KBenchmarkLib.logic.watching import Following, look_at
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.work import AsyncJob, ThreadJob

_REQUESTS: dict[str, Any] = {"run": BenchmarkRequest, "train": TrainingRequest, "evaluate": EvaluationRequest}


def start_command(argv: list[str], engine: Engine) -> AsyncJob:
    given = {name: value for name, value in vars(_parser().parse_args(argv)).items() if value is not None}
    action, detach, dry_run = given.pop("action"), given.pop("detach", False), given.pop("dry_run", False)
    if action == "status":
        return ThreadJob(lambda progress: _tell_status(given.get("folder"), progress))
    if action == "cancel":
        return ThreadJob(lambda _progress: look_at(given["folder"]).cancel())
    if action == "resume":
        starting = look_at(given["folder"]).resume(engine)
    else:
        request = _REQUESTS[action](**given)
        if action == "evaluate" or dry_run:
            work: AsyncJob = request.start_plan(engine) if dry_run else request.start(engine)
            return work
        starting = start_run(request.folder, request.arguments, engine)
    return starting if detach else Following(starting)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="batch.py")
    actions = parser.add_subparsers(dest="action", required=True)
    parsers = {name: actions.add_parser(name) for name in (*_REQUESTS, "resume", "cancel", "status")}
    special: dict[str, dict[str, Any]] = {
        "name": {"choices": BENCHMARKS},
        "settings": {"action": "append"},
        "predictions": {"action": "append"},
        "slurm": {"nargs": "?", "const": ""},
    }
    for name, request in _REQUESTS.items():
        for field in fields(request):
            is_needed = field.name in ("name", "project", "reference", "prediction")
            flags = [field.name] if is_needed else [f"--{field.name.replace('_', '-')}"]
            how = special.get(field.name, {"type": field.type})
            parsers[name].add_argument(*(["-o"] if field.name == "output" else []), *flags, **how)
    for name in ("resume", "cancel", "status"):
        parsers[name].add_argument("folder", nargs="?" if name == "status" else None)
    for name in ("run", "train", "resume"):
        parsers[name].add_argument("--detach", action="store_true")
    parsers["run"].add_argument("--dry-run", action="store_true")
    return parser


def _tell_status(folder: str | None, progress: Progress) -> None:
    for run in map(look_at, [folder] if folder else known_runs()):
        progress.result(f"{run.folder}: {run.status.state}, {run.status.fraction:.0%}. {run.status.message}".strip())
        if folder:
            for step in run.steps:
                progress.result(f"  {step.name}: {step.status.state}. {step.status.message}".rstrip())
            if run.benchmark and (table := ResultsTable.of(run.benchmark)).organs:
                for metric in SHOWN_METRICS:
                    progress.result(table.text(metric))
