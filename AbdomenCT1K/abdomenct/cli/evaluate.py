"""``abdomenct evaluate``."""

import math
from dataclasses import asdict
from pathlib import Path

import abdomenct
from abdomenct.core.progress import Progress
from abdomenct.reports.requests import EvaluateRequest
from abdomenct.reports.text_table import aligned


def evaluate(request: EvaluateRequest, progress: Progress) -> bool:
    # These load numpy, which --help must not.
    from abdomenct.core.evaluation.formatting import HEADINGS, mean_and_sd
    from abdomenct.core.evaluation.run import REPORT_FILE, SCORES_FILE

    evaluation = abdomenct.evaluate(**request.keywords, progress=progress)
    evaluation.plan.patients.show(progress)
    for method in evaluation.plan.methods:
        rows, summary = [[method, "cases", *HEADINGS.values()]], {}
        for organ in evaluation.organs:
            by_metric = {metric: evaluation.statistics(organ, metric, method) for metric in HEADINGS}
            cells = [
                mean_and_sd(statistics, metric) + (f" (n={statistics.n})" if statistics.undefined else "")
                for metric, statistics in by_metric.items()
            ]
            rows.append([organ, str(by_metric["dsc"].n + by_metric["dsc"].undefined), *cells])
            summary[organ] = {metric: _without_nan(asdict(statistics)) for metric, statistics in by_metric.items()}
        progress.result(aligned(rows), method=method, summary=summary)
    files = {"scores": SCORES_FILE} | ({"report": REPORT_FILE} if request.report else {})
    paths = {key: str(Path(request.output, name)) for key, name in files.items()}
    progress.result(f"Wrote {' and '.join(paths.values())}.", problems=len(evaluation.problems), **paths)
    return not evaluation.problems


def _without_nan(numbers: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: None if math.isnan(value) else value for name, value in numbers.items()}
