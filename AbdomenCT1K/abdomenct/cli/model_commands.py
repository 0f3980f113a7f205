"""The handlers of the commands about a project's model."""

from typing import TYPE_CHECKING

import abdomenct
from abdomenct.core.progress import Progress
from abdomenct.improving import requests

if TYPE_CHECKING:
    from abdomenct.improving.switching import Switched


def show_model(request: requests.ProjectModelRequest, progress: Progress) -> bool:
    abdomenct.project_model(request.folder).show(progress)
    return True


def set_model(request: requests.SetModelRequest, progress: Progress) -> bool:
    model = abdomenct.set_project_model(**request.keywords, progress=progress)
    message = f"The current model is {model.name}." if model else "The project has no current model."
    progress.result(message, current=model.name if model else None)
    return True


def improve(request: requests.ImproveModelRequest, progress: Progress) -> bool:
    abdomenct.improve_model(**request.keywords, progress=progress).show(progress)
    return True


def stop_improving(request: requests.StopImprovingRequest, progress: Progress) -> bool:
    abdomenct.stop_improving(request.folder)
    progress.result("The improvement is stopping; 'abdomenct project improve' resumes it.")
    return True


def accept(request: requests.AcceptModelRequest, progress: Progress) -> bool:
    return _report_switch(abdomenct.accept_model(**request.keywords, progress=progress), progress)


def revert(request: requests.RevertModelRequest, progress: Progress) -> bool:
    return _report_switch(abdomenct.revert_model(**request.keywords, progress=progress), progress)


def chart(request: requests.ChartRequest, progress: Progress) -> bool:
    efforts = abdomenct.chart_project(**request.keywords, progress=progress)
    progress.result(f"Wrote {request.output}, with {len(efforts)} finished cases.", cases=len(efforts))
    return True


def _report_switch(switched: "Switched", progress: Progress) -> bool:
    message = f"The current model is {switched.model.name}. Cases with another draft: {len(switched.cases)}."
    progress.result(message, current=switched.model.name, cases=switched.cases)
    return not switched.failed
