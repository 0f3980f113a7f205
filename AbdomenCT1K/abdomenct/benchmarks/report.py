"""A run's tables, violin plots and HTML report."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from abdomenct.benchmarks.cases import Split
from abdomenct.benchmarks.catalogue import BENCHMARKS, OWN
from abdomenct.benchmarks.published import published_table
from abdomenct.benchmarks.record import PLOT_FILE, TABLE_FILE, BenchmarkRun
from abdomenct.benchmarks.scoring import own_files, reference_plan, still_as_scored
from abdomenct.benchmarks.table import SHOWN_METRICS, ResultsTable
from abdomenct.core.errors import legible
from abdomenct.core.evaluation import formatting, lesion_tables, text_tables
from abdomenct.core.evaluation.formatting import HEADINGS
from abdomenct.core.evaluation.lesions import LESION_IOU
from abdomenct.core.evaluation.plan import LabelFiles
from abdomenct.core.evaluation.run import COMPARISON_FILE, PDF_FILE, REPORT_FILE
from abdomenct.core.evaluation.statistics import too_few_patients
from abdomenct.core.evaluation.tables import comparison_csv
from abdomenct.core.files.atomic import write_whole
from abdomenct.core.progress import Progress
from abdomenct.reports.figures import METHOD_COLOURS, draw_violin
from abdomenct.reports.journal import TALLEST_INCH, WIDTH_INCH, JournalFigure
from abdomenct.reports.pages import WorstCases
from abdomenct.reports.rendering import render
from abdomenct.reports.worst_cases import CASES_AN_ORGAN, lowest_scores

_ORGANS_A_ROW, _NAME_WIDTH = 5, 36


def write_report(run: BenchmarkRun, final_folder: Path, splits: Sequence[Split], progress: Progress) -> None:
    """``run.folder`` is where the new files gather. The predictions lie under ``final_folder``."""
    table, files, scored = ResultsTable.of(run), {}, {}
    caveats = run.caveats
    if run.unreadable_cases:
        caveats.insert(0, f"The run left out what it could not read: {', '.join(run.unreadable_cases)}.")
    if table.results:
        overview, figure = table.with_tests, JournalFigure.of(lambda: _violins(table), PDF_FILE, PLOT_FILE)
        caveats += filter(None, [too_few_patients(overview.organ_comparisons)])
        tables = overview.tables(SHOWN_METRICS, "Result", f"{run.settings['tolerance_mm']:g} mm")
        jaccard = list(filter(None, [published_table(run, overview)]))
        texts = {
            TABLE_FILE: table.csv(),
            text_tables.LATEX_FILE: text_tables.latex(tables + jaccard, caveats),
            text_tables.MARKDOWN_FILE: text_tables.markdown(tables + jaccard, caveats),
        } | ({COMPARISON_FILE: comparison_csv(overview.comparisons)} if overview.paired else {})
        files = {name: legible(text).encode() for name, text in texts.items()} | figure.files
        scored = {
            "overview": overview,
            "tables": tables[: len(SHOWN_METRICS)] + jaccard,
            "detections": [row for result in table.results for row in run.detections(result)],
            "lesion_iou": LESION_IOU,
            "plot": figure.data_uri,
            "worst": _worst_cases(replace(run, folder=final_folder), table, splits, progress),
        }
    page = render(
        "benchmark.html",
        heading=f"{BENCHMARKS[run.benchmark].title} benchmark" if run.benchmark in BENCHMARKS else "Common test set",
        run=run,
        caveats=[*run.exclusions, *caveats],
        metrics=SHOWN_METRICS,
        colours={},
        text=formatting,
        lesion_text=lesion_tables,
        **scored,
    )
    for name, content in (files | {REPORT_FILE: page.encode()}).items():
        write_whole(run.folder / name, content)


def _worst_cases(run: BenchmarkRun, table: ResultsTable, splits: Sequence[Split], progress: Progress) -> WorstCases:
    """With many results, each organ gets one case, or the page would hold hundreds of pictures."""
    scored = {name for result in table.results for name in result.revisions}
    cases = {case.name: case for split in splits for case in split.cases if case.name in scored}
    scheme = splits[0].cases[0].project.scheme
    plan = reference_plan(scheme, {case.pinned: table.organs for case in cases.values()}, run.settings["tolerance_mm"])
    methods = {}
    for result in table.results:
        paths = {case: run.folder / path for case, path in result.predictions.items()}
        if result.method == OWN:
            methods[result.name] = own_files(result.name, still_as_scored(paths, run.steps.step(result.step)), scheme)
        else:
            methods[result.name] = LabelFiles(result.name, paths, plan.reference.values)
    failed = {(result.name, case) for result in table.results for case in result.failed_cases}
    worst = lowest_scores(table.overview.scores, failed, CASES_AN_ORGAN if len(table.results) == 1 else 1)
    plan = replace(plan, methods=methods, scans={name: case.scan_path for name, case in cases.items()})
    at_hand = {key: [each for each in own if each.case in methods[each.method].paths] for key, own in worst.items()}
    return replace(WorstCases.drawn(plan, at_hand, None, progress), scores=worst)


def _violins(table: ResultsTable) -> Figure:
    """A panel for each organ, so that one can follow it from result to result, as through the continual stages."""
    count, colours = len(table.results), dict(zip(SHOWN_METRICS, METHOD_COLOURS, strict=False))
    columns = min(_ORGANS_A_ROW, len(table.organs))
    rows = -(-len(table.organs) // columns)
    figure = Figure(figsize=(WIDTH_INCH, min(TALLEST_INCH, 0.3 + rows * (0.5 + 0.32 * count))), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for organ, axes in zip(table.organs, panels, strict=False):
        for position, result in enumerate(table.results):
            for offset, (metric, colour) in zip((-0.2, 0.2), colours.items(), strict=True):
                percents = 100 * np.array(table.overview.values(result.name, organ, metric))
                draw_violin(axes, percents, position + offset, 0.4, colour, lying=True)
        axes.set_title(organ, loc="left", fontweight="bold", parse_math=False)
        # Not from 0, or scores of 94 and 97 would look alike.
        lowest = 10 * (np.clip(axes.dataLim.x0, 0, 80) // 10)
        margin, ticks = (100 - lowest) / 25, np.linspace(lowest, 100, 3)
        axes.set(ylim=(count - 0.5, -0.5), xlim=(lowest - margin, 100 + margin), xticks=ticks, axisbelow=True)
        axes.grid(axis="x", color="#e3e6ea")
        for position in range(0, count, 2):
            axes.axhspan(position - 0.5, position + 0.5, color="#f4f5f7", linewidth=0, zorder=0)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    for axes in panels[len(table.organs) :]:
        axes.remove()
    names = [textwrap.fill(legible(result.name), _NAME_WIDTH) for result in table.results]
    for axes in panels[::columns]:
        axes.set_yticks(range(count), names, parse_math=False)
    keys = [Patch(color=colour, label=HEADINGS[metric]) for metric, colour in colours.items()]
    figure.legend(handles=keys, loc="outside upper right", ncols=2, frameon=False)
    return figure
