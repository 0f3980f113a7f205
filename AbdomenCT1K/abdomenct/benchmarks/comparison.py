"""Scoring the models of several benchmark runs on one test set."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from abdomenct.benchmarks.cases import benchmark_cases
from abdomenct.benchmarks.catalogue import COMPARISON, Benchmark
from abdomenct.benchmarks.experiments import Experiment, ModelUnderTest, model_experiments
from abdomenct.benchmarks.leakage import matching_cases, refuse_leakage
from abdomenct.benchmarks.record import BenchmarkRun, read_run
from abdomenct.benchmarks.requests import CompareRequest
from abdomenct.benchmarks.runner import check_request, new_record, run_experiments
from abdomenct.benchmarks.settings import read_settings
from abdomenct.benchmarks.splits import choose_splits
from abdomenct.core.errors import UsageError
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.jobs.runner import ExecutionConfig
from abdomenct.models.catalogue import NO_LOCATOR
from abdomenct.models.model import open_model
from abdomenct.project.project import open_project
from abdomenct.training.predict_step import ExistingModel

_COMPARISON = Benchmark(COMPARISON, "Common test set", ("test",), {})


def compare_benchmarks(
    project: Path | str,
    runs: Sequence[Path | str],
    output: Path | str,
    *,
    settings: Path | str | None = None,
    tolerance_mm: float = PAPER_TOLERANCE_MM,
    dry_run: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    slurm: Mapping[str, str] | None = None,
    progress: Progress = NO_LISTENER,
) -> BenchmarkRun:
    """The test set is the project's ``test`` split, or that of ``settings``. Nothing is trained."""
    output, opened = Path(output).resolve(), open_project(project)
    check_request(output, COMPARISON, tolerance_mm)
    files, compared = [Path(settings).resolve()] if settings else [], [read_run(folder) for folder in runs]
    chosen, cases = read_settings(files, _COMPARISON), benchmark_cases(opened, progress.part(0, 0))
    tests = choose_splits(_COMPARISON, opened, cases, chosen, progress)

    experiments: list[Experiment] = []
    names = [run.folder.name for run in compared]
    for run in compared:
        # The last result of a model is the one with the CRF, if there is one.
        models = {result.model_folder: result for result in run.results if result.model_folder}
        if not models:
            raise UsageError(f"{run.folder} has no finished model; let its run finish.")
        if not run.is_finished:
            progress.warn(f"{run.folder} has not finished, so only the models that it has by now are compared.")
        name = run.folder.name + (f" {run.identifier}" if names.count(run.folder.name) > 1 else "")
        matching = matching_cases(run, cases)
        for folder, result in models.items():
            title, model = f"{name}: {result.model_title}", open_model(result.model, run.folder / folder)
            trained_on = (case for trained in result.trained_on for case in matching.get(trained, ()))
            refuse_leakage(trained_on, (case for test in tests for case in test.cases), title)
            existing = ExistingModel.of(model, str(run.folder / folder), NO_LOCATOR, [model.fingerprint])
            tested = ModelUnderTest(title, existing, model.in_scheme(opened.scheme).scheme, tests, result.with_crf)
            experiments += model_experiments(tested, result.method, opened.scheme, tolerance_mm)

    request = CompareRequest(project, runs, output, settings, tolerance_mm, device=device, jobs=jobs, slurm=slurm)
    run = new_record(request, COMPARISON, opened, {"tolerance_mm": tolerance_mm, "files": chosen.texts}, tests)
    execution = ExecutionConfig.choose(device, jobs, slurm, progress)
    return run_experiments(run, experiments, experiments, execution, dry_run, progress)
