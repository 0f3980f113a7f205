"""Running steps on this computer: one for each GPU, or side by side on the processor's cores."""

import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path

import abdomenct
from abdomenct.core.devices import thread_limit
from abdomenct.core.evaluation.scoring import core_count
from abdomenct.jobs.process import ChildProcess
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import Step
from abdomenct.jobs.worker import StatusListener, do_step

_CORES_PER_STEP = 4
_MOST_READERS = 4  # Each holds a whole scan, several times over.
_MOST_AUGMENTERS = 12  # nnU-Net's own default.


class InThisProcess:
    """One step at a time."""

    outlives_command, waiting_reason = False, ""

    def __init__(self, run: RunFolder, device: str, on_status: StatusListener) -> None:
        self._run, self._device, self._on_status = run, device, on_status
        self._busy = False

    def can_start(self, needs_are_done: bool) -> bool:
        return needs_are_done and not self._busy

    def start(self, step: Step) -> None:
        self._busy = True
        do_step(step, self._run, self._device, self._on_status)

    def how_it_ended(self, _step: Step) -> str | None:
        self._busy = False
        return "it ended early"

    def stop(self, _step: Step) -> None:
        """An interruption has already unwound it."""


class Processes:
    """A process for each step, in slots that are told apart by their environment."""

    outlives_command, waiting_reason = False, ""

    def __init__(self, run: RunFolder, device: str, slots: list[dict[str, str]]) -> None:
        self._run, self._device, self._free = run, device, list(slots)
        self._running: dict[str, tuple[ChildProcess, dict[str, str]]] = {}

    def can_start(self, needs_are_done: bool) -> bool:
        return needs_are_done and bool(self._free)

    def start(self, step: Step) -> None:
        step_folder, slot = step.folder_in(self._run), self._free.pop(0)
        step_folder.path.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-P", "-u", "-m", "abdomenct.jobs.worker"]
        environment = os.environ | slot | {"PYTHONPATH": package_path(), "PYTHONIOENCODING": "utf-8"}
        with step_folder.log.open("ab") as log:
            process = ChildProcess(command, environment, log, log, ends_with_parent=True)
        self._running[step.folder] = process, slot
        assert process.stdin
        with suppress(OSError):  # It died at once, which the next poll shows.
            process.stdin.write(pickle.dumps((step, self._run, self._device)))
            process.stdin.flush()

    def how_it_ended(self, step: Step) -> str | None:
        process, _ = self._running[step.folder]
        if process.poll() is None:
            return None
        self.stop(step)
        return process.ending

    def stop(self, step: Step) -> None:
        if step.folder in self._running:
            process, slot = self._running.pop(step.folder)
            process.stop()
            self._free.append(slot)


def package_path() -> str:
    """A PYTHONPATH under which a worker runs this very copy of the package."""
    return os.pathsep.join(filter(None, [str(Path(abdomenct.__file__).parents[1]), os.environ.get("PYTHONPATH")]))


def local_slots(device: str, jobs: int | None) -> list[dict[str, str]]:
    gpus = visible_gpus() if device == "cuda" else []
    # A small network uses two cores better as two trainings than as one.
    on_cores = max(min(2, core_count()), core_count() // _CORES_PER_STEP) if device == "cpu" else 1
    count = jobs or len(gpus) or on_cores
    cores = max(1, core_count() // count)
    shared = {"OMP_NUM_THREADS": str(min(cores, thread_limit() or cores))} | augmenters_for(cores)
    return [shared | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}) for index in range(count)]


def augmenters_for(cores: int) -> dict[str, str]:
    return {"nnUNet_n_proc_DA": os.environ.get("nnUNet_n_proc_DA", str(min(cores, _MOST_AUGMENTERS)))}  # noqa: SIM112


def reading_workers() -> int:
    return min(_MOST_READERS, core_count())


def visible_gpus() -> list[str]:
    import torch

    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]
