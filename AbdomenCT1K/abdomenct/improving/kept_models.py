"""The copies of models that a project keeps, so that it drafts alike on every computer and after any update."""

import itertools
import re
from contextlib import suppress
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import check_still_there
from abdomenct.core.files.records import PROJECT_FILE
from abdomenct.models.catalogue import CATALOGUE
from abdomenct.models.loading import load_model
from abdomenct.models.model import Model
from abdomenct.models.store import copy_model, model_folder
from abdomenct.project.current_model import ProjectModel, models_folder
from abdomenct.project.project import Project

_DOCUMENTS = ("README.md", "loss.*", "validation.*")


def keep_model(project: Project, model: Model, name: str = "") -> ProjectModel:
    """Copies it unless the project has it. Where another model has the name, this one gets a number."""
    fingerprint = model.in_scheme(project.scheme).fingerprint
    if not name and model.name in CATALOGUE and model.folder.path == model_folder(model.name):
        return ProjectModel(model.name, fingerprint, is_published=True)
    name = re.sub(r"[^\w-]+", "-", name or model.name).strip("-") or "model"
    check_still_there(project.folder / PROJECT_FILE)
    # Under a published model's name, it would be run with that one's locator.
    names = itertools.chain([name] * (name.casefold() not in CATALOGUE), (f"{name}-{n}" for n in itertools.count(2)))
    folders = (models_folder(project) / name for name in names)
    kept = next(folder for folder in folders if _copied(model, folder) or _holds(folder, project, fingerprint))
    return ProjectModel(kept.name, fingerprint)


def _holds(folder: Path, project: Project, fingerprint: str) -> bool:
    with suppress(AbdomenCTError, FileNotFoundError):  # A damaged copy is passed over.
        return load_model(folder).in_scheme(project.scheme).fingerprint == fingerprint
    return False


def _copied(model: Model, folder: Path) -> bool:
    if folder.exists():
        return False
    documents = (path for pattern in _DOCUMENTS for path in model.folder.path.glob(pattern))
    try:
        copy_model(model.folder, model.record, folder, documents)
    except OSError:
        if not folder.exists():  # Otherwise someone else was quicker.
            raise
        return False
    return True
