"""Planning and starting a benchmark or a training, so that it outlives Slicer."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abdomenct.benchmarks.catalogue import BASELINE, BENCHMARKS, PAPER_SETTINGS
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM
from AbdomenCT1KBenchmarkLib.logic import keeper
from AbdomenCT1KBenchmarkLib.logic.launch import Launch
from AbdomenCT1KLib.logic.engine import Engine, name_or_absolute
from AbdomenCT1KLib.logic.job import Command, ProcessJob
from AbdomenCT1KLib.logic.path_fields import needed_path, optional_path, typed_path

_PACKAGE_PARENT = Path(__file__).parents[2]


@dataclass(frozen=True)
class BenchmarkRequest:
    """What is empty or 0 is left to the engine."""

    name: str
    project: str
    output: str = ""
    method: str = BASELINE
    preset: str = ""
    epochs: int = 0
    settings: Sequence[str] = ()  # Files, or "paper".
    predictions: Sequence[str] = ()  # Folders, each of which names its method.
    rounds: int = 0
    seed: int = 0
    tolerance: float = PAPER_TOLERANCE_MM
    device: str = "auto"
    jobs: int = 0
    slurm: str | None = None  # sbatch's options, as in "partition=gpu time=4:00:00". None for this computer.

    @property
    def folder(self) -> Path:
        return optional_path(self.output) or _project(self.project) / "benchmarks" / self.name

    @property
    def arguments(self) -> list[str]:
        if not all(self.settings):
            raise UsageError("No settings file is chosen; choose one.")
        files = [it if it == PAPER_SETTINGS else typed_path(it) for it in self.settings]
        own = [f"{path.name.replace('=', '-')}={path}" for path in map(typed_path, self.predictions)]
        return [
            *("benchmark", "run", self.name, str(_project(self.project)), "-o", str(self.folder)),
            *options(method=self.method, preset=self.preset, epochs=self.epochs, rounds=self.rounds, seed=self.seed),
            *(f"--settings={file}" for file in files),
            *(f"--predictions={it}" for it in own),
            *([] if self.tolerance == PAPER_TOLERANCE_MM else [f"--tolerance={self.tolerance:g}"]),
            *options(device=self.device, jobs=self.jobs),
            *([] if self.slurm is None else ["--slurm", *_sbatch_options(self.slurm)]),
        ]

    def start_plan(self, engine: Engine) -> ProcessJob:
        """``Plan.of`` reads its results."""
        return engine.start(*self.arguments, "--dry-run")


@dataclass(frozen=True)
class TrainingRequest:
    project: str
    output: str = ""
    preset: str = ""
    epochs: int = 0
    teacher: str = ""  # A model's name or folder.
    device: str = "auto"

    @property
    def folder(self) -> Path:
        return optional_path(self.output) or _project(self.project) / "model"

    @property
    def arguments(self) -> list[str]:
        teacher = self.teacher and name_or_absolute(self.teacher)
        chosen = options(preset=self.preset, epochs=self.epochs, teacher=teacher, device=self.device)
        return ["train", str(_project(self.project)), "-o", str(self.folder), *chosen]


@dataclass(frozen=True)
class Plan:
    estimate: str
    roles: list[str]
    steps: list[str]

    @classmethod
    def of(cls, results: list[dict[str, Any]]) -> "Plan":
        estimates, roles, steps = (
            [it["message"] for it in results if kind in it] for kind in ("estimate", "role", "step")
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


def has_rounds(name: str) -> bool:
    return "rounds" in BENCHMARKS[name].options


def options(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value]


def _project(text: str) -> Path:
    return needed_path(text, "project folder")


def _sbatch_options(text: str) -> list[str]:
    try:
        return [word.lstrip("-") for word in shlex.split(text)]  # They may be pasted from a job script.
    except ValueError as error:
        raise UsageError(f"Slurm's options cannot be read ({error}); write them as in partition=gpu.") from error
