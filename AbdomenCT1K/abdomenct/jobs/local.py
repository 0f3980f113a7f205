"""Running steps on this computer: one for each GPU, or side by side on the processor's cores."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import abdomenct
from abdomenct.core.evaluation.scoring import core_count
from abdomenct.jobs.parent_watchdog import GRACE_S, NO_WINDOW, kill_tree
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import Step
from abdomenct.jobs.worker import do_step

_CORES_PER_STEP = 4
_MOST_AUGMENTERS = 12  # nnU-Net's own default.


class InThisProcess:
    """One step at a time."""

    outlives_command, hindrance = False, ""

    def __init__(self, run: RunFolder, device: str, on_report: Callable[[], None]) -> None:
        self._run, self._device, self._on_report = run, device, on_report
        self._busy = False

    def can_start(self, needs_are_done: bool) -> bool:
        return needs_are_done and not self._busy

    def start(self, step: Step) -> None:
        self._busy = True
        do_step(step, self._run, self._device, self._on_report)

    def how_it_ended(self, _step: Step) -> str | None:
        self._busy = False
        return "it ended early"

    def stop(self, _step: Step) -> None:
        """An interruption has already unwound it."""


class Processes:
    """A process for each step, in slots that are told apart by their environment."""

    outlives_command, hindrance = False, ""

    def __init__(self, run: RunFolder, device: str, slots: list[dict[str, str]]) -> None:
        self._run, self._device, self._free = run, device, list(slots)
        self._running: dict[str, tuple[subprocess.Popen[bytes], dict[str, str]]] = {}

    def can_start(self, needs_are_done: bool) -> bool:
        return needs_are_done and bool(self._free)

    def start(self, step: Step) -> None:
        place, slot = step.place(self._run), self._free.pop(0)
        place.path.mkdir(parents=True, exist_ok=True)
        with place.log.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "abdomenct.jobs.worker"],
                env=os.environ | slot | {"PYTHONPATH": package_path(), "PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                creationflags=NO_WINDOW,
            )
        self._running[step.folder] = process, slot
        assert process.stdin
        with suppress(OSError):  # It died at once, which the next poll shows.
            process.stdin.write(pickle.dumps((step, self._run, self._device)))
            process.stdin.flush()

    def how_it_ended(self, step: Step) -> str | None:
        status = self._running[step.folder][0].poll()
        if status is None:
            return None
        self.stop(step)
        if status == -9:
            return "its process was killed, most likely for lack of memory"
        return f"its process got signal {-status}" if status < 0 else f"exit status {status}"

    def stop(self, step: Step) -> None:
        if step.folder not in self._running:
            return
        process, slot = self._running.pop(step.folder)
        assert process.stdin
        with suppress(OSError, subprocess.TimeoutExpired):
            process.stdin.close()  # It then clears away its partial files.
            process.wait(GRACE_S)
        if sys.platform != "win32" or process.poll() is None:  # Windows knows a tree only by its living root.
            kill_tree(process.pid)
        process.wait()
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
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    threads = min(cores, int(allowed) or cores) if allowed.isdecimal() else cores
    shared = {"OMP_NUM_THREADS": str(threads)} | augmenters_for(cores)
    return [shared | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}) for index in range(count)]


def augmenters_for(cores: int) -> dict[str, str]:
    return {"nnUNet_n_proc_DA": os.environ.get("nnUNet_n_proc_DA", str(min(cores, _MOST_AUGMENTERS)))}  # noqa: SIM112


def visible_gpus() -> list[str]:
    import torch

    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]
