"""Asking Slurm about a run's jobs. It goes through squeue, since submitit's own way needs sacct, which many lack."""

import hashlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass

from abdomenct.core.errors import AbdomenCTError
from abdomenct.jobs.run_folder import RunFolder

ENDINGS = {
    "COMPLETED": "ended, but its results are missing",
    "FAILED": "failed",
    "CANCELLED": "was cancelled",
    "TIMEOUT": "reached its time limit; give more with --slurm time=",
    "OUT_OF_MEMORY": "ran out of memory; give more with --slurm mem=",
    "PREEMPTED": "was preempted",
    "DEADLINE": "missed its deadline",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "lost its node",
}


class SlurmError(AbdomenCTError):
    def __init__(self, command: str, standard_error: str) -> None:
        lines = (re.sub(r"^(\w+: )?(error: |fatal: )?", "", line.strip()) for line in standard_error.splitlines())
        self.cause = "; ".join(
            dict.fromkeys(line.rstrip(".") for line in lines if line and not line.startswith("Try "))
        )
        super().__init__(f"Slurm's {command} failed ({self.cause}); run the command again once that is fixed.")


@dataclass(frozen=True)
class QueuedJob:
    number: str
    state: str
    reason: str
    name: str

    @property
    def has_ended(self) -> bool:
        return self.state in ENDINGS


def job_name(run: RunFolder, step_folder: str) -> str:
    """A job is known by its name alone, so a command that is killed as it submits one loses no record."""
    return step_folder.rpartition("/")[2] + _name_ending(run)


def _name_ending(run: RunFolder) -> str:
    return "." + hashlib.sha256(os.fsencode(run.path.resolve())).hexdigest()[:8]


def jobs_of(run: RunFolder) -> list[QueuedJob]:
    """Slurm forgets a job some minutes after its end."""
    assert sys.platform != "win32"
    listing = ask("squeue", "--all", "--noheader", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%r|%j")
    ending = _name_ending(run)
    return [QueuedJob(*line.split("|", 3)) for line in listing.splitlines() if line.endswith(ending)]


def cancel(*numbers: str) -> None:
    if numbers:
        ask("scancel", "--quiet", *numbers)


def ask(*command: str) -> str:
    # A user's defaults for these commands are filters, which would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
    )
    if done.returncode:
        raise SlurmError(command[0], done.stderr)
    return done.stdout
