"""Running one of the paper's benchmarks."""

from dataclasses import asdict, replace
from pathlib import Path

from abdomenct.benchmarks.cases import benchmark_cases
from abdomenct.benchmarks.catalogue import BASELINE, IMPROVED, choose_benchmark
from abdomenct.benchmarks.downloads import project_of
from abdomenct.benchmarks.experiments import OWN, Experiment, model_experiments, own_experiments
from abdomenct.benchmarks.leakage import refuse_leakage
from abdomenct.benchmarks.protocols import PROTOCOLS
from abdomenct.benchmarks.protocols.setup import Setup
from abdomenct.benchmarks.record import BenchmarkRun
from abdomenct.benchmarks.requests import BenchmarkRequest
from abdomenct.benchmarks.runner import checked_output, new_record, run_experiments
from abdomenct.benchmarks.settings import read_settings
from abdomenct.benchmarks.splits import choose_splits
from abdomenct.core.errors import UsageError
from abdomenct.core.request import called_with
from abdomenct.jobs.runner import ExecutionConfig
from abdomenct.training.presets import choose_preset, warn_if_slow


@called_with(BenchmarkRequest)
def run_benchmark(request: BenchmarkRequest) -> BenchmarkRun:
    """Runs in the folder ``output``, or resumes there. ``project`` may be a downloaded benchmark's folder.

    ``predictions`` holds a folder for each of your own methods. nnU-Net starts worker processes, so a script must call
    this under ``if __name__ == "__main__"``.
    """
    name, method, seed, progress = request.name, request.method, request.seed, request.progress
    benchmark, source = choose_benchmark(name, method), Path(request.project).resolve()
    output, tolerance_mm = checked_output(request, name), request.tolerance_mm
    files = [request.settings] if isinstance(request.settings, Path | str) else request.settings
    chosen = read_settings(files, benchmark)
    if request.rounds is not None:
        if "rounds" not in benchmark.options or request.rounds < 1:
            raise UsageError("Only semi has rounds, and 1 or more; correct or leave out --rounds.")
        chosen.rounds = request.rounds
    if not 0 <= seed < 2**32:
        raise UsageError(f"{seed} is not a seed; give a whole number from 0 to {2**32 - 1}.")
    execution = ExecutionConfig.choose(request.device, request.jobs, request.slurm, progress)
    recipe = choose_preset(request.preset, request.epochs, execution.device)

    opened = project_of(source, output / "project", progress.part(0, 0))
    splits = choose_splits(benchmark, opened, benchmark_cases(opened, progress.part(0, 0)), chosen, progress, seed)
    progress.update("Planning the steps")
    setup = Setup(splits, opened.scheme, chosen, recipe, seed)
    planned: dict[str, list[Experiment]] = {BASELINE: [], IMPROVED: []}
    for offered in benchmark.methods:
        for tested in PROTOCOLS[name](setup, offered == IMPROVED):
            planned[offered] += model_experiments(tested, offered, opened.scheme, tolerance_mm)
    shared = {experiment.name for experiment in planned[BASELINE]}
    experiments = planned[BASELINE] + [experiment for experiment in planned[IMPROVED] if experiment.name not in shared]
    if not experiments:
        raise UsageError(f"No source of {source} has the organs to train on; label some, or change single_organs.")
    by_name = {case.name: case for split in splits for case in split.cases}
    for experiment in experiments:
        refuse_leakage((by_name[case] for case in experiment.trained_on), experiment.test.cases, experiment.name)
    own = {title: Path(folder).resolve() for title, folder in (request.predictions or {}).items()}
    tests = [split for split in splits if split.kind in ("test", "source")]
    for title, folder in own.items():
        experiments += own_experiments(title, folder, tests, opened.scheme, tolerance_mm, progress)

    request = replace(
        request, project=source, settings=files, predictions=own, preset=recipe.name, epochs=recipe.epochs
    )
    recorded = {"method": method, "preset": asdict(recipe), "seed": seed, "tolerance_mm": tolerance_mm}
    recorded |= {option: getattr(chosen, option) for option in benchmark.options} | {"files": chosen.texts}
    run = new_record(request, name, opened, recorded, splits)
    warn_if_slow(recipe, execution.device, progress)
    wanted = planned[method] + [experiment for experiment in experiments if experiment.method == OWN]
    return run_experiments(run, experiments, wanted, execution, request.dry_run, progress)
