"""The options that say where a command's work runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from abdomenct.core.devices import DEVICES
from abdomenct.core.request import Option, Request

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
