"""Reading the paths that are typed or pasted into a panel's fields."""

from pathlib import Path

from abdomenct.core.errors import UsageError


def unquoted(text: str) -> str:
    return text.strip().strip('"')  # Windows copies a path with quotes.


def typed_path(text: str) -> Path:
    """Absolute, as the engine runs in a scratch folder."""
    return Path(unquoted(text)).expanduser().absolute()


def optional_path(text: str) -> Path | None:
    """An empty field must not stand for the folder that Slicer was started in."""
    return typed_path(text) if unquoted(text) else None


def needed_path(text: str, what: str) -> Path:
    if path := optional_path(text):
        return path
    raise UsageError(f"No {what} is chosen; choose one.")


def file_or_words(text: str) -> str | None:
    """For a field that takes a file as well as a name or a list."""
    if not text.strip():
        return None
    return str(path) if "=" not in text and (path := typed_path(text)).is_file() else text.strip()
