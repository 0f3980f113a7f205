"""A project's model and its latest improvement at one moment, wherever that runs. Slicer's process imports this."""

from dataclasses import asdict, dataclass
from enum import StrEnum

from abdomenct.core.errors import UsageError
from abdomenct.core.files.names import some_of
from abdomenct.core.progress import Progress, WithWarnings
from abdomenct.core.request import called_with
from abdomenct.core.wording import counted
from abdomenct.improving.attempts import Attempt, latest_attempt, run_of
from abdomenct.improving.requests import ProjectModelRequest, StopImprovingRequest
from abdomenct.jobs.run_folder import RunFolder, StepState, fraction_done
from abdomenct.project.current_model import ProjectModel, earlier_choice, latest_choice
from abdomenct.project.project import Project, open_project
from abdomenct.training.validation_report import ValidationReport, Verdict, read_validation


class Stage(StrEnum):
    NONE = "none"  # Also where the model was set by hand since.
    RUNNING = "running"
    STOPPED = "stopped"
    PROPOSED = "proposed"
    REJECTED = "rejected"
    ACCEPTED = "accepted"


@dataclass(frozen=True)
class ModelStatus(WithWarnings):
    current: ProjectModel | None
    earlier: ProjectModel | None  # What going back would make current.
    stage: Stage
    attempt: Attempt | None = None
    report: ValidationReport | None = None  # Each organ before and after.
    activity: str = ""  # What a run is doing, or why it failed.
    fraction: float = 0.0

    @property
    def summary(self) -> str:
        """Of the improvement; empty if there is none to speak of."""
        attempt, report = self.attempt, self.report
        if self.stage in (Stage.RUNNING, Stage.STOPPED):
            state = "is running" if self.stage == Stage.RUNNING else "has stopped, and can be resumed"
            return f"The improvement {state} ({self.fraction:.0%}). {self.activity}".strip()
        if not (attempt and attempt.result and report):
            return ""
        new, old = attempt.result.name, attempt.start.name
        if self.stage == Stage.ACCEPTED:
            return f"{new} has replaced {old}."
        if self.stage == Stage.REJECTED:
            cases = ((organ := report.organs[name]).largest_loss or organ.worst_case for name in report.worse_organs)
            names = sorted({attempt.validated[case.scan] for case in cases if case and case.scan in attempt.validated})
            # The same patients judge every improvement, so one wrong label there would fail them all.
            remedy = f"Check the labels of {some_of(names)} or finish" if names else "Finish"
            worse = ", ".join(report.worse_organs)
            return (
                f"{new} is not proposed, since it is worse than {old} on: {worse}. {remedy} more cases, and try again."
            )
        patients = counted(report.patients, "held-out patient")
        doubt = " The cases are too few to be sure." if report.verdict == Verdict.CANNOT_TELL else ""
        if unchecked := [name for name, organ in report.organs.items() if not organ.cases]:
            doubt += f" Not checked, since no held-out case annotates them: {some_of(unchecked)}."
        return f"{new} is proposed: no organ got worse than with {old}, on {patients}.{doubt}"

    def show(self, progress: Progress) -> None:
        current, earlier = (model.name if model else None for model in (self.current, self.earlier))
        back = f", and going back gives {earlier}" if earlier else ""
        message = f"The current model is {current}{back}." if current else "The project has no current model."
        progress.result(message, current=current, earlier=earlier, stage=self.stage)
        if self.report and self.attempt and self.stage != Stage.ACCEPTED:
            progress.result(self.report.text(self.attempt.validated), validation=asdict(self.report))
        if self.summary:
            remedy = " Accept it with 'abdomenct project accept-model'." if self.stage == Stage.PROPOSED else ""
            result = self.attempt.result.name if self.attempt and self.attempt.result else None
            progress.result(self.summary + remedy, stage=self.stage, model=result)


@called_with(ProjectModelRequest)
def project_model(request: ProjectModelRequest) -> ModelStatus:
    return read_status(open_project(request.folder))


@called_with(StopImprovingRequest)
def stop_improving(request: StopImprovingRequest) -> None:
    """It stops within seconds. ``improve_model`` resumes it."""
    if not (run := run_of(open_project(request.folder))).is_running:
        raise UsageError(f"The model of {request.folder} is not being improved, so there is nothing to stop.")
    run.cancel()


def read_status(project: Project, *, holds_run: bool = False) -> ModelStatus:
    """``holds_run`` is for the improvement itself, which would see only that it is running."""
    run = run_of(project)
    is_running = not holds_run and run.is_running  # First, so that one that ends meanwhile is not taken for stopped.
    attempt, choice = latest_attempt(project), latest_choice(project)
    before = earlier_choice(project, choice)
    current, earlier = (each.model if each else None for each in (choice, before))
    if is_running:
        return ModelStatus(current, earlier, Stage.RUNNING, None, None, *_activity(run, StepState.RUNNING))
    if not attempt or current not in (None, attempt.start, attempt.result):
        return ModelStatus(current, earlier, Stage.NONE)
    if not attempt.result:
        return ModelStatus(current, earlier, Stage.STOPPED, attempt, None, *_activity(run, StepState.FAILED))
    if not (report := read_validation(attempt.result.name_or_folder(project))):  # Someone has deleted the model.
        return ModelStatus(current, earlier, Stage.NONE)
    stage = Stage.ACCEPTED if current == attempt.result else Stage.REJECTED if report.worse_organs else Stage.PROPOSED
    return ModelStatus(current, earlier, stage, attempt, report)


def _activity(run: RunFolder, state: StepState) -> tuple[str, float]:
    statuses = run.statuses()
    said = "; ".join(f"{step.name}: {status.message}" for step, status in statuses if status.state == state)
    return said, fraction_done(statuses)
