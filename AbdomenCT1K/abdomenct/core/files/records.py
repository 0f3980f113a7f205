"""The versioned JSON files that projects, models and runs are stored in."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import atomic_file
from abdomenct.core.typed_json import FieldError, from_json, parse_json


class NewerFormatError(AbdomenCTError):
    """The file is sound, but this release cannot know what it means."""


PROJECT_FILE = "project.json"
_Value = TypeVar("_Value")


def is_project(path: Path | str) -> bool:
    return all(Path(path, name).exists() for name in (PROJECT_FILE, "cases"))


def read_json(path: Path | str) -> dict[str, Any]:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - The worklist reads thousands, by their text paths.
            content = parse_json(file.read())
    except FieldError as error:
        raise AbdomenCTError(f"{path} {error.problem}; restore it from a good copy.") from error
    if not isinstance(content, dict):
        raise AbdomenCTError(f"{path} does not hold a JSON object; restore it from a good copy.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_file(path) as partial:
        # The bytes of a path that is not UTF-8 become JSON's own escapes, and so read back as they were.
        text = json.dumps(content, indent=1, ensure_ascii=False) + "\n"
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def parse_record(
    kind: type[_Value], stored: Any, path: Path | str, remedy: str = "restore it from a good copy", **given: Any
) -> _Value:
    """``from_json``, for what was read from ``path``."""
    try:
        return from_json(kind, stored, **given)
    except ValueError as error:
        raise AbdomenCTError(f"{path} is damaged: {error}; {remedy}.") from error


def read_cache(path: Path, kind: type[_Value]) -> _Value | None:
    """For a file that the work can do without: None if it is absent or damaged."""
    with suppress(AbdomenCTError, OSError):
        return parse_record(kind, read_json(path), path)
    return None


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
