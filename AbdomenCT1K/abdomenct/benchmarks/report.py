"""A run's table.csv, violin plots and HTML report."""

import base64

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from abdomenct.benchmarks.catalogue import BENCHMARKS
from abdomenct.benchmarks.record import PLOT_FILE, TABLE_FILE, BenchmarkRun
from abdomenct.benchmarks.table import SHOWN_METRICS, ResultsTable
from abdomenct.core.evaluation.formatting import HEADINGS
from abdomenct.core.evaluation.run import REPORT_FILE
from abdomenct.core.files.atomic import atomic_file, write_whole
from abdomenct.reports.figures import METHOD_COLOURS, draw_violin
from abdomenct.reports.pages import render


def write_report(run: BenchmarkRun) -> None:
    table, plot = ResultsTable.of(run), ""
    if table.results:
        write_whole(run.folder / TABLE_FILE, table.csv().encode())
        with atomic_file(run.folder / PLOT_FILE) as partial:
            _violins(run, table).savefig(partial, dpi=110)
        plot = base64.b64encode((run.folder / PLOT_FILE).read_bytes()).decode()
    page = render(
        "benchmark.html",
        heading=f"{BENCHMARKS[run.benchmark].title} benchmark" if run.benchmark in BENCHMARKS else "Common test set",
        run=run,
        table=table,
        plot=plot,
        headings={metric: HEADINGS[metric] for metric in SHOWN_METRICS},
    )
    write_whole(run.folder / REPORT_FILE, page.encode())


def _violins(run: BenchmarkRun, table: ResultsTable) -> Figure:
    """A row for each organ, so that one can follow it from result to result, as through the continual stages."""
    count, colours = len(table.results), dict(zip(SHOWN_METRICS, METHOD_COLOURS, strict=False))
    figure = Figure(figsize=(max(7, 2 + 0.6 * count), 1.8 + 1.7 * len(table.organs)), layout="constrained")
    panels = dict(zip(table.organs, figure.subplots(len(table.organs), sharex=True, squeeze=False)[:, 0], strict=True))
    for position, scores in enumerate(map(run.scores, table.results)):
        for organ, axes in panels.items():
            for offset, (metric, colour) in zip((-0.2, 0.2), colours.items(), strict=True):
                percents = 100 * np.array([getattr(row.metrics, metric) for row in scores if row.organ == organ])
                draw_violin(axes, percents, position + offset, 0.4, colour)
    for organ, axes in panels.items():
        axes.set_title(organ, loc="left", fontweight="bold", parse_math=False)
        # Not from 0, or scores of 94 and 97 would look alike.
        lowest = 10 * (np.clip(axes.dataLim.y0, 0, 80) // 10)
        margin, ticks = (100 - lowest) / 25, np.linspace(lowest, 100, 3)
        axes.set(xlim=(-0.6, count - 0.4), ylim=(lowest - margin, 100 + margin), yticks=ticks, axisbelow=True)
        axes.grid(axis="y", color="#e3e6ea")
        axes.spines[:].set_visible(False)
    names = [result.name for result in table.results]
    axes.set_xticks(range(count), names, parse_math=False, rotation=35, ha="right", rotation_mode="anchor")
    keys = [Patch(color=colour, label=HEADINGS[metric]) for metric, colour in colours.items()]
    figure.legend(handles=keys, loc="outside upper right", ncols=2, frameon=False)
    return figure
