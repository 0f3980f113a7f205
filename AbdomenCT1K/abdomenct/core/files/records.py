"""The versioned JSON files that projects, models and runs are stored in."""

import json
from pathlib import Path
from types import GenericAlias
from typing import Any

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import atomic_file


class NewerFormatError(AbdomenCTError):
    """The file is sound, but this release cannot know what it means."""


PROJECT_FILE = "project.json"


def read_json(path: Path | str) -> dict[str, Any]:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - The worklist reads thousands, by their text paths.
            content = json.loads(file.read())
    except (ValueError, RecursionError) as error:
        raise AbdomenCTError(f"{path} is not valid JSON ({error}); restore it from a good copy.") from error
    if not isinstance(content, dict):
        raise AbdomenCTError(f"{path} does not hold a JSON object; restore it from a good copy.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_file(path) as partial:
        # The bytes of a path that is not UTF-8 become JSON's own escapes, and so read back as they were.
        text = json.dumps(content, indent=1, ensure_ascii=False) + "\n"
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def fits(value: Any, kind: Any) -> bool:
    """Whether a value that was read from JSON is of a type such as ``float`` or ``dict[str, list[int]]``."""
    if type(kind) is not GenericAlias:
        return type(value) is kind or (kind is float and type(value) is int)
    parts = value.values() if type(value) is dict else value
    return type(value) is kind.__origin__ and all(fits(part, kind.__args__[-1]) for part in parts)


def read_record(path: Path | str, format_version: int) -> dict[str, Any]:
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
