"""``abdomenct benchmark``."""

from typing import TYPE_CHECKING

import abdomenct
from abdomenct.benchmarks.requests import BenchmarkRequest, BuildTestSetRequest, CompareRequest
from abdomenct.core.progress import Progress

if TYPE_CHECKING:
    from abdomenct.benchmarks.record import BenchmarkRun


def run(request: BenchmarkRequest, progress: Progress) -> bool:
    finished = abdomenct.run_benchmark(**request.keywords, progress=progress)
    return request.dry_run or _show(finished, progress)


def compare(request: CompareRequest, progress: Progress) -> bool:
    finished = abdomenct.compare_benchmarks(**request.keywords, progress=progress)
    return request.dry_run or _show(finished, progress)


def build_test_set(request: BuildTestSetRequest, progress: Progress) -> bool:
    drawn = abdomenct.build_test_set(**request.keywords)
    message = f"Wrote the hardest {len(drawn.hardest)} and a random {len(drawn.random)} to {request.output}."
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
