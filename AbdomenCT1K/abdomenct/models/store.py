"""The models that are known by name: the shipped one, the published ones and those that the user added."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.atomic import atomic_folder, folder_aside
from abdomenct.core.home import home_folder
from abdomenct.core.renaming import rename
from abdomenct.models.catalogue import CATALOGUE, NO_LOCATOR, STARTER
from abdomenct.models.record import RECORD_FILE, ModelRecord

if TYPE_CHECKING:
    from abdomenct.models.nnunet.folder import NnUNetFolder

_STARTER_FOLDER = Path(__file__).parent / "starter"
_ABANDONED_S = 24 * 3600


@dataclass(frozen=True)
class ListedModel:
    name: str
    description: str
    installed: bool
    download_mb: int = 0


def is_model_name(name: str) -> bool:
    return re.fullmatch(r"\w([\w.-]*\w)?", name) is not None and name != NO_LOCATOR


def model_folder(name: str) -> Path:
    """Where the model of this name is, or would be, installed."""
    if not is_model_name(name):
        raise UsageError(
            f"'{name}' cannot name a model; use letters, digits, dots and hyphens, and not '{NO_LOCATOR}'."
        )
    return _STARTER_FOLDER if name == STARTER else home_folder() / "models" / name


def is_installed(name: str) -> bool:
    return is_model_name(name) and (model_folder(name) / RECORD_FILE).is_file()


def converted_folder(model: Path) -> Path:
    """Where the model in this folder is cached for OpenVINO."""
    return home_folder() / "converted" / hashlib.sha256(os.fsencode(model.resolve())).hexdigest()[:16]


def list_models() -> list[ListedModel]:
    models = [
        ListedModel(name, model.description, is_installed(name), model.size_mb) for name, model in CATALOGUE.items()
    ]
    added = sorted(path.name for path in home_folder().glob("models/*") if is_installed(path.name))
    for name in (STARTER, *(name for name in added if name not in CATALOGUE)):
        try:
            description = ModelRecord.read(model_folder(name)).description
        except AbdomenCTError as error:  # One damaged model must not hide the others.
            description = str(error)
        models.append(ListedModel(name, description, installed=True))
    return models


def drafting_models() -> list[ListedModel]:
    """All models but the locators, which are too coarse to draft with."""
    locators = {model.locator for model in CATALOGUE.values()}
    return [model for model in list_models() if model.name not in locators & CATALOGUE.keys()]


def copy_model(source: "NnUNetFolder", record: ModelRecord, destination: Path, documents: Iterable[Path] = ()) -> None:
    """Only the files that run it, with ``record``. The folder appears whole or not at all."""
    with atomic_folder(destination) as partial:
        source.copy_to(partial)
        record.write(partial)
        for path in documents:
            shutil.copyfile(path, partial / path.name)


def remove_model(name: str) -> None:
    """Deletes the installed copy. The folder or zip that it was added from is not touched."""
    folder = model_folder(name)
    if name == STARTER:
        raise UsageError(f"{STARTER} is part of the package and cannot be removed.")
    if not folder.is_dir():
        raise UsageError(f"No model named '{name}' is installed; see 'abdomenct models list'.")
    shutil.rmtree(converted_folder(folder), ignore_errors=True)
    with folder_aside(folder) as aside:  # In one step, so that no half of a model is left under its name.
        rename(folder, aside / name)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Beside the models, since a cluster node's /tmp is often too small for them."""
    for left in [*home_folder().glob(".partial-*"), *home_folder().glob("models/.partial-*")]:
        with suppress(OSError):  # Hundreds of MB stay when a download is killed, as Cancel does on Windows.
            if time.time() - left.stat().st_mtime > _ABANDONED_S:
                shutil.rmtree(left)
    with folder_aside(home_folder() / "models") as folder:
        yield folder
