"""Reading the paths that are typed or pasted into a panel's fields."""

from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from abdomenct.core.errors import UsageError
from abdomenct.core.request import Request, expanded

_Request = TypeVar("_Request", bound=Request)


def unquoted(text: str) -> str:
    return text.strip().strip('"')  # Windows copies a path with quotes.


def typed_path(text: str) -> Path:
    """Absolute, as the engine runs in a scratch folder."""
    return expanded(unquoted(text)).absolute()


def optional_path(text: str) -> Path | None:
    """An empty field must not stand for the folder that Slicer was started in."""
    return typed_path(text) if unquoted(text) else None


def needed_path(text: str, what: str) -> Path:
    if path := optional_path(text):
        return path
    raise UsageError(f"No {what} is chosen; choose one.")


def project_path(text: str) -> Path:
    return needed_path(text, "project folder")


def from_form(request: _Request) -> _Request:
    """For a request that holds texts as they were typed. What is empty takes its default, and paths become absolute."""
    cleaned: dict[str, Any] = {}
    for field in fields(request):
        value = getattr(request, field.name)
        empty = "" if field.default is MISSING else field.default
        if isinstance(value, str):
            cleaned[field.name] = unquoted(value) or empty
        elif isinstance(value, list):
            cleaned[field.name] = [text for item in value if (text := unquoted(str(item)))] or empty
    return replace(request, **cleaned).absolute()
