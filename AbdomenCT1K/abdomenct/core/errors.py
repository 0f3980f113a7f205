"""Errors that a user can act on."""


class AbdomenCTError(Exception):
    """Work failed. The message is one sentence that names the file, the cause and the remedy."""


class UsageError(AbdomenCTError):
    """The request itself is wrong, so no work was started."""


def describe(error: Exception) -> str:
    """The sentence that a user sees for a failure."""
    if isinstance(error, AbdomenCTError):
        return str(error)
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror or error}; check the path, its permissions and the free disk space."
    if isinstance(error, MemoryError):
        return "The computer ran out of memory; close other programs or choose a smaller model."
    first_line = str(error).strip().partition("\n")[0]
    return f"Unexpected {type(error).__name__}: {first_line}; please report this."
