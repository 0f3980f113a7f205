"""The cases table: a CSV with a ``case`` column and any others."""

import csv
import io
from itertools import dropwhile
from pathlib import Path

from abdomenct.core.errors import UsageError
from abdomenct.core.files.cases import name_without_ending
from abdomenct.core.files.names import composed
from abdomenct.core.files.spreadsheet import plain_text

_DELIMITERS = ",;\t"


def read_cases_table(path: Path) -> dict[str, dict[str, str]]:
    """Each case's columns, by lower-case heading. Every value stays text."""
    headings, rows = _read_rows(path)
    named = [heading for heading in headings if heading]
    if len(set(named)) < len(named):
        raise UsageError(f"{path} has two columns with one heading; rename one of them.")
    table: dict[str, dict[str, str]] = {}
    for line, cells in rows:
        cells += [""] * (len(headings) - len(cells))
        if [cell.lower() for cell in cells] == headings:
            continue
        if any(cells[len(headings) :]):
            raise UsageError(f"Line {line} of {path} has more cells than there are headings; correct that line.")
        columns = {heading: cell for heading, cell in zip(headings, cells, strict=False) if heading}
        name = name_without_ending(columns.pop("case"))
        if not name:
            raise UsageError(f"Line {line} of {path} names no case; fill in or remove that line.")
        if table.setdefault(name, columns) != columns:
            raise UsageError(f"Line {line} of {path} gives case '{name}' again with other values; keep one row.")
    return table


def _read_rows(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The headings, and the filled rows below them with their line numbers."""
    if not path.is_file():
        raise UsageError(f"{path} does not exist or is not a file; check the path.")
    try:
        text = composed(path.read_text(encoding="utf-8-sig"))
        tables = [_rows(text, delimiter) for delimiter in _DELIMITERS]
    except (UnicodeDecodeError, csv.Error) as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'.") from error
    # The highest such row holds the headings: under another delimiter, a remark may end in ", case".
    headed = [
        rows for table in tables if (rows := list(dropwhile(lambda row: "case" not in map(str.lower, row[1]), table)))
    ]
    if not headed:
        raise UsageError(f"{path} has no column headed 'case'; add one with each scan's name.")
    (_, headings), *rows = min(headed, key=lambda rows: rows[0][0])
    return [heading.lower() for heading in headings], [row for row in rows if any(row[1])]


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [(reader.line_num, [plain_text(cell.strip()) for cell in row]) for row in reader]
