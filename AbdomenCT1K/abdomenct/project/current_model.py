"""A project's current model: the newest of a numbered list of choices, which never change once they exist.

As with revisions, a choice is committed by renaming a folder, so of two people who choose at once only one succeeds.
All of it lies outside the cases' folders, where earlier releases do not look.
"""

import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import check_still_there, commit_folder, folder_aside
from abdomenct.core.files.records import PROJECT_FILE, parse_record, read_record, write_record
from abdomenct.project.damage import names_in
from abdomenct.project.project import Project
from abdomenct.project.team_records import TeamRecord

FORMAT_VERSION = 1
_CHOICE_FILE = "choice.json"


@dataclass(frozen=True)
class ProjectModel:
    """A model that everyone who opens the project can run."""

    name: str  # Of its folder among the project's models, or of a published model.
    # In the project's scheme of the time, as its drafts record it. It is the same model after a change of scheme.
    fingerprint: str = field(compare=False)
    is_published: bool = False  # It is the same on every computer, so the project holds no copy.

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name):
            raise ValueError("'name' is not a model's name")

    def name_or_folder(self, project: Project) -> str:
        """What ``load_model`` takes, on this computer."""
        return self.name if self.is_published else str(models_folder(project) / self.name)


@dataclass(frozen=True)
class Choice(TeamRecord):
    model: ProjectModel | None  # None leaves the project without one.
    earlier: int = 0  # The choice that going back returns to; 0 for none.
    number: int = 0  # Given when it is stored.


def models_folder(project: Project) -> Path:
    return project.folder / "models"


def kept_model_names(project: Project) -> list[str]:
    return sorted(path.name for path in models_folder(project).glob("[!.]*") if path.is_dir())


def current_model(project: Project) -> ProjectModel | None:
    choice = latest_choice(project)
    return choice.model if choice else None


def current_model_source(project: Project) -> str | None:
    """What ``load_model`` takes."""
    return model.name_or_folder(project) if (model := current_model(project)) else None


def latest_choice(project: Project) -> Choice | None:
    try:
        names = [name for name in names_in(_choices_folder(project)) if re.fullmatch("[0-9]{6}", name)]
    except FileNotFoundError:
        check_still_there(project.folder / PROJECT_FILE)  # A share that has gone must not pass for no choice.
        return None
    return read_choice(project, int(max(names))) if names else None


def earlier_choice(project: Project, choice: Choice | None) -> Choice | None:
    return read_choice(project, choice.earlier) if choice and choice.earlier else None


def read_choice(project: Project, number: int) -> Choice:
    path = _choices_folder(project) / f"{number:06d}" / _CHOICE_FILE
    return replace(parse_record(Choice, read_record(path, FORMAT_VERSION), path), number=number)


def add_choice(project: Project, choice: Choice, latest_seen: Choice | None) -> Choice:
    """Refuses if someone has chosen since ``latest_seen``."""
    choice = replace(choice, number=latest_seen.number + 1 if latest_seen else 1)
    folder = _choices_folder(project) / f"{choice.number:06d}"
    check_still_there(project.folder / PROJECT_FILE)
    with folder_aside(folder) as partial:
        write_record(partial / _CHOICE_FILE, FORMAT_VERSION, asdict(choice))
        if commit_folder(partial, folder):
            return choice
    rival = read_choice(project, choice.number)
    if rival.model != choice.model:
        raise AbdomenCTError(
            f"{rival.author} changed the model of {project.folder} meanwhile; look at it, and choose again."
        )
    return rival


def _choices_folder(project: Project) -> Path:
    return project.folder / "model-choices"
