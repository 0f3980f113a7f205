"""The options of the commands about a project's model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from abdomenct.core.request import Argument, Option, Request
from abdomenct.jobs.requests import Device, ExecutionOptions, Slurm
from abdomenct.models.requests import is_model_folder
from abdomenct.project.requests import ProjectFolder, TeamRequest

NO_MODEL = "none"


@dataclass(frozen=True)
class ProjectModelRequest(Request):
    """Show the project's current model, and how its improvement stands."""

    command = "project model"
    folder: ProjectFolder


@dataclass(frozen=True)
class SetModelRequest(TeamRequest):
    """Make a model the project's current one."""

    command = "project set-model"
    folder: ProjectFolder
    model: Annotated[
        Path | str, Argument(f"NAME_OR_FOLDER|{NO_MODEL}", "it is copied into the project", is_path=is_model_folder)
    ]


@dataclass(frozen=True)
class ImproveModelRequest(TeamRequest):
    """Fine-tune the current model on the finished cases, or resume that."""

    command = "project improve"
    folder: ProjectFolder
    epochs: Annotated[int | None, Option("N", "default: to suit the model and the number of cases")] = None
    device: Device = "auto"
    slurm: Slurm = None


class StopImprovingRequest(ProjectModelRequest):
    """Stop the improvement, wherever it runs; it can be resumed."""

    command = "project stop-improving"


@dataclass(frozen=True)
class AcceptModelRequest(ExecutionOptions):
    """Make the proposed model current, and redraft the untouched cases."""

    command = "project accept-model"
    folder: ProjectFolder


@dataclass(frozen=True)
class RevertModelRequest(ExecutionOptions):
    """Go back to the earlier model and the earlier drafts."""

    command = "project revert-model"
    folder: ProjectFolder
    current: Annotated[str | None, Option("NAME", "refuse unless this is the current model", "--from")] = None


@dataclass(frozen=True)
class ChartRequest(Request):
    """Chart each finished case's correction time and the DSC of its draft."""

    command = "project chart"
    folder: ProjectFolder
    output: Annotated[Path | str, Option("FILE", "a .png, .svg, .pdf or .csv file")]


MODEL_REQUESTS: tuple[type[Request], ...] = (
    *(ProjectModelRequest, SetModelRequest, ImproveModelRequest, StopImprovingRequest),
    *(AcceptModelRequest, RevertModelRequest, ChartRequest),
)
