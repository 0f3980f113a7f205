"""The versioned JSON files that projects, models and runs are stored in."""

import json
from pathlib import Path
from typing import Any

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import atomic_file


class NewerFormatError(AbdomenCTError):
    """The file is sound, but this release cannot know what it means."""


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise AbdomenCTError(f"{path} is not valid JSON ({error}); restore it from a good copy.") from error
    if not isinstance(content, dict):
        raise AbdomenCTError(f"{path} does not hold a JSON object; restore it from a good copy.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_file(path) as partial:
        partial.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def read_record(path: Path, format_version: int) -> dict[str, Any]:
    content = read_json(path)
    stored_version = content.pop("format_version", None)
    if not isinstance(stored_version, int):
        raise AbdomenCTError(f"{path} has no format version; restore it from a good copy.")
    if stored_version > format_version:
        raise NewerFormatError(
            f"{path} was written in format {stored_version} by a newer release; update AbdomenCT-1K."
        )
    return content


def write_record(path: Path, format_version: int, content: dict[str, Any]) -> None:
    write_json(path, {"format_version": format_version, **content})
