"""CSV text that a spreadsheet opens without running any of it."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

# Apostrophes that were there already get one more, so that ``plain_text`` restores every cell.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Numbers are unrounded and NaN is an empty cell. Text that would be a formula gets an apostrophe before it."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(headings)
    writer.writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def plain_text(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _cell(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return "" if isinstance(value, float) and math.isnan(value) else value
