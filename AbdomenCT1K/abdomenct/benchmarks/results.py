"""Writing the results of finished experiments: their scores, submissions and installed models."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from abdomenct.benchmarks.experiments import Experiment, slug
from abdomenct.benchmarks.label_steps import ApplyCrf
from abdomenct.benchmarks.record import RECORD_FILE, RESULTS_FOLDER, SUMMARY_FILES, BenchmarkRun, Result
from abdomenct.benchmarks.scoring import OwnPredictions
from abdomenct.core.files.atomic import atomic_file, atomic_folder, write_whole
from abdomenct.core.files.names import some_of
from abdomenct.core.files.swapping import swapping_files
from abdomenct.models.nnunet.folder import NnUNetFolder
from abdomenct.models.record import ModelRecord
from abdomenct.models.store import is_installed, model_folder


def finished_results(run: BenchmarkRun, experiments: list[Experiment]) -> list[Result]:
    return [_result(experiment, run) for experiment in experiments if experiment.is_finished(run.steps)]


def write_results(
    run: BenchmarkRun, experiments: list[Experiment], report: Callable[[BenchmarkRun], None] | None = None
) -> BenchmarkRun:
    """The run with exactly the finished experiments as its results. The files that differ are replaced together."""
    results, by_name = finished_results(run, experiments), {experiment.name: experiment for experiment in experiments}
    current = {(result.folder, result.step) for result in results}
    stale = [result for result in run.results if (result.folder, result.step) not in current]
    outgoing = [_under(run, path(result)) for result in stale for path in (run.scores_path, run.submission_path)]
    if report or results != run.results:
        outgoing += SUMMARY_FILES
    run = replace(run, results=results)

    def is_kept(path: Path) -> bool:
        return path.exists() and _under(run, path) not in outgoing

    for result in results:
        if result.model and not is_installed(result.model):
            _install_model(result, run)
    with swapping_files(run.folder / RECORD_FILE, lambda: outgoing) as folder:
        new = replace(run, folder=folder)
        for result in results:
            if scoring := by_name[result.name].scoring:  # Also where it is kept, for the report to read.
                path, text = run.scores_path(result), scoring.outcome(run.steps)["scores.csv"]
                write_whole(new.scores_path(result), path.read_bytes() if is_kept(path) else text.encode())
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


def _result(experiment: Experiment, run: BenchmarkRun) -> Result:
    cases, scoring, tested, training = experiment.test.cases, experiment.scoring, experiment.tested, experiment.training
    if isinstance(labels := experiment.predictions, OwnPredictions):
        predictions = {case: str(path) for case, path in labels.paths.items()}
    else:
        predictions = {case.name: _under(run, labels.labels_path(run.steps, case.name)) for case in cases}
    outcome = scoring.outcome(run.steps) if scoring else {"caveats": [], "failed_cases": []}
    revisions = {case.name: case.revision for case in scoring.references} if scoring else {}
    caveats = [*(tested.caveats if tested else ()), *outcome["caveats"]]
    if (unscored := len(cases) - len(revisions)) and any(case.revision for case in cases):
        caveats.append(f"{unscored} of {len(cases)} test cases have no labels of its organs, and are in no mean.")
    if unreadable := list(experiment.test.unreadable):
        caveats.append(f"These test cases cannot be read, and are in no mean: {some_of(unreadable)}.")
    title = tested.title if tested else ""
    return Result(
        experiment.name,
        experiment.method,
        f"{RESULTS_FOLDER}/{slug(experiment.name)}",
        experiment.goals[-1].folder,
        experiment.organs,
        predictions,
        revisions,
        has_submission=tested is not None and any(case.revision is None for case in cases),
        # Named for its inputs, so that another recipe or other labels never replace a model that someone drafts with.
        model=f"{run.benchmark}-{slug(title)}-{training.folder[-6:]}" if training else "",
        model_title=title,
        model_folder=_under(run, training.model_folder(run.steps)) if training else "",
        with_crf=isinstance(labels, ApplyCrf),
        trained_on=experiment.trained_on,
        caveats=caveats,
        failed_cases=outcome["failed_cases"],
    )


def _under(run: BenchmarkRun, path: Path) -> str:
    return path.relative_to(run.folder).as_posix()


def _install_model(result: Result, run: BenchmarkRun) -> None:
    source = run.folder / result.model_folder
    record = ModelRecord.read(source)
    description = f"{record.description}, as '{result.model_title}' of the {run.benchmark} benchmark"
    with atomic_folder(model_folder(result.model)) as partial:
        NnUNetFolder(source).copy_to(partial)
        replace(record, description=description).write(partial)
