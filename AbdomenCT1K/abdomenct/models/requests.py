"""The options of ``abdomenct models``, and those that name a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from abdomenct.core.errors import UsageError
from abdomenct.core.request import Argument, Option, Request, Scheme, expanded
from abdomenct.models.catalogue import CATALOGUE, NO_LOCATOR


def is_model_folder(text: str) -> bool:
    """A model's name wins over a folder of that name."""
    from abdomenct.models.store import is_installed  # It loads numpy.

    return expanded(text).is_dir() and not (text in (*CATALOGUE, NO_LOCATOR) or is_installed(text))


def _class_and_organ(text: str) -> tuple[str, str]:
    if "=" not in text:
        raise UsageError(f"'{text}' is not of the form CLASS=ORGAN; write it as in tumor=kidney.")
    return text.rpartition("=")[::2]


Locator = Annotated[
    Path | str | None, Option("NAME|none", "the coarse model that finds the organs first", is_path=is_model_folder)
]
_Name = Annotated[str, Argument("NAME", "from 'abdomenct models list'")]
_ORIENTATION_HELP = "one of its training scans, or the sides that its axes run towards: RAS is ITK-SNAP's LPI"
_CLASS_HELP = "count a class as an organ, such as tumor=kidney or 1=liver; may be repeated"


class ListModelsRequest(Request):
    """Show the models that are known by name."""

    command = "models list"


@dataclass(frozen=True)
class DownloadModelRequest(Request):
    """Download a published model."""

    command = "models download"
    name: _Name


@dataclass(frozen=True)
class AddModelRequest(Request):
    """Install a copy of an nnU-Net model; v1 is converted."""

    command = "models add"
    path: Annotated[Path | str, Argument("PATH", "a model's folder or zip")]
    task: Annotated[str | None, Option("TASK", "of several models in PATH, a part of one's path, as Task444")] = None
    name: Annotated[str | None, Option("NAME", "default: from PATH, or a v1 model's task")] = None
    orientation: Annotated[str | None, Option("SCAN_OR_CODE", _ORIENTATION_HELP)] = None
    scheme: Scheme = None
    class_organs: Annotated[
        Mapping[str, str] | None, Option("CLASS=ORGAN", _CLASS_HELP, "--class", pair=_class_and_organ)
    ] = None


@dataclass(frozen=True)
class RemoveModelRequest(Request):
    """Delete an installed model."""

    command = "models remove"
    name: _Name
