"""ITK-SNAP's label descriptions: a line for each value, with its colour, opacity, two switches and quoted name."""

import re
from dataclasses import dataclass
from pathlib import Path

from abdomenct.core.errors import UsageError

_ROW = r'\s*(\d+)\s+(\d+)\s+(\d+)\s+(\d+)\s+\S+\s+\d+\s+\d+\s+"([^"]*)".*'


@dataclass(frozen=True)
class LabelDescription:
    value: int
    name: str
    colour_rgb: tuple[int, int, int]


def is_label_descriptions(path: Path) -> bool:
    """By its content, since such files end in .txt, .label or nothing."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(re.match(rf"\s*#|{_ROW}", file.read(1000)))


def read_label_descriptions(path: Path) -> list[LabelDescription]:
    """Without the clear label, and without those that still have ITK-SNAP's own name, such as ``Label 5``."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8.") from error
    by_value: dict[int, LabelDescription] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        row = re.fullmatch(_ROW, line)
        if not row or int(row[1]) in by_value:
            raise UsageError(f"Line {number} of {path} describes no new label; export the file from ITK-SNAP again.")
        value, red, green, blue = map(int, row.groups()[:4])
        by_value[value] = LabelDescription(value, row[5].strip(), (red, green, blue))
    named = [label for label in by_value.values() if label.value and label.name not in ("", f"Label {label.value}")]
    if not named:
        raise UsageError(f"{path} names no label; give each its organ's name in ITK-SNAP's label editor.")
    return named
