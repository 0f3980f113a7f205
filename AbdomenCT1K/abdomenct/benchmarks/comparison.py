"""Scoring the models of several benchmark runs on one test set."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from abdomenct.benchmarks.cases import BenchmarkCase, project_members
from abdomenct.benchmarks.catalogue import COMPARISON, Benchmark
from abdomenct.benchmarks.experiments import Candidate, trials_of
from abdomenct.benchmarks.leakage import refuse_leak
from abdomenct.benchmarks.record import BenchmarkRun, read_run
from abdomenct.benchmarks.runner import check_request, computer_arguments, conduct, new_record, show_roles
from abdomenct.benchmarks.settings import read_settings
from abdomenct.benchmarks.splits import choose_roles
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM
from abdomenct.core.patients.columns import stored_keys
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.jobs.runner import ExecutionConfig
from abdomenct.models.catalogue import NO_LOCATOR
from abdomenct.models.model import open_model
from abdomenct.project.patients import project_patients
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
    """The test set is the project's ``test`` split, or the test role of ``settings``. Nothing is trained."""
    output, opened = Path(output).resolve(), open_project(project)
    check_request(output, COMPARISON, tolerance_mm)
    files, compared = [Path(settings).resolve()] if settings else [], [read_run(folder) for folder in runs]
    chosen, members = read_settings(files, _COMPARISON), project_members(opened, progress.part(0, 0))
    tests = choose_roles(_COMPARISON, opened, members, chosen, progress=progress)
    show_roles(tests, progress)

    trials, names = [], [run.folder.name for run in compared]
    for run in compared:
        # The last result of a model is the one with the CRF, if there is one.
        models = {result.model_folder: result for result in run.results if result.model_folder}
        if not models:
            raise UsageError(f"{run.folder} has no finished model; let its run finish.")
        if not run.is_finished:
            progress.warn(f"{run.folder} has not finished, so only the models that it has by now are compared.")
        name = run.folder.name + (f" {run.identifier}" if names.count(run.folder.name) > 1 else "")
        behind = _members_behind(run, members)
        for folder, result in models.items():
            title, model = f"{name}: {result.model_title}", open_model(result.model, run.folder / folder)
            seen = (member for case in result.trained_on for member in behind.get(case, ()))
            refuse_leak(seen, (it for test in tests for it in test.members), title)
            existing = ExistingModel.of(model, str(run.folder / folder), NO_LOCATOR, [model.fingerprint])
            candidate = Candidate(title, existing, model.in_scheme(opened.scheme).scheme, tests, result.with_crf)
            trials += trials_of([candidate], result.method, opened.scheme, tolerance_mm)

    arguments = ["benchmark", "compare", str(opened.folder), *(str(run.folder) for run in compared)]
    arguments += [*(f"--settings={file}" for file in files), f"--tolerance={tolerance_mm}"]
    arguments += computer_arguments(device, jobs, slurm)
    recorded = {"tolerance_mm": tolerance_mm, "files": chosen.texts}
    run = new_record(output, COMPARISON, opened, arguments, recorded, tests)
    return conduct(run, trials, trials, ExecutionConfig.choose(device, jobs, slurm, progress), dry_run, progress)


def _members_behind(run: BenchmarkRun, members: list[BenchmarkCase]) -> dict[str, list[BenchmarkCase]]:
    """For each of the run's cases, the members with its scan or its patient, whichever project the run was on."""
    salt, recorded = run.project_identifier, {name: case for role in run.roles for name, case in role.cases.items()}
    keys = {name: {case.scan_fingerprint, *stored_keys(case.patient, salt)} for name, case in recorded.items()}
    with suppress(AbdomenCTError, OSError):  # Its project may know more of the patients by now than the run recorded.
        if (project := open_project(run.project)).identifier == salt:
            patients = project_patients(project.cases())
            for name in keys.keys() & patients.keys.keys():
                keys[name].update(patients.stored(name).split())
    here = project_patients([member.case for member in members], salt=salt)
    own = {member: {member.scan_fingerprint, *here.keys[member.name]} for member in members}
    return {name: [member for member in members if own[member] & keys[name]] for name in keys}
