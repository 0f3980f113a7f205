"""Starting an improvement that outlives Slicer, and watching the project's model, whoever changes it."""

import time
from dataclasses import dataclass, replace

from abdomenct.core.devices import thread_limit
from abdomenct.core.errors import FullEngineError
from abdomenct.core.evaluation.scoring import core_count
from abdomenct.improving.attempts import run_of
from abdomenct.improving.requests import ImproveModelRequest
from abdomenct.improving.status import ModelStatus, Stage, read_status
from abdomenct.jobs.launch import Launch
from abdomenct.project.project import Project
from AbdomenCT1KLib.logic.detached import start_run
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.job import ProcessJob
from AbdomenCT1KLib.logic.light_engine import is_light
from AbdomenCT1KLib.logic.work import ThreadJob

_LOOK_EVERY_S, _GLANCE_EVERY_S = 1.0, 10.0


def start_improving(project: Project, request: ImproveModelRequest, engine: Engine) -> ProcessJob:
    """The job ends once the run is on its own."""
    if not engine.python or is_light(engine):
        raise FullEngineError.of("Improving the model")
    # Linux shares the processor out between sessions before it looks at priorities, so a low one is not enough.
    cores = str(min(max(1, core_count() // 2), thread_limit() or core_count()))
    limits = {"OMP_NUM_THREADS": cores, "nnUNet_n_proc_DA": cores}
    modest = replace(engine, environment={**limits, **engine.environment})
    return start_run(run_of(project).path, request.arguments, modest)


def stop_improving(project: Project) -> None:
    Launch.of(run_of(project).path).cancel()


@dataclass(frozen=True)
class ModelSnapshot:
    status: ModelStatus
    errors: list[str]  # Of this computer's latest run, once it has ended.
    warnings: list[str]

    @classmethod
    def read(cls, project: Project) -> "ModelSnapshot":
        launch = Launch.of(run_of(project).path)
        record, status = launch.record, read_status(project)
        if record.state == "running" and launch.signals.is_running:  # It says more, and does so before any step.
            running = replace(status, stage=Stage.RUNNING, attempt=None, report=None, activity=record.message)
            return cls(replace(running, fraction=record.fraction or 0.0), [], record.warnings)
        # A start that failed while a run is at work has only lost to a colleague's.
        is_told = record.state in ("done", "failed") and status.stage != Stage.RUNNING and record.stamp == launch.stamp
        return cls(status, *((record.errors, record.warnings) if is_told else ([], [])))


class ModelWatcher:
    """Reads the project again and again, on a thread, since it may be on a share."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.snapshot: ModelSnapshot | None = None
        self.error = ""
        self._looking: ThreadJob | None = None
        self._looked_s = float("-inf")

    def refresh_soon(self) -> None:
        self._looking, self._looked_s = None, float("-inf")

    def tick(self, is_in_sight: bool) -> bool:
        """Whether it has looked again."""
        waited_s = time.monotonic() - self._looked_s
        if not self._looking and waited_s >= (_LOOK_EVERY_S if is_in_sight else _GLANCE_EVERY_S):
            self._looking = ThreadJob(lambda _progress: ModelSnapshot.read(self.project))
        if not self._looking or self._looking.poll() == "running":
            return False
        looked, self._looking, self._looked_s = self._looking, None, time.monotonic()
        self.snapshot, self.error = looked.value or self.snapshot, " ".join(looked.errors)
        return True
