"""CSV text that a spreadsheet opens without running any of it."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

from abdomenct.core.errors import legible

# Apostrophes that were there already get one more, so that ``plain_text`` restores every cell. The escapes are the
# full-width signs, which East Asian spreadsheets take for the same.
_FORMULA = re.compile(r"'*\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Numbers are unrounded and NaN is an empty cell. A heading or cell that would be a formula gets an apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([_cell(value) for value in row] for row in (headings, *rows))
    return legible(text.getvalue())


def plain_text(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _cell(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return "" if isinstance(value, float) and math.isnan(value) else value
