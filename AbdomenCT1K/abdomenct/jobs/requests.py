"""The options that say where a command's work runs."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated

from abdomenct.core.devices import DEVICES
from abdomenct.core.request import Option, Request

# The command that this process is running. A run records it in its folder, so that any panel can resume the run.
CURRENT_REQUEST: ContextVar[Request | None] = ContextVar("CURRENT_REQUEST", default=None)

Device = Annotated[str, Option("", "auto is a GPU that works, or else the CPU", choices=DEVICES)]
Slurm = Annotated[
    Mapping[str, str] | None,
    Option("KEY=VALUE", "run on Slurm, with sbatch's options, e.g. partition=gpu time=4:00:00", takes_many=True),
]


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions(Request):
    device: Device = "auto"
    jobs: Annotated[int | None, Option("N", "steps at a time; default: one for each GPU")] = None
    slurm: Slurm = None
