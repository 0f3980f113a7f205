"""The models that a project keeps, by their names, and which labels they drafted."""

from pathlib import Path

from abdomenct.models.catalogue import CATALOGUE
from abdomenct.models.store import is_installed
from abdomenct.project.current_model import kept_model_names, models_folder
from abdomenct.project.origins import OrganOrigin
from abdomenct.project.project import Project
from abdomenct.project.revisions import Revision


def model_in_project(project: Project, name_or_folder: Path | str) -> str:
    """What ``load_model`` takes. An installed or published model, or a folder, goes before the project's namesake."""
    text = str(name_or_folder)
    is_known = is_installed(text) or text in CATALOGUE or Path(text).is_dir()
    return text if is_known or text not in kept_model_names(project) else str(models_folder(project) / text)


def is_drafted_by(labels: OrganOrigin | Revision, name: str, fingerprint: str, project: Project) -> bool:
    """A change of scheme may change a model's fingerprint, so from then on its name is enough."""
    return labels.is_by_model(name, fingerprint) or (bool(project.schemes.changes) and labels.model == name)
