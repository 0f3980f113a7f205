"""Starting a run that outlives Slicer."""

from collections.abc import Sequence
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.jobs import detached_runner
from abdomenct.jobs.launch import Launch
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.job import Command, ProcessJob


def start_run(output: Path, arguments: Sequence[str], engine: Engine) -> ProcessJob:
    """The job ends once the run is on its own. Its value is the run's folder."""
    launch, command = Launch.of(output), engine.command()
    if launch.is_running:
        raise AbdomenCTError(f"A run is at work in {output}; wait for it, cancel it or choose another folder.")
    line = [command.arguments[0], "-m", detached_runner.MODULE, "start", str(launch.output), *arguments]
    return ProcessJob().start([Command(line, command.environment)], lambda: launch.output)
