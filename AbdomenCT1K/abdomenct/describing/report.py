"""The page of a description, with its figures."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from abdomenct.core.scheme import Organ
from abdomenct.describing.description import DescribedCase, Description
from abdomenct.describing.outliers import FEWEST_PATIENTS, LIMIT_Z, ml_text
from abdomenct.project.measures import OrganMeasures
from abdomenct.reports.figures import METHOD_COLOURS, data_uri, draw_violin
from abdomenct.reports.rendering import render

_COLUMNS = 4
_MOST_PHASES = 6  # A column of free text may have any number. The table has them all.
_PERSON, _OUTLIER, _MODEL = METHOD_COLOURS[:3]
_OUTLINE = "#8a94a0"


@dataclass(frozen=True)
class _Point:
    value: float
    is_a_models: bool = False
    is_outlier: bool = False


def description_html(description: Description) -> str:
    phases = description.grouped(attrgetter("phase"))
    organs = [organ for organ in description.organs if any(own.volume_ml for _, own in _of(description.cases, organ))]
    unusual = {(outlier.case, outlier.organ, outlier.measure) for outlier in description.outliers}
    return render(
        "description.html",
        description=description,
        patient_count=len({case.patient for case in description.cases}),
        states={state: len(cases) for state, cases in description.grouped(attrgetter("state")).items()},
        volume_rows=[_volume_row(description.cases, organ) for organ in description.organs],
        volume_figure=_volume_figure(description.cases, organs, unusual) if organs else "",
        phases=list(phases),
        hu_rows=[[organ.name, *(_hu_cell(cases, organ) for cases in phases.values())] for organ in organs],
        hu_figure=_hu_figure(dict(list(phases.items())[:_MOST_PHASES]), organs, unusual) if organs else "",
        scan_figure=_scan_figure(description.cases),
        groups={
            heading: [
                _group_row(*group, description.organs) for group in description.grouped(attrgetter(column)).items()
            ]
            for heading, column in (("Source", "source"), ("Phase", "phase"))
        },
        legend={"imported, drawn or corrected": _PERSON, "a model's, unedited": _MODEL, "outlier": _OUTLIER},
        limit_z=LIMIT_Z,
        fewest_patients=FEWEST_PATIENTS,
    )


def _of(cases: Iterable[DescribedCase], organ: Organ) -> list[tuple[DescribedCase, OrganMeasures]]:
    return [(case, own) for case in cases if (own := case.measures.organs.get(organ.name))]


def _volume_row(cases: list[DescribedCase], organ: Organ) -> list[object]:
    measured = _of(cases, organ)
    whole_ml = [own.volume_ml for _, own in measured if own.volume_ml and not own.is_cut]
    cut, absent = sum(own.is_cut for _, own in measured), sum(not own.volume_ml for _, own in measured)
    summaries = [_spread(whole_ml, ml_text, percentiles) for percentiles in ((25, 75), (0, 100))]
    drafted = sum(case.is_a_models(organ.name) for case, _ in measured)
    counts = len(whole_ml), cut, absent, len(cases) - len(measured), drafted
    return [organ.name, ml_text(float(np.median(whole_ml))) if whole_ml else "", *summaries, *counts]


def _hu_cell(cases: list[DescribedCase], organ: Organ) -> str:
    values = [own.mean_hu for _, own in _of(cases, organ) if own.mean_hu is not None]
    quartiles = f" ({_spread(values, '{:.0f}'.format, (25, 75))})" if len(values) >= FEWEST_PATIENTS else ""
    return f"{np.median(values):.0f}{quartiles}, n={len(values)}" if values else ""


def _group_row(name: str, cases: list[DescribedCase], organs: Sequence[Organ]) -> list[object]:
    sizes = [
        _spread([getattr(case.measures, measure) for case in cases], "{:.3g}".format, (0, 100))
        for measure in ("pixel_mm", "slice_mm")
    ]
    counts = {organ.name: len(_of(cases, organ)) for organ in organs}
    annotated = ", ".join(f"{organ} {count}" for organ, count in counts.items() if count) or "none"
    return [name, len(cases), len({case.patient for case in cases}), *sizes, annotated]


def _spread(values: list[float], text: Callable[[float], str], percentiles: tuple[int, int]) -> str:
    return " to ".join(dict.fromkeys(map(text, np.percentile(values, percentiles)))) if values else ""


def _volume_figure(cases: list[DescribedCase], organs: list[Organ], unusual: set[tuple[str, str, str]]) -> str:
    figure, panels = _panels([organ.name for organ in organs], "ml", 0.1)
    for axes, organ in zip(panels, organs, strict=True):
        points: dict[bool, list[_Point]] = {False: [], True: []}
        for case, own in _of(cases, organ):
            if own.volume_ml:
                is_outlier = (case.name, organ.name, "ml") in unusual
                points[own.is_cut].append(_Point(own.volume_ml, case.is_a_models(organ.name), is_outlier))
        _draw_groups(axes, {"whole": points[False], "cut": points[True]})
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    return data_uri(figure, "png", dpi=140)


def _hu_figure(phases: dict[str, list[DescribedCase]], organs: list[Organ], unusual: set[tuple[str, str, str]]) -> str:
    def points(cases: list[DescribedCase], organ: Organ) -> Iterator[_Point]:
        for case, own in _of(cases, organ):
            if own.mean_hu is not None:
                yield _Point(own.mean_hu, case.is_a_models(organ.name), (case.name, organ.name, "mean_hu") in unusual)

    figure, panels = _panels([organ.name for organ in organs], "HU", 0.25)
    for axes, organ in zip(panels, organs, strict=True):
        _draw_groups(axes, {phase: list(points(cases, organ)) for phase, cases in phases.items()})
    return data_uri(figure, "png", dpi=140)


def _scan_figure(cases: list[DescribedCase]) -> str:
    titles = {"pixel_mm": "Pixel spacing", "slice_mm": "Slice spacing", "length_mm": "Length of the scan"}
    figure, panels = _panels(list(titles.values()), "Scans", 0.16, len(titles))
    for axes, measure in zip(panels, titles, strict=True):
        axes.hist([getattr(case.measures, measure) for case in cases], bins=24, color=_PERSON, rwidth=0.9)
        axes.set_xlabel("mm")
        axes.locator_params(axis="y", integer=True)
    return data_uri(figure, "png", dpi=140)


def _panels(titles: list[str], unit: str, bottom: float, columns: int = _COLUMNS) -> tuple[Figure, list[Axes]]:
    """``bottom`` is the share of a row that its labels take."""
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(11, 2.9 * rows))
    # Fixed margins, since fitting them takes most of the report's time.
    margins = {"left": 0.065, "right": 0.99, "top": 1 - 0.1 / rows, "bottom": bottom / rows, "wspace": 0.25}
    grid = figure.add_gridspec(rows, columns, hspace=(0.15 + bottom) / (0.9 - bottom), **margins)
    panels = [figure.add_subplot(grid[index]) for index in range(len(titles))]
    for index, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        axes.set_title(title, loc="left", fontweight="bold", parse_math=False)
        axes.set(ylabel="" if index % columns else unit, axisbelow=True)
        axes.tick_params(length=0)
        axes.grid(axis="y", color="#e3e6ea")
        axes.spines[:].set_visible(False)
    return figure, panels


def _draw_groups(axes: Axes, groups: dict[str, list[_Point]]) -> None:
    groups = {name: points for name, points in groups.items() if points}
    for place, points in enumerate(groups.values()):
        colours = [_OUTLIER if point.is_outlier else _MODEL if point.is_a_models else _PERSON for point in points]
        draw_violin(axes, np.array([point.value for point in points]), place, 0.8, _OUTLINE, dot_colours=colours)
    slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if len(groups) > 2 else {}
    axes.set_xticks(range(len(groups)), [name[:16] for name in groups], parse_math=False, **slant)
    axes.set_xlim(-0.6, max(1, len(groups)) - 0.4)
