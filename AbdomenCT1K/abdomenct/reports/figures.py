"""The charts of reports, as data URIs, and a training's loss curve."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.mlab import GaussianKDE
from matplotlib.patches import Patch

from abdomenct.core.errors import legible
from abdomenct.core.evaluation.formatting import HEADINGS
from abdomenct.core.evaluation.run import Evaluation
from abdomenct.core.files.atomic import atomic_file, write_whole
from abdomenct.core.files.spreadsheet import csv_text
from abdomenct.core.volume import Array
from abdomenct.reports.journal import WIDTH_INCH

# Okabe and Ito's colours, which colour-blind readers can tell apart.
METHOD_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#f0e442")
_FEWEST_FOR_A_VIOLIN = 5
_MOST_VIOLINS_SIDE_BY_SIDE = 12


def method_colours(evaluation: Evaluation) -> dict[str, str]:
    return {name: METHOD_COLOURS[index % len(METHOD_COLOURS)] for index, name in enumerate(evaluation.plan.methods)}


def violins(evaluation: Evaluation) -> Figure:
    """DSC and NSD on one scale, so that the gap between them shows."""
    organs, colours = evaluation.organs, method_colours(evaluation)
    stacked = len(organs) * len(colours) > _MOST_VIOLINS_SIDE_BY_SIDE
    figure = Figure(figsize=(WIDTH_INCH, 4.6 if stacked else 2.5), layout="constrained")
    panels = figure.subplots(*((2, 1) if stacked else (1, 2)), sharey=True)
    width = 0.8 / len(colours)
    for axes, metric in zip(panels, ("dsc", "nsd"), strict=True):
        for index, (method, colour) in enumerate(colours.items()):
            for place, organ in enumerate(organs):
                rows = [row.metrics for row in evaluation.scores if (row.method, row.organ) == (method, organ)]
                percents = 100 * np.array([getattr(metrics, metric) for metrics in rows])
                draw_violin(axes, percents, place - 0.4 + (index + 0.5) * width, width, colour)
        axes.set_xticks(range(len(organs)), [organ.replace(" ", "\n") for organ in organs], parse_math=False)
        axes.set(xlim=(-0.55, len(organs) - 0.45), axisbelow=True)
        axes.set_title(HEADINGS[metric], loc="left")  # Not bold: each font in the PDF takes a tenth of a second.
        axes.tick_params(labelleft=True, length=0)
        axes.grid(axis="y", color="#e3e6ea")
        axes.spines[:].set_visible(False)
    keys = [Patch(color=colour) for colour in colours.values()]
    legend = figure.legend(keys, list(map(legible, colours)), loc="outside lower center", ncols=3, frameon=False)
    for name in legend.get_texts():
        name.set_parse_math(False)
    return figure


def draw_violin(
    axes: Axes,
    percents: Array,
    place: float,
    width: float,
    colour: str,
    lying: bool = False,
    dot_colours: list[str] | None = None,
) -> None:
    colours = np.array(dot_colours or [colour] * len(percents))[~np.isnan(percents)]
    percents = percents[~np.isnan(percents)]
    if not percents.size:
        return
    if len(percents) >= _FEWEST_FOR_A_VIOLIN and np.ptp(percents) > 1e-6:
        levels = np.linspace(percents.min(), percents.max(), 100)
        density = GaussianKDE(percents)(levels)
        half = 0.46 * width * density / density.max()
        (axes.fill_between if lying else axes.fill_betweenx)(
            levels, place - half, place + half, color=colour, alpha=0.3, linewidth=0.5
        )
    # Every case is a dot, since the hard ones are too few to show in a violin's outline.
    scatter = np.random.default_rng(0).uniform(-0.15, 0.15, len(percents)) * width
    for own in dict.fromkeys(colours.tolist()):
        dots = place + scatter[colours == own], percents[colours == own]
        size = (3 if len(dots[0]) < 100 else 1) * (2 if dot_colours else 1)  # A colour must be seen.
        axes.plot(*dots[:: -1 if lying else 1], ".", color=own, markersize=size, alpha=0.8)
    bar = place + np.array([-0.4, 0.4]) * width, np.full(2, np.median(percents))
    axes.plot(*bar[:: -1 if lying else 1], color="black", linewidth=0.9)


def data_uri(figure: Figure, kind: str, **options: Any) -> str:
    image = io.BytesIO()
    figure.savefig(image, format=kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(image.getvalue()).decode()}"


def write_loss_curve(folder: Path, losses: list[float], planned_epochs: int) -> None:
    write_whole(folder / "loss.csv", csv_text(("epoch", "loss"), enumerate(losses, 1)).encode())
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses, marker=".")
    axes.set(xlabel="Epoch", ylabel="Training loss (cross-entropy minus Dice)", xlim=(0, planned_epochs + 1))
    axes.grid(alpha=0.3)
    with atomic_file(folder / "loss.png") as partial:
        figure.savefig(partial)
