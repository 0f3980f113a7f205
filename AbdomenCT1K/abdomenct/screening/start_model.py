"""The model that cross-validation's folds start from. It must be new to the patients, or it would hide their errors."""

from dataclasses import dataclass
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files.names import some_of
from abdomenct.core.patients.grouping import Patients
from abdomenct.core.progress import Progress
from abdomenct.models.catalogue import STARTER
from abdomenct.models.loading import load_model
from abdomenct.models.model import Model, open_model
from abdomenct.models.store import copy_model
from abdomenct.screening.folder import Screening
from abdomenct.training.heads import plan_heads
from abdomenct.training.validation_patients import cases_of_training_patients

_COPIES = "start-models"


@dataclass(frozen=True)
class StartModel:
    """The screening keeps a copy, so that it resumes after the model was replaced or removed."""

    name: str
    given: str  # As --from names it.
    fingerprint: str
    learning_rate_share: float

    def keep(self, model: Model, screening: Screening) -> Model:
        if not (folder := self._folder(screening)).exists():
            screening.require_project()
            copy_model(model.folder, model.record, folder)
        return self.open(screening)

    def open(self, screening: Screening) -> Model:
        folder = self._folder(screening)
        if not folder.is_dir() or (model := open_model(self.name, folder)).fingerprint != self.fingerprint:
            raise AbdomenCTError(
                f"{folder}, which the folds start from, is missing or damaged; restore it, or choose a new folder."
            )
        return model

    def _folder(self, screening: Screening) -> Path:
        return screening.folder / _COPIES / self.fingerprint[:12]


def name_given(name_or_folder: Path | str) -> str:
    """The same for one folder, from any working directory."""
    return str(path.resolve()) if (path := Path(name_or_folder)).is_dir() else str(name_or_folder)


def default_start(screening: Screening, patients: Patients, progress: Progress) -> Model | None:
    """The starter, where its opinion of the labels is independent."""
    starter, scheme = load_model(STARTER), screening.project.scheme.without_lesions()
    if any(head.is_new for head in plan_heads(scheme, [organ.name for organ in scheme.organs], starter)):
        cause = "lacks some of the project's organs"
    elif _seen_cases(starter, screening, patients):
        cause = "trained on some of these patients"
    elif _drafted_cases(starter, screening):
        cause = "drafted some of these labels"
    else:
        return starter
    progress.result(f"The folds train from scratch, since the {STARTER} model {cause}.")
    return None


def check_start(model: Model, screening: Screening, patients: Patients, has_begun: bool, progress: Progress) -> None:
    if seen := _seen_cases(model, screening, patients):
        options = "--from a model that never saw them, or --preset to train from scratch"
        raise UsageError(
            f"{model.name} trained on the patients of {some_of(seen)}, so folds that start from it would hide their "
            f"errors; give {'--retrain with ' if has_begun else ''}{options}."
        )
    progress.result(f"The folds start from the model {model.name}.", start=model.name)
    if model.record.has_unknown_scans:
        progress.warn(f"{model.name} does not record its training scans; errors that it trained on may stay hidden.")
    if drafted := _drafted_cases(model, screening):
        progress.warn(f"{model.name} drafted {some_of(drafted)}, so the folds may repeat its mistakes there.")


def _seen_cases(model: Model, screening: Screening, patients: Patients) -> list[str]:
    seen = cases_of_training_patients(screening.project, model.record.training_scans, patients)
    return [name for name in screening.case_names if name in seen]


def _drafted_cases(model: Model, screening: Screening) -> list[str]:
    return [
        name
        for name in screening.case_names
        if any(
            own.model == model.name or own.model_fingerprint == model.fingerprint
            for revision in screening.project.case(name).history.all()
            for own in revision.origins.values()
        )
    ]
