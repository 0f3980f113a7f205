"""Scoring segmentations and reporting on them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM
from abdomenct.core.evaluation.pairing import Cases
from abdomenct.core.evaluation.plan import Method, Table, plan_evaluation
from abdomenct.core.evaluation.run import Evaluation, run_evaluation
from abdomenct.core.progress import NO_LISTENER, Progress, keeps_warnings
from abdomenct.core.scheme import LabelScheme


@keeps_warnings
def evaluate(
    reference: Cases,
    prediction: Cases | Sequence[Method],
    output: Path | str,
    tolerance: float | str = PAPER_TOLERANCE_MM,
    *,
    scheme: LabelScheme | Path | str | None = None,
    organs: Sequence[str] | None = None,
    cases: Table | Path | str | None = None,
    by: Sequence[str] = (),
    scans: Cases | None = None,
    reference_labels: str | None = None,
    flare21: bool = False,
    report: bool = True,
    overwrite: bool = False,
    workers: int | None = None,
    progress: Progress = NO_LISTENER,
) -> Evaluation:
    """Writes scores.csv, summary.csv and report.html. A bad case is listed in the result's ``problems``, not raised.

    ``reference``, ``prediction`` and ``scans`` are each a file, a folder, or files by case name.
    """
    plan = plan_evaluation(
        reference,
        prediction,
        tolerance,
        scheme=scheme,
        organs=organs,
        cases=cases,
        by=by,
        scans=scans,
        reference_labels=reference_labels,
        progress=progress,
    )
    page = None
    if report:
        from abdomenct.reports.pages import report_html  # The tables alone need no matplotlib.

        page = partial(report_html, workers=workers)
    return run_evaluation(
        plan, output, flare21=flare21, report=page, overwrite=overwrite, workers=workers, progress=progress
    )
