"""Improve the model: fine-tuning and validation as one run in the project's folder."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.full_engine import require_full_engine
from abdomenct.core.progress import keeps_warnings
from abdomenct.core.request import called_with
from abdomenct.improving.attempts import run_of
from abdomenct.improving.kept_models import keep_model
from abdomenct.improving.planning import describe_plan, plan_improvement
from abdomenct.improving.requests import ImproveModelRequest
from abdomenct.improving.status import ModelStatus, read_status
from abdomenct.jobs.run_folder import HEARTBEAT_S, RunFolder
from abdomenct.jobs.runner import ExecutionConfig, holding, run_steps
from abdomenct.models.loading import load_model
from abdomenct.project.project import current_person, open_project
from abdomenct.training.fine_tuning import announce, fine_tuning_step
from abdomenct.training.steps import Example
from abdomenct.training.validation import Validate, open_old_model

_LOOKS_PER_BEAT = 10


@keeps_warnings
@called_with(ImproveModelRequest)
def improve_model(request: ImproveModelRequest) -> ModelStatus:
    """The result is only proposed: nothing changes for the annotators until ``accept_model``.

    nnU-Net starts worker processes, so a script must call this under ``if __name__ == "__main__"``.
    """
    require_full_engine("Improving the model")
    project, progress = open_project(request.folder), request.progress
    run, planning = run_of(project), progress.part(0, 0)
    execution = ExecutionConfig.choose(request.device, 1, request.slurm, progress)
    with _alone_in(run):
        plan = plan_improvement(project, request.epochs, execution.device, request.person or current_person(), planning)
        attempt, examples = plan.attempt, [Example.of(labelled) for labelled in plan.trained]
        training = fine_tuning_step(plan.start, examples, project.scheme, execution.device, epochs=attempt.epochs)
        old = open_old_model(attempt.start.name_or_folder(project), project.scheme, planning)
        if not plan.is_resumed:
            _clear_steps(run)
            attempt.write(project)
            plan.held_out.remember()
        elif training.prepared.supersedes_another(run):
            progress.warn("The stopped improvement starts over, since the label scheme or a scan has changed.")
        progress.result(describe_plan(plan), trained=list(attempt.trained), held_out=sorted(plan.held_out.names))
        announce(training, execution.device, progress)
        validation = Validate.of(training, plan.held_out, old)
        run_steps([validation], run, execution, progress)
        result = keep_model(project, load_model(training.model_folder(run)), f"improved-{attempt.number}")
        replace(attempt, result=result, validated=validation.case_names).write(project)
        _clear_steps(run)
        return read_status(project, holds_run=True)


@contextmanager
def _alone_in(run: RunFolder) -> Iterator[None]:
    taken = AbdomenCTError(f"The model of {run.path.parent} is being improved already; wait for that, or stop it.")
    if _is_beating(run):
        raise taken
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(run))
        except AbdomenCTError as error:
            raise taken from error
        yield


def _is_beating(run: RunFolder) -> bool:
    """Some shares keep a lock to the computer that took it. A killed command leaves a heartbeat that stands still."""
    with suppress(FileNotFoundError):
        first_ns = run.heartbeat.stat().st_mtime_ns
        for _ in range(2 * _LOOKS_PER_BEAT):
            time.sleep(HEARTBEAT_S / _LOOKS_PER_BEAT)
            if run.heartbeat.stat().st_mtime_ns != first_ns:
                return True
    return False


def _clear_steps(run: RunFolder) -> None:
    """The lock and the heartbeat, which are files, stay."""
    run.plan.unlink(missing_ok=True)
    for path in run.work.iterdir():
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
