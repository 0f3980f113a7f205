"""Training a model on a project."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from abdomenct.core.errors import AbdomenCTError, UsageError, describe, vanished
from abdomenct.core.evaluation.scoring import in_threads
from abdomenct.core.files.records import read_json, read_record, write_json, write_record
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Volume
from abdomenct.jobs.gpu import choose_device
from abdomenct.models.nnunet.workspace import Workspace
from abdomenct.models.record import RECORD_FILE
from abdomenct.project.project import open_project
from abdomenct.project.training_cases import LabelledCase, training_cases
from abdomenct.training.distillation import Distillation
from abdomenct.training.nnunet.fitting import Fitting
from abdomenct.training.nnunet.preparing import Reader, plan, preprocess, reading_workers
from abdomenct.training.presets import Preset, choose_preset

_RUN_FORMAT_VERSION = 1
_WORK_FOLDER = "training-in-progress"
_CONFIGURATION = "3d_fullres"


def train(
    project: Path | str,
    output: Path | str,
    preset: str | None = None,
    epochs: int | None = None,
    device: str = "auto",
    progress: Progress = NO_LISTENER,
    teacher: Path | str | None = None,
) -> Path:
    """Trains into the folder ``output``, or resumes there. The preset is ``quick`` on a GPU and ``cpu`` without.

    With a ``teacher``, the small network of ``cpu`` learns that model's labels on the project's scans.
    nnU-Net starts worker processes, so a script must call this under ``if __name__ == "__main__"``.
    """
    output, opened = Path(output), open_project(project)
    workspace = Workspace(output / _WORK_FOLDER)
    if (output / RECORD_FILE).exists() and not workspace.checkpoint.exists():
        raise UsageError(f"{output} already holds a finished model; choose another folder to train again.")
    if output.exists() and not workspace.folder.exists() and (output.is_file() or any(output.iterdir())):
        raise UsageError(f"{output} is not empty; choose a new folder for the model.")
    device = choose_device(device, progress)
    recipe = choose_preset(preset or ("cpu" if teacher else None), epochs, device)
    distillation = Distillation.plan(opened, teacher, device, progress.part(0, 0)) if teacher else None
    cases = [] if distillation else _readable(training_cases(opened, progress.part(0, 0)), progress.part(0, 0))
    if device == "cpu" and not recipe.small_network:
        progress.warn(f"The {recipe.name} preset takes days or longer on a CPU; the cpu preset takes minutes.")

    workspace.folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(workspace.folder / "lock", timeout=0), workspace.active():
            if distillation:
                model, readers = (
                    distillation.teacher.model,
                    distillation.label(workspace.folder / "teacher", progress.part(0, 0.3)),
                )
                fitting = _prepare(workspace, readers, model.scheme, recipe, progress.part(0.3, 0.35))
                fitting = replace(fitting, inherited_scans=model.record.training_scans, is_distilled=True)
                fitting.run(workspace, output, device, progress.part(0.35, 0.9))
                distillation.report(output, device, progress.part(0.9, 1))
            else:
                readers = [labelled.read_complete for labelled in cases]
                fitting = _prepare(workspace, readers, opened.scheme, recipe, progress.part(0, 0.05))
                fitting.run(workspace, output, device, progress.part(0.05, 1))
    except Timeout as error:
        raise AbdomenCTError(
            f"Another training is running in {output}; wait for it or choose another folder."
        ) from error
    shutil.rmtree(workspace.folder, ignore_errors=True)
    return output


def _readable(cases: list[LabelledCase], progress: Progress) -> list[LabelledCase]:
    """Each of the others is reported as an error."""

    def problem_of(labelled: LabelledCase) -> str:
        try:
            labelled.read_complete()
        except AbdomenCTError as error:
            return describe(error)
        return ""

    readable = []
    for labelled, problem in zip(cases, in_threads(problem_of, cases, reading_workers()), strict=True):
        progress.update(f"Checking {labelled.case.name}")
        if problem:
            progress.error(f"{labelled.case.name} is left out. {problem}", case=labelled.case.name)
        else:
            readable.append(labelled)
    if not readable:
        raise AbdomenCTError("No training case can be read; fix the errors above.")
    return readable


def _prepare(
    workspace: Workspace, readers: Sequence[Reader], scheme: LabelScheme, recipe: Preset, progress: Progress
) -> Fitting:
    """Preprocesses the cases, or checks that a stopped run had the same ones."""
    fingerprints: dict[int, tuple[str, str]] = {}

    def read_and_note(index: int) -> tuple[Volume, Volume]:
        scan, labels = readers[index]()
        fingerprints[index] = scan.fingerprint(), labels.fingerprint()
        return scan, labels

    def cases() -> dict[str, list[str]]:
        scans, labels = zip(*(fingerprints[index] for index in range(len(readers))), strict=True)
        return {"scans": list(scans), "labels": list(labels)}

    run_file, plans_file = workspace.folder / "run.json", workspace.folder / "plans.json"
    store, dataset_file = (
        workspace.preprocessed / f"nnUNetPlans_{_CONFIGURATION}",
        workspace.preprocessed / "dataset.json",
    )
    # Read in any case: a newer release's run may only look unprepared, and must not be started over.
    started = read_record(run_file, _RUN_FORMAT_VERSION) if run_file.exists() or plans_file.exists() else {}
    if plans_file.exists():
        for index in range(len(readers)):
            progress.update(f"Reading scan {index + 1} of {len(readers)}", index / len(readers))
            read_and_note(index)
        earlier = Preset(**started.pop("recipe"))
        if (earlier, started) != (recipe, cases()):
            settings = f"other settings (--preset {earlier.name} --epochs {earlier.epochs})"
            cause = "other scans or labels" if earlier == recipe else settings
            raise UsageError(
                f"{workspace.folder.parent} holds a training begun with {cause}; use those or a new folder."
            )
    else:
        shutil.rmtree(store, ignore_errors=True)
        noting = [partial(read_and_note, index) for index in range(len(readers))]
        plans, dataset = plan(workspace, noting, scheme, recipe, _CONFIGURATION, progress.part(0, 0.3))
        write_record(run_file, _RUN_FORMAT_VERSION, {"recipe": asdict(recipe)} | cases())
        preprocess(readers, scheme, plans, dataset, store, progress.part(0.3, 1))
        if not run_file.exists():  # Or it would train on only the cases that were stored since.
            raise vanished(workspace.folder)
        write_json(dataset_file, dataset)
        write_json(plans_file, plans)
    return Fitting(read_json(plans_file), read_json(dataset_file), scheme, recipe, store, None, cases()["scans"])
