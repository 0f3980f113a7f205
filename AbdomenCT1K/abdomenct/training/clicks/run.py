"""Training the click model on a project's labels, for a given time."""

import itertools
import math
import shutil
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from abdomenct.core.errors import AbdomenCTError, UsageError, describe
from abdomenct.core.files.records import read_record, write_record
from abdomenct.core.files.scan_identity import file_sha256
from abdomenct.core.full_engine import require_full_engine
from abdomenct.core.progress import MUTED, Progress
from abdomenct.core.request import called_with
from abdomenct.correction.clicks.weights import BUILT_IN, read_weights, weights_file, write_weights
from abdomenct.jobs.gpu import choose_device
from abdomenct.jobs.run_folder import TRAINING_FOLDER, RunFolder
from abdomenct.jobs.runner import holding
from abdomenct.project.project import open_project
from abdomenct.project.training_cases import LabelledCase, training_cases
from abdomenct.training.clicks.real_drafts import starters_drafts
from abdomenct.training.clicks.structures import TrainingScan
from abdomenct.training.requests import BUILT_IN_WEIGHTS, RANDOM_WEIGHTS, TrainClicksRequest

if TYPE_CHECKING:
    from abdomenct.training.clicks.trainer import Trainer

_RECORD_FILE, _FORMAT_VERSION = "training.json", 1
_SAVE_S = 60
# A larger project passes through the memory, one scan at a time.
_SCANS_IN_MEMORY, _STEPS_PER_SCAN = 24, 200


@called_with(TrainClicksRequest)
def train_clicks(request: TrainClicksRequest) -> Path:
    """Trains into the folder ``output``, or resumes there. The learning rate reaches zero after ``minutes`` in all."""
    require_full_engine("Training")
    from abdomenct.training.clicks.trainer import Trainer  # Imports torch.

    output, minutes, start, progress = Path(request.output), request.minutes, request.start, request.progress
    run = RunFolder(output / TRAINING_FOLDER)
    if not 0 < minutes < math.inf:
        raise UsageError(f"{minutes} is no time to train for; give a positive number of minutes.")
    if output.exists() and (output.is_file() or any(output.iterdir())) and not (run.path / _RECORD_FILE).exists():
        raise UsageError(f"{output} is not empty; choose a new folder, and to improve a model give it as --from.")
    first = None if start == RANDOM_WEIGHTS else weights_file(None if start == BUILT_IN_WEIGHTS else start)
    weights = read_weights(first) if first else None
    cases = training_cases(open_project(request.project), progress)
    inputs = {"from": file_sha256(first).hex() if first else None, "cases": [labelled.case.name for labelled in cases]}
    if (run.path / _RECORD_FILE).exists() and read_record(run.path / _RECORD_FILE, _FORMAT_VERSION) != inputs:
        raise UsageError(f"{output} holds a training begun with other cases or weights; use those or a new folder.")
    device = choose_device(request.device, progress)

    write_record(run.path / _RECORD_FILE, _FORMAT_VERSION, inputs)
    with holding(run):
        trainer = Trainer(run.path / "checkpoint.pth", device, weights)
        _train(trainer, cases, minutes * 60, output, device, progress)
    done = {"minutes": round(trainer.seconds / 60, 1), "steps": trainer.step}
    write_record(output / _RECORD_FILE, _FORMAT_VERSION, inputs | done)
    (run.path / _RECORD_FILE).unlink()  # First, so that what a failed removal leaves is not taken for a stopped run.
    shutil.rmtree(run.path, ignore_errors=True)
    return output


def _train(
    trainer: "Trainer", cases: list[LabelledCase], seconds: float, output: Path, device: str, progress: Progress
) -> None:
    def save() -> None:
        trainer.save()
        write_weights(output / BUILT_IN.name, trainer.weights)

    turn = trainer.step // _STEPS_PER_SCAN % len(cases)  # A resumed training goes on with the scans that it had.
    cases = cases[turn:] + cases[:turn]
    coming = _prepared(cases, device, progress)
    scans = deque(itertools.islice(coming, _SCANS_IN_MEMORY), _SCANS_IN_MEMORY)
    if not scans:
        raise AbdomenCTError("No training case can be used; fix the errors above.")
    saved_s, recent = time.monotonic(), deque[float](maxlen=100)
    while trainer.seconds < seconds:
        recent.append(trainer.train_step(scans, trainer.seconds / seconds))
        progress.update(f"Step {trainer.step}, loss {sum(recent) / len(recent):.3f}", min(1, trainer.seconds / seconds))
        if len(cases) > _SCANS_IN_MEMORY and trainer.step % _STEPS_PER_SCAN == 0:
            if (scan := next(coming, None)) is None:
                coming = _prepared(cases, device, MUTED)
            else:
                scans.append(scan)
        if time.monotonic() - saved_s > _SAVE_S:
            save()
            saved_s = time.monotonic()
    save()


def _prepared(cases: list[LabelledCase], device: str, progress: Progress) -> Iterator[TrainingScan]:
    for labelled in cases:
        name, scheme = labelled.case.name, labelled.case.project.scheme
        progress.update(f"Preparing {name}")
        try:
            scan, labels = labelled.read_complete()
        except AbdomenCTError as error:
            progress.error(f"{name} is left out. {describe(error)}", case=name)
            continue
        if not labels.voxels_kji.any():
            progress.warn(f"{name} is left out, since its labels are empty.")
            continue
        yield TrainingScan.prepare(scan, labels, starters_drafts(scan, scheme, device), scheme)
