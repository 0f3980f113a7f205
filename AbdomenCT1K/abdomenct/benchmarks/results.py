"""Writing the results of finished experiments: their scores, submissions and installed models."""

import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from abdomenct.benchmarks.catalogue import COMPARISON, METHODS, OWN, STOCK_TRAINER
from abdomenct.benchmarks.experiments import Experiment, slug
from abdomenct.benchmarks.label_steps import ApplyCrf
from abdomenct.benchmarks.record import (
    RECORD_FILE,
    RESULT_TABLES,
    RESULTS_FOLDER,
    SUBMISSION_FILE,
    SUMMARY_FILES,
    BenchmarkRun,
    Result,
)
from abdomenct.benchmarks.scoring import OwnPredictions
from abdomenct.core.files.atomic import atomic_file, write_whole
from abdomenct.core.files.names import some_of
from abdomenct.core.files.swapping import swapping_files
from abdomenct.core.wording import counted
from abdomenct.models.nnunet.folder import NnUNetFolder
from abdomenct.models.record import ModelRecord
from abdomenct.models.store import copy_model, is_installed, model_folder
from abdomenct.project.schemes import FIRST
from abdomenct.training.presets import PRESETS
from abdomenct.training.steps import Train

RECIPE_SETTINGS = ("preset", "seed")


def standing_results(earlier: BenchmarkRun, run: BenchmarkRun, experiments: list[Experiment]) -> list[Result]:
    """The earlier results that this start does not plan, and that are still comparable with those that it does.

    Those are the other methods of a user, and every result if this start trains nothing. None of their code is read.
    """

    def shared(*settings: str) -> bool:
        before = {"scheme": FIRST} | earlier.settings  # Earlier releases could not change it.
        return all(json.dumps(before.get(key)) == json.dumps(run.settings.get(key)) for key in settings)

    splits = [[(split.kind, split.name, split.cases) for split in each.roles] for each in (earlier, run)]
    if run.benchmark == COMPARISON or splits[0] != splits[1] or not shared("tolerance_mm", "scheme", "lesions"):
        return []
    names, methods = {each.name for each in experiments}, {each.method for each in experiments}
    is_comparable = "preset" not in run.settings or shared(*RECIPE_SETTINGS)
    return [
        result
        for result in earlier.results
        if result.step and result.name not in names
        if result.method == OWN or (is_comparable and result.method not in methods)
        if run.scores_path(result).exists() or not result.revisions
        if run.submission_path(result).exists() or not result.has_submission
    ]


def finished_results(run: BenchmarkRun, experiments: list[Experiment], standing: list[Result]) -> list[Result]:
    """The user's methods come last, in the order in which they joined."""
    results = [*standing, *(_result(each, run) for each in experiments if each.is_finished(run.steps))]
    joined = {name: place for place, name in enumerate(dict.fromkeys(map(_method_of, (*run.results, *results))))}
    return sorted(results, key=lambda result: -1 if result.method in METHODS else joined[_method_of(result)])


def _method_of(result: Result) -> str:
    return result.name if result.method == OWN else result.method


def write_results(
    run: BenchmarkRun,
    experiments: list[Experiment],
    standing: list[Result],
    report: Callable[[BenchmarkRun], None] | None = None,
) -> BenchmarkRun:
    """The run with exactly the finished and the standing results. The files that differ are replaced together."""
    results, by_name = finished_results(run, experiments, standing), {each.name: each for each in experiments}
    current = {(result.folder, result.step) for result in results}
    stale = [result for result in run.results if (result.folder, result.step) not in current]
    outgoing = [f"{result.folder}/{name}" for result in stale for name in (*RESULT_TABLES, SUBMISSION_FILE)]
    if report or results != run.results:
        outgoing += SUMMARY_FILES
    run = replace(run, results=results)

    def is_kept(path: Path) -> bool:
        return path.exists() and _under(run, path) not in outgoing

    for result in results:
        if result.model and result not in standing and not is_installed(result.model):
            _install_model(result, run)
    with swapping_files(run.folder / RECORD_FILE, lambda: outgoing) as folder:
        new = replace(run, folder=folder)
        for result in results:
            scoring = None if result in standing else by_name[result.name].scoring
            outcome = scoring.outcome(run.steps) if scoring else {}
            for name in RESULT_TABLES:
                if is_kept(path := run.folder / result.folder / name):  # For the report to read.
                    write_whole(folder / result.folder / name, path.read_bytes())
                elif name in outcome:
                    write_whole(folder / result.folder / name, outcome[name].encode())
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
        predictions = {case: str(path) for case, path in labels.files.paths.items()}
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
    # Named for its inputs, so that another recipe or other labels never replace a model that someone drafts with.
    model = f"{run.benchmark}-{slug(title)}-{training.folder[-6:]}" if training else ""
    if training and training.prepared.method:
        caveats += _caveats_of_own_training(training, experiment.method, run)
        model = "" if NnUNetFolder(training.model_folder(run.steps)).needs_own_code else model
    return Result(
        experiment.name,
        experiment.method,
        f"{RESULTS_FOLDER}/{slug(experiment.name)}",
        experiment.goals[-1].folder,
        experiment.organs,
        predictions,
        revisions,
        has_submission=tested is not None and any(case.revision is None for case in cases),
        model=model,
        model_title=title,
        model_folder=_under(run, training.model_folder(run.steps)) if training else "",
        with_crf=isinstance(labels, ApplyCrf),
        trained_on=experiment.trained_on,
        caveats=caveats,
        failed_cases=outcome["failed_cases"],
    )


def _caveats_of_own_training(training: Train, method: str, run: BenchmarkRun) -> Iterator[str]:
    """Where its comparison with the baseline is not like for like."""
    trained, preset = ModelRecord.read(training.model_folder(run.steps)).training, training.preset
    if (length := (trained["epochs"], trained["batches_per_epoch"])) != (preset.epochs, preset.batches_per_epoch):
        yield (
            f"Its trainer chose {counted(length[0], 'epoch')} of {counted(length[1], 'batch', 'es')}, where the "
            f"baseline has {preset.epochs} of {preset.batches_per_epoch}."
        )
    if PRESETS[preset.name].small_network and method != STOCK_TRAINER:
        yield (
            f"The {preset.name} preset's baseline has its own optimiser and augmentation; for a row with nnU-Net's, "
            f"run --trainer {STOCK_TRAINER}."
        )


def _under(run: BenchmarkRun, path: Path) -> str:
    return path.relative_to(run.folder).as_posix()


def _install_model(result: Result, run: BenchmarkRun) -> None:
    source = run.folder / result.model_folder
    record = ModelRecord.read(source)
    description = f"{record.description}, as '{result.model_title}' of the {run.benchmark} benchmark"
    copy_model(NnUNetFolder(source), replace(record, description=description), model_folder(result.model))
