"""Running a step on a node of the cluster, where it cannot rely on the command that queued it."""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from abdomenct.core.errors import AbdomenCTError
from abdomenct.jobs.gpu import choose_device
from abdomenct.jobs.local import augmenters_for
from abdomenct.jobs.run_folder import RunFolder, StepFolder, StepState, StepStatus, append_to_log
from abdomenct.jobs.slurm_queue import SlurmError, ask, cancel, jobs_of
from abdomenct.jobs.step import Step
from abdomenct.jobs.worker import do_step, fail

_TURNS_WITHOUT_GAIN = 3


def run_job(step: Step, run: RunFolder, device: str) -> None:
    """Only a finished step exits with status 0, which is what releases the jobs that depend on it."""
    assert sys.platform != "win32"
    step_folder = step.folder_in(run)
    # These replace submitit's handlers. Those ignore scancel, and can requeue only under a limit that they were told.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    signal.signal(signal.SIGUSR2, lambda *_: _at_time_limit(step_folder))
    os.environ.update(augmenters_for(int(os.environ["SLURM_CPUS_ON_NODE"])))
    number = os.environ["SLURM_JOB_ID"]
    append_to_log(step_folder.log, f"Slurm job {number} on {os.environ['SLURMD_NODENAME']}")
    with run.beating(number, lambda: _obey_cancel_request(run, number)):
        _obey_cancel_request(run, number)
        try:
            choose_device(device)
        except AbdomenCTError as error:
            fail(step_folder, str(error))
            sys.exit(1)
        if not do_step(step, run, device):
            sys.exit(1)


def _obey_cancel_request(run: RunFolder, own_number: str) -> None:
    with suppress(SlurmError, OSError):  # The next beat tries again.
        if run.cancel_request.exists():
            cancel(*(job.number for job in jobs_of(run) if not job.has_ended and job.number != own_number))
            cancel(own_number)  # Last, since it ends scancel too.


def forget_turns(step_folder: StepFolder) -> None:
    (step_folder.path / "slurm" / "reached.txt").unlink(missing_ok=True)


def _at_time_limit(step_folder: StepFolder) -> NoReturn:
    """Queues the job again under its number, so that its dependants wait on. A step resumes from its own folder."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Requeueing sends it.
    if step_folder.is_finished:
        sys.exit(0)
    fraction = step_folder.status.fraction
    with (step_folder.path / "slurm" / "reached.txt").open("a+") as turns:
        turns.write(f"{fraction}\n")
        turns.seek(0)
        reached = [float(line) for line in turns][-_TURNS_WITHOUT_GAIN:]
    if len(reached) == _TURNS_WITHOUT_GAIN and reached[-1] <= reached[0]:
        fail(
            step_folder, f"It met its time limit {len(reached)} times and got no further; give more with --slurm time=."
        )
        sys.exit(1)
    message = "Queued again at the time limit"
    append_to_log(step_folder.log, message)
    step_folder.report(StepStatus(StepState.WAITING, message, fraction))
    try:
        ask("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
    except SlurmError as error:
        fail(step_folder, f"It met its time limit and could not be queued again ({error.cause}).")
    sys.exit(1)
