"""Screening a project: by the checks alone, against an existing model, or by five-fold cross-validation."""

from dataclasses import dataclass

from abdomenct.core.errors import UsageError
from abdomenct.core.files.names import some_of
from abdomenct.core.progress import WithWarnings, keeps_warnings
from abdomenct.core.request import called_with
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.runner import ExecutionConfig, holding
from abdomenct.project.project import open_project
from abdomenct.screening.findings import Finding
from abdomenct.screening.folder import Screening
from abdomenct.screening.report import ScreeningReport
from abdomenct.screening.requests import ScreenRequest


@dataclass(frozen=True)
class ScreeningResult(WithWarnings):
    findings: list[Finding]  # As in findings.csv.
    problems: dict[str, str]  # Why a case could not be screened.


@keeps_warnings
@called_with(ScreenRequest)
def screen(request: ScreenRequest) -> ScreeningResult:
    """Writes findings.csv and report.html: first from the checks, and again as each fold ends.

    nnU-Net starts worker processes, so a script that trains must call this under ``if __name__ == "__main__"``.
    """
    checks_only, model, progress = request.checks_only, request.model, request.progress
    if checks_only and (model or request.dry_run):
        raise UsageError("--checks-only runs no model; leave out --model and --dry-run.")
    if (checks_only or model) and (request.start or request.preset or request.epochs is not None or request.retrain):
        raise UsageError("Only cross-validation trains; leave out --from, --preset, --epochs and --retrain.")
    if request.locator and not model:
        raise UsageError("A locator serves an existing model; give --model too.")
    screening = Screening(request.output, open_project(request.project))
    report, run = ScreeningReport(screening), RunFolder(screening.folder.resolve())
    execution = None if checks_only else ExecutionConfig.choose(request.device, request.jobs, request.slurm, progress)
    with holding(run):
        if execution is None:
            screening.run_checks(progress, request.overwrite, report.html)
        else:
            from abdomenct.screening.predicting import screen_with_predictions  # The checks start sooner without it.

            screen_with_predictions(request, report, execution)
    for sentence in screening.excluded.values():
        progress.warn(sentence)
    if hidden := screening.being_read():
        progress.warn(f"These cases are being read blind, so their findings are not listed yet: {some_of(hidden)}.")
    for name, problem in screening.problems.items():
        progress.error(f"{name} is not screened. {problem}", case=name)
    return ScreeningResult(screening.open_findings(), screening.problems)
