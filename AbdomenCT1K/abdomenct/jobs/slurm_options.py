"""What each step asks of Slurm: the user's sbatch options over our defaults."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass

from abdomenct.core.errors import UsageError
from abdomenct.jobs.slurm_queue import SlurmError, ask

_CPU_ONLY = "cpu:"
_GPU_CORES, _CPU_CORES = 8, 4
# A step is one process on one node of this cluster, which the run names, logs, signals and requeues.
_NOT_THE_USERS = (
    *("job-name", "output", "error", "open-mode", "chdir", "export", "dependency", "kill-on-invalid-dep", "signal"),
    *("requeue", "no-requeue", "array", "nodes", "ntasks", "ntasks-per-node", "clusters"),
    *("wrap", "wait", "test-only", "parsable", "quiet", "help", "usage", "version"),
)


@dataclass(frozen=True)
class SlurmOptions:
    given: Mapping[str, str]  # An option that takes no value has "".
    device: str
    most_jobs: int | None

    @classmethod
    def checked(cls, settings: Mapping[str, str], device: str, most_jobs: int | None) -> "SlurmOptions":
        """Slurm itself judges them, before anything is queued. A login node may lack a GPU, so none is looked for."""
        if device not in ("auto", "cuda", "cpu"):
            raise UsageError(f"'{device}' is not a device on Slurm; choose cuda or cpu.")
        given = {key.lstrip("-").replace("_", "-"): str(value) for key, value in settings.items()}
        for key, value in given.items():
            name = key.removeprefix(_CPU_ONLY)
            if not re.fullmatch(r"[a-z][a-z-]+", name) or not value.isprintable():
                raise UsageError(f"{key!r} is not a setting for --slurm; use sbatch's long names, as in partition=gpu.")
            if any(own.startswith(name) for own in _NOT_THE_USERS):  # sbatch takes any unique beginning of a name.
                raise UsageError(f"Slurm's option '{name}' would disturb how the steps are run; leave it out.")
        if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
            raise UsageError("Slurm's commands were not found; run this on a cluster's login node, or drop --slurm.")
        options = cls(given, "cpu" if device == "cpu" else "cuda", most_jobs)
        options._try_out(with_gpu=False)
        if options.device != "cpu":
            options._try_out(with_gpu=True)
        return options

    def for_job(self, with_gpu: bool) -> dict[str, str]:
        options = {key: value for key, value in self.given.items() if not key.startswith(_CPU_ONLY)}
        if not with_gpu:
            options = {key: value for key, value in options.items() if not _concerns_gpus(key, value)}
            options |= {key.removeprefix(_CPU_ONLY): self.given[key] for key in self.given if key.startswith(_CPU_ONLY)}
        elif not any(key.startswith("gpus") for key in options) and "gpu" not in options.get("gres", ""):
            options["gres"] = ",".join(filter(None, [options.get("gres"), "gpu:1"]))
        if "cpus-per-gpu" not in options:  # The two exclude each other.
            options.setdefault("cpus-per-task", str(_GPU_CORES if with_gpu else _CPU_CORES))
        return {"nodes": "1", "ntasks": "1"} | options

    def _try_out(self, with_gpu: bool) -> None:
        flags = as_flags(self.for_job(with_gpu))
        try:
            ask("sbatch", "--test-only", "--wrap=true", *flags)
        except SlurmError as error:
            remedy = "name a partition with GPUs, or choose the device cpu" if with_gpu else "see 'man sbatch'"
            refusal = f"Slurm refuses a job with {' '.join(flags[2:])} ({error.cause})"
            raise UsageError(f"{refusal}; change what follows --slurm: {remedy}.") from error


def as_flags(options: Mapping[str, str]) -> list[str]:
    return [f"--{key}={value}" if value else f"--{key}" for key, value in options.items()]


def _concerns_gpus(key: str, value: str) -> bool:
    return "gpu" in key or (key == "gres" and "gpu" in value)
