"""The options of ``abdomenct screen`` and ``abdomenct places``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from abdomenct.core.request import Argument, Option, Request, Scheme, is_file
from abdomenct.jobs.requests import ExecutionOptions
from abdomenct.models.requests import Locator, is_model_folder
from abdomenct.training.requests import Epochs, Preset

_MODEL_HELP = "compare with this model; default: five-fold cross-validation"
_START_HELP = "fine-tune the folds from a model that never saw these patients"
_VALUES_HELP = "what the labels' values mean, such as totalsegmentator or 1=liver,2=liver"


@dataclass(frozen=True)
class ScreenRequest(ExecutionOptions):
    """Rank a project's labels by how likely they are to be wrong."""

    command = "screen"
    project: Annotated[Path | str, Argument("PROJECT", "the project's folder")]
    output: Annotated[Path | str, Option("DIR", "give it again to resume or rescore")]
    checks_only: Annotated[bool, Option("", "use no model")] = False
    model: Annotated[Path | str | None, Option("NAME_OR_FOLDER", _MODEL_HELP, is_path=is_model_folder)] = None
    locator: Locator = None
    preset: Preset = None
    epochs: Epochs = None
    retrain: Annotated[bool, Option("", "train the folds again, on the labels as they are now")] = False
    dry_run: Annotated[bool, Option("", "run the checks and state the cost, but no more")] = False
    overwrite: Annotated[bool, Option("", "replace a findings.csv or report that was edited")] = False
    start: Annotated[Path | str | None, Option("MODEL", _START_HELP, "--from", is_path=is_model_folder)] = None


@dataclass(frozen=True)
class PlacesRequest(Request):
    """List the places where one scan's labels are likeliest to be wrong."""

    command = "places"
    scan: Annotated[Path | str, Argument("SCAN", "a NIfTI, NRRD or MHA file, or a DICOM folder")]
    labels: Annotated[Path | str, Argument("LABELS", "a draft, best from segment --uncertainty, or any whole labels")]
    label_values: Annotated[Path | str | None, Option("LABELS", _VALUES_HELP, is_path=is_file)] = None
    scheme: Scheme = None
