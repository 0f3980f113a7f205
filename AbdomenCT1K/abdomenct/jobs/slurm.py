"""Running steps as Slurm jobs. All are queued at once, and Slurm's own dependencies keep their order."""

import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

from abdomenct.core.errors import UsageError
from abdomenct.jobs.local import package_path
from abdomenct.jobs.run_folder import RunFolder, StepState
from abdomenct.jobs.slurm_job import forget_turns, run_job
from abdomenct.jobs.slurm_options import SlurmOptions, as_flags
from abdomenct.jobs.slurm_queue import ENDINGS, QueuedJob, SlurmError, cancel, job_name, jobs_of
from abdomenct.jobs.step import Step

# Slurm looks at limits every 30 s, so the signal comes 20 to 50 s before one. B: spares the augmentation workers.
_AT_THE_LIMIT = {"signal": "B:USR2@20", "requeue": "", "open-mode": "append"}
_LEAST_ASKING_S, _MOST_ASKING_S = 0.3, 30.0  # All of a cluster's users share its controller.
_SHARE_LAG_S = 90.0  # NFS may hide a new file from another computer for a minute.


class SlurmJobs:
    outlives_command = True

    def __init__(self, run: RunFolder, options: SlurmOptions) -> None:
        if set(str(run.path.absolute())) & set("%\\\n"):
            raise UsageError(f"Slurm cannot write logs to {run.path.absolute()}; choose a path without % or \\.")
        self._run, self._options = run, options
        self._queue = {job.number: job for job in jobs_of(run)}
        self._earlier = {job.name: job for job in self._queue.values() if not job.has_ended}
        self._numbers: dict[str, str] = {}  # By the step's folder, as are the next three.
        self._submitted: set[str] = set()
        self._seen_over: set[str] = set()
        self._ended_s: dict[str, float] = {}
        self._started: list[str] = []
        self._asked_s = self._changed_s = time.monotonic()

    @property
    def waiting_reason(self) -> str:
        reasons = {job.reason for job in self._queue.values() if job.state == "PENDING"} - {"Dependency", "None"}
        return f"Slurm: {', '.join(sorted(reasons))}" if reasons else ""

    def can_start(self, _needs_are_done: bool) -> bool:
        return True

    def start(self, step: Step) -> None:
        earlier = self._earlier.get(job_name(self._run, step.folder))
        if earlier and self._will_go_on(earlier, step):
            self._numbers[step.folder] = earlier.number
        else:
            self.stop(step)
            self._submitted.add(step.folder)
            job = self._submit(step)
            self._queue[job.number], self._numbers[step.folder] = job, job.number
        self._started.append(step.folder)

    def _will_go_on(self, job: QueuedJob, step: Step) -> bool:
        """A completing job may have been cancelled, and a pending one may wait for a job that has failed."""
        if job.state == "PENDING":
            return not any(needed.folder in self._submitted for needed in step.needs)
        return job.state != "COMPLETING"

    def _submit(self, step: Step) -> QueuedJob:
        from submitit import SlurmExecutor
        from submitit.core.utils import FailedJobError

        step_folder, name = step.folder_in(self._run), job_name(self._run, step.folder)
        device = self._options.device if step.uses_gpu else "cpu"
        options = (
            self._options.for_job(device != "cpu") | _AT_THE_LIMIT | {"kill-on-invalid-dep": "yes", "export": "ALL"}
        )
        options |= {"job-name": name, "output": str(step_folder.log.absolute())}

        class Executor(SlurmExecutor):
            def _make_submission_command(self, submission_file_path: Path) -> list[str]:
                """submitit would put them in the script, where a site's SBATCH_ variables overrule them."""
                return ["sbatch", *as_flags(options), str(submission_file_path)]

        # With exec, Python is the batch shell that the signal goes to.
        executor = Executor(step_folder.path / "slurm", python=f"exec {shlex.quote(sys.executable)} -P")
        executor.update_parameters(
            dependency=self._dependency(step),
            time=None,  # The partition's own default, in place of submitit's five minutes.
            wckey=None,
            use_srun=False,
            stderr_to_stdout=True,
            setup=[f"export PYTHONPATH={shlex.quote(package_path())} OMP_NUM_THREADS=$SLURM_CPUS_ON_NODE"],
            additional_parameters={key: value or True for key, value in options.items()},  # For the script's reader.
        )
        forget_turns(step_folder)
        try:
            return QueuedJob(executor.submit(run_job, step, self._run, device).job_id, "PENDING", "None", name)
        except FailedJobError as error:
            raise SlurmError("sbatch", str(error)) from error

    def _dependency(self, step: Step) -> str | None:
        most = self._options.most_jobs
        # With a limit, the jobs take turns in that many lanes.
        lane = self._started[len(self._started) % most :: most] if most else []
        needs = [needed.folder for needed in step.needs]
        waits = dict.fromkeys(lane, "afterany") | dict.fromkeys(needs, "afterok")
        numbers = self._numbers
        return ",".join(f"{kind}:{numbers[folder]}" for folder, kind in waits.items() if folder in numbers) or None

    def how_it_ended(self, step: Step) -> str | None:
        if any(needed.folder in self._numbers for needed in step.needs):
            return None  # Their failure is the one to report.
        state = step.folder_in(self._run).status.state
        is_over = state in (StepState.DONE, StepState.FAILED)
        if is_over and step.folder not in self._seen_over:
            self._seen_over.add(step.folder)
            self._changed_s = time.monotonic()
        self._ask_if_due()
        number = self._numbers[step.folder]
        job = self._queue.get(number)
        if job and not job.has_ended:
            return None
        may_have_succeeded = job is None or job.state == "COMPLETED"
        waited_s = time.monotonic() - self._ended_s.setdefault(step.folder, time.monotonic())
        if may_have_succeeded and not is_over and waited_s < _SHARE_LAG_S:
            return None
        del self._numbers[step.folder]
        return f"Slurm job {number} {ENDINGS[job.state] if job else 'has left the queue'}"

    def _ask_if_due(self) -> None:
        now_s = time.monotonic()
        if now_s - self._asked_s >= min(_MOST_ASKING_S, _LEAST_ASKING_S + (now_s - self._changed_s) / 4):
            with suppress(SlurmError):  # Jobs run on while the controller restarts.
                self._queue = {job.number: job for job in jobs_of(self._run)}
            self._asked_s = time.monotonic()

    def stop(self, step: Step) -> None:
        name = job_name(self._run, step.folder)
        number, earlier = self._numbers.pop(step.folder, None), self._earlier.pop(name, None)
        if number is None and step.folder in self._submitted:  # Ctrl-C came as sbatch ran.
            cancel(*(job.number for job in jobs_of(self._run) if job.name == name and not job.has_ended))
        elif number := number or (earlier.number if earlier else None):
            cancel(number)
