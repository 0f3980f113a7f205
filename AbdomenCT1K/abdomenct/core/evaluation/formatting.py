"""Scores as a person reads them: overlaps in per cent, as in the paper, and distances in millimetres."""

import math
from collections.abc import Sequence

from abdomenct.core.evaluation.statistics import Statistics

HEADINGS = {"dsc": "DSC (%)", "nsd": "NSD (%)", "hd95_mm": "HD95 (mm)", "assd_mm": "ASSD (mm)"}
UNDEFINED = "n/a"


def number(value: float, metric: str, sign: str = "") -> str:
    if math.isnan(value):
        return UNDEFINED
    return f"{value:{sign}.2f}" if metric.endswith("_mm") else f"{100 * value:{sign}.1f}"


def mean_and_sd(statistics: Statistics, metric: str) -> str:
    return number(statistics.mean, metric) + (f" ± {number(statistics.sd, metric)}" if statistics.n > 1 else "")


def interval(statistics: Statistics, metric: str, sign: str = "") -> str:
    if math.isnan(statistics.ci95_low):
        return UNDEFINED
    return f"{number(statistics.ci95_low, metric, sign)} to {number(statistics.ci95_high, metric, sign)}"


def p_value(p: float) -> str:
    if math.isnan(p):
        return UNDEFINED
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)
