"""Planning and starting a benchmark or a training, so that it outlives Slicer."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abdomenct.core.errors import AbdomenCTError
from AbdomenCT1KBenchmarkLib.logic import keeper
from AbdomenCT1KBenchmarkLib.logic.launch import Launch
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.job import Command, ProcessJob

_PACKAGE_PARENT = Path(__file__).parents[2]


@dataclass(frozen=True)
class DryRun:
    estimate: str
    roles: list[str]
    steps: list[str]

    @classmethod
    def of(cls, results: list[dict[str, Any]]) -> "DryRun":
        estimates, roles, steps = (
            [result["message"] for result in results if kind in result] for kind in ("estimate", "role", "step")
        )
        return cls(" ".join(estimates), roles, steps)


def start_run(output: Path, arguments: Sequence[str], engine: Engine) -> ProcessJob:
    """The job ends once the run is on its own. Its value is the run's folder."""
    launch, command = Launch.of(output), engine.command()
    if launch.is_running:
        raise AbdomenCTError(f"A run is at work in {output}; wait for it, cancel it or choose another folder.")
    search_path = os.pathsep.join([command.environment["PYTHONPATH"], str(_PACKAGE_PARENT)])
    line = [command.arguments[0], "-m", keeper.MODULE, "start", str(launch.output), *arguments]
    return ProcessJob().start(
        [Command(line, {**command.environment, "PYTHONPATH": search_path})], lambda: launch.output
    )
