"""``abdomenct evaluate``."""

import math
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import abdomenct
from abdomenct.cli.arguments import Commands, add_command, add_scheme
from abdomenct.core.errors import UsageError
from abdomenct.core.progress import Progress
from abdomenct.reports.text_table import aligned

if TYPE_CHECKING:
    from abdomenct.core.evaluation.run import Evaluation


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", "score segmentations against a reference, and write a report", _evaluate)
    add = parser.add_argument
    add("reference", metavar="REFERENCE", help="a label file, or a folder of them")
    add("predictions", metavar="PREDICTION", nargs="+", help="likewise; several are compared with the first")
    add("-o", "--output", metavar="DIR", required=True, help="for the tables and the report")
    add("--tolerance", metavar="MM|scheme", default="1", help="of NSD: 1 (default), or each organ's from the scheme")
    add_scheme(parser)
    add("--organs", metavar="ORGAN,...", action="append", help="score only these, as when no other was annotated")
    add("--cases", metavar="CSV", help="a table with a 'case' column, and any others such as 'annotated_organs'")
    add("--by", metavar="COLUMN", action="append", default=[], help="break the scores down by it; may be repeated")
    add("--scans", metavar="PATH", help="the scans, to draw the worst cases on and to give a DICOM-SEG its grid")
    add("--name", action="append", default=[], help="of a method, once for each PREDICTION; default: from its path")
    add("--reference-labels", metavar="LABELS", help="totalsegmentator, a scheme, or a list such as 1=kidney,2=kidney")
    add("--prediction-labels", metavar="LABELS", action="append", default=[], help="likewise; once, or once for each")
    add("--flare21", action="store_true", help="also write flare21.csv, in the FLARE21 challenge's layout")
    add("--no-report", action="store_true", help="write the tables only")
    add("--workers", metavar="N", type=int, help="cases scored at once; default: the cores, up to 8")
    add("--overwrite", action="store_true", help="replace results in DIR that were edited or made elsewhere")


def _evaluate(arguments: Namespace, progress: Progress) -> bool:
    count = len(arguments.predictions)
    names, labels = arguments.name or [""] * count, arguments.prediction_labels or [None]
    labels = labels * count if len(labels) == 1 else labels
    for option, values in (("--name", names), ("--prediction-labels", labels)):
        if len(values) != count:
            raise UsageError(f"There are {count} PREDICTION but {len(values)} {option}; give one for each, in order.")
    evaluation = abdomenct.evaluate(
        arguments.reference,
        [abdomenct.Method(*method) for method in zip(arguments.predictions, names, labels, strict=True)],
        arguments.output,
        arguments.tolerance,
        scheme=arguments.scheme,
        organs=arguments.organs,
        cases=arguments.cases,
        by=arguments.by,
        scans=arguments.scans,
        reference_labels=arguments.reference_labels,
        flare21=arguments.flare21,
        report=not arguments.no_report,
        overwrite=arguments.overwrite,
        workers=arguments.workers,
        progress=progress,
    )
    _show(evaluation, Path(arguments.output), not arguments.no_report, progress)
    return not evaluation.problems


def _show(evaluation: "Evaluation", output: Path, has_report: bool, progress: Progress) -> None:
    # These load numpy, which --help must not.
    from abdomenct.core.evaluation.formatting import HEADINGS, mean_and_sd
    from abdomenct.core.evaluation.run import REPORT_FILE, SCORES_FILE

    evaluation.plan.patients.show(progress)
    for method in evaluation.plan.methods:
        rows, summary = [[method, "cases", *HEADINGS.values()]], {}
        for organ in evaluation.organs:
            each = {metric: evaluation.statistics(organ, metric, method) for metric in HEADINGS}
            cells = [mean_and_sd(it, metric) + (f" (n={it.n})" if it.undefined else "") for metric, it in each.items()]
            rows.append([organ, str(each["dsc"].n + each["dsc"].undefined), *cells])
            summary[organ] = {metric: _without_nan(asdict(it)) for metric, it in each.items()}
        progress.result(aligned(rows), method=method, summary=summary)
    paths = {"scores": str(output / SCORES_FILE)} | ({"report": str(output / REPORT_FILE)} if has_report else {})
    progress.result(f"Wrote {' and '.join(paths.values())}.", problems=len(evaluation.problems), **paths)


def _without_nan(numbers: dict[str, float]) -> dict[str, Any]:
    """JSON has no NaN."""
    return {name: None if math.isnan(value) else value for name, value in numbers.items()}
