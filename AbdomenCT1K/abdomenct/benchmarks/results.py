"""Turning finished steps into a run's results: their scores, submissions and installed models."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from abdomenct.benchmarks.experiments import Experiment, slug
from abdomenct.benchmarks.labelling import ApplyCrf
from abdomenct.benchmarks.record import RECORD_FILE, RESULTS_FOLDER, SUMMARY_FILES, BenchmarkRun, Result
from abdomenct.benchmarks.scoring import OwnPredictions
from abdomenct.core.files.atomic import atomic_file, atomic_folder
from abdomenct.core.files.names import some_of
from abdomenct.core.files.swapping import swapping_files
from abdomenct.models.nnunet.folder import NnUNetFolder
from abdomenct.models.record import ModelRecord
from abdomenct.models.store import is_installed, model_folder
from abdomenct.training.steps import Train


def is_finished(trial: Experiment, run: BenchmarkRun) -> bool:
    return all(step.place(run.steps).is_finished for step in trial.goals)


def results_of(run: BenchmarkRun, trials: list[Experiment]) -> list[Result]:
    return [_result(trial, run) for trial in trials if is_finished(trial, run)]


def publish(
    run: BenchmarkRun, trials: list[Experiment], report: Callable[[BenchmarkRun], None] | None = None
) -> BenchmarkRun:
    """The run with exactly the finished trials as its results. The files that differ are replaced together."""
    finished = [(trial, _result(trial, run)) for trial in trials if is_finished(trial, run)]
    current = {(result.folder, result.step) for _, result in finished}
    stale = [result for result in run.results if (result.folder, result.step) not in current]
    outgoing = [_under(run, path(result)) for result in stale for path in (run.scores_path, run.submission_path)]
    earlier, run = run, replace(run, results=[result for _, result in finished])
    if report or run.results != earlier.results:
        outgoing += SUMMARY_FILES

    def is_kept(path: Path) -> bool:
        return path.exists() and _under(run, path) not in outgoing

    for trial, result in finished:
        if trial.training:
            _install(trial.training, result, run)
    with swapping_files(run.folder / RECORD_FILE, lambda: outgoing) as folder:
        new = replace(run, folder=folder)
        for trial, result in finished:
            if trial.scoring:  # Also where it is kept, for the report to read.
                path, text = run.scores_path(result), trial.scoring.outcome(run.steps)["scores.csv"]
                with atomic_file(new.scores_path(result)) as partial:
                    partial.write_bytes(path.read_bytes() if is_kept(path) else text.encode())
            if result.has_submission and not is_kept(run.submission_path(result)):
                with atomic_file(new.submission_path(result)) as partial, zipfile.ZipFile(partial, "w") as archive:
                    for prediction in result.predictions.values():
                        archive.write(run.folder / prediction, Path(prediction).name)
        if report:
            report(new)
        new.write()
    for result in stale:
        with suppress(OSError):  # The user may keep files there.
            (run.folder / result.folder).rmdir()
    return run


def _result(trial: Experiment, run: BenchmarkRun) -> Result:
    if isinstance(labels := trial.predictions, OwnPredictions):
        predictions = {case: str(path) for case, path in labels.paths.items()}
    else:
        predictions = {it.name: _under(run, labels.labels_path(run.steps, it.name)) for it in trial.test.members}
    outcome = trial.scoring.outcome(run.steps) if trial.scoring else {"caveats": [], "failed_cases": []}
    revisions = {case.name: case.revision for case in trial.scoring.references} if trial.scoring else {}
    count = len(trial.test.members)
    if len(revisions) < count and any(member.revision for member in trial.test.members):
        lacking = f"{count - len(revisions)} of {count} test cases have no labels of its organs"
        outcome["caveats"].append(f"{lacking}, and are in no mean.")
    if unreadable := list(trial.test.unreadable):
        outcome["caveats"].append(f"These test cases cannot be read, and are in no mean: {some_of(unreadable)}.")
    title = trial.candidate.title if trial.candidate else ""
    return Result(
        trial.name,
        trial.method,
        f"{RESULTS_FOLDER}/{slug(trial.name)}",
        trial.goals[-1].folder,
        trial.organs,
        predictions,
        revisions,
        has_submission=trial.withholds_labels,
        # Named for its inputs, so that another recipe or other labels never replace a model that someone drafts with.
        model=f"{run.benchmark}-{slug(title)}-{trial.training.folder[-6:]}" if trial.training else "",
        model_title=title,
        model_folder=_under(run, trial.training.model_folder(run.steps)) if trial.training else "",
        with_crf=isinstance(labels, ApplyCrf),
        trained_on=trial.trained_on,
        caveats=[*(trial.candidate.caveats if trial.candidate else ()), *outcome["caveats"]],
        failed_cases=outcome["failed_cases"],
    )


def _under(run: BenchmarkRun, path: Path) -> str:
    return path.relative_to(run.folder).as_posix()


def _install(training: Train, result: Result, run: BenchmarkRun) -> None:
    if is_installed(result.model):
        return
    source = training.model_folder(run.steps)
    record = ModelRecord.read(source)
    description = f"{record.description}, as '{result.model_title}' of the {run.benchmark} benchmark"
    with atomic_folder(model_folder(result.model)) as partial:
        NnUNetFolder(source).copy_to(partial)
        replace(record, description=description).write(partial)
