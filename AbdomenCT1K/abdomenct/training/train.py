"""Training a model on a project, as a run of steps in a temporary folder inside the model's."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from abdomenct.core.errors import AbdomenCTError, UsageError, describe
from abdomenct.core.evaluation.scoring import in_threads
from abdomenct.core.files import read_labels
from abdomenct.core.files.records import parse_record, read_record, write_record
from abdomenct.core.full_engine import require_full_engine
from abdomenct.core.progress import Progress
from abdomenct.core.renaming import rename
from abdomenct.core.request import called_with
from abdomenct.jobs.local import reading_workers
from abdomenct.jobs.run_folder import TRAINING_FOLDER, RunFolder
from abdomenct.jobs.runner import ExecutionConfig, holding, run_steps
from abdomenct.models.in_project import model_in_project
from abdomenct.models.loading import load_model
from abdomenct.models.nnunet.workspace import Workspace
from abdomenct.models.record import RECORD_FILE
from abdomenct.project.current_model import current_model_source
from abdomenct.project.project import open_project
from abdomenct.project.training_cases import LabelledCase, training_cases
from abdomenct.training.distillation import Compare, Distillation
from abdomenct.training.fine_tuning import announce, fine_tuning_step
from abdomenct.training.presets import Preset, choose_preset, warn_if_slow
from abdomenct.training.requests import TrainRequest
from abdomenct.training.steps import Example, Prepare, Train
from abdomenct.training.validation import Validate, open_old_model
from abdomenct.training.validation_patients import HeldOut, Wishes, choose_held_out

_FORMAT_VERSION = 1
_INPUTS_FILE = "run.json"
_OLD_PLANS_FILE = "plans.json"  # Up to 0.3.0, a training kept its files directly in the run's folder.


@called_with(TrainRequest)
def train(request: TrainRequest) -> Path:
    """Trains into the folder ``output``, or resumes there. The preset is ``quick`` on a GPU and ``cpu`` without.

    With ``start``, that model is fine-tuned.
    With a ``teacher``, the small network of ``cpu`` learns that model's labels on the project's scans.
    Where patients can be held out, the model is validated on them: see ``read_validation``.
    nnU-Net starts worker processes, so a script must call this under ``if __name__ == "__main__"``.
    """
    require_full_engine("Training")
    output, opened, progress = Path(request.output), open_project(request.project), request.progress
    parent, teacher = (model_in_project(opened, name) if name else None for name in (request.start, request.teacher))
    run, planning = RunFolder(output / TRAINING_FOLDER), progress.part(0, 0)
    if (output / RECORD_FILE).exists() and not (run.path / _INPUTS_FILE).exists():
        raise UsageError(f"{output} already holds a finished model; choose another folder to train again.")
    if output.exists() and not run.path.exists() and (output.is_file() or any(output.iterdir())):
        raise UsageError(f"{output} is not empty; choose a new folder for the model.")
    execution = ExecutionConfig.choose(request.device, 1, request.slurm, progress)
    recipe = choose_preset(request.preset or ("cpu" if teacher else None), request.epochs, execution.device)
    wishes = Wishes(request.validation_split, request.hold_out, begun_with=_earlier_inputs(run).get("scans"))
    replaced = parent or teacher or current_model_source(opened)
    seen_scans = load_model(replaced, planning).record.training_scans if replaced else []
    distillation = Distillation.plan(opened, teacher, seen_scans, wishes, planning) if teacher else None
    if distillation:
        held_out, (examples, fingerprints) = distillation.held_out, distillation.examples()
    else:
        labelled = {labelled.case: labelled for labelled in training_cases(opened, planning)}
        held_out = choose_held_out(opened, list(labelled), seen_scans, wishes, planning)
        chosen = [labelled[case] for case in held_out.training_cases(list(labelled))]
        examples, fingerprints = _labelled_examples(chosen, planning)
        if request.include_uncertain:
            examples = tuple(replace(example, includes_uncertain=True) for example in examples)
            fingerprints["labels"].append("with uncertain lesions")

    scheme = distillation.labelling.scheme if distillation else opened.scheme
    if parent:
        start, device = load_model(parent, planning), execution.device
        if scheme != opened.scheme:  # The organs that a teacher lacks must not be forgotten.
            examples = tuple(replace(example, organs=tuple(example.organs_in(scheme))) for example in examples)
        training = fine_tuning_step(
            start, examples, opened.scheme, device, epochs=request.epochs, preset=request.preset
        )
        fingerprints["start"] = [start.fingerprint]
    else:
        warn_if_slow(recipe, execution.device, progress)
        prepare = Prepare("Prepare", examples, scheme, recipe, plans_file=run.path / _OLD_PLANS_FILE)
        training = Train("Train", prepare, recipe)
    training = replace(training, output=output, teacher=distillation.teacher.record if distillation else None)
    announce(training, execution.device, progress)
    reports = _reports(training, held_out, replaced, distillation, planning)
    with holding(run):
        old_labels = distillation.old_label_files(run) if distillation else {}
        _record_inputs(run, training, fingerprints, list(old_labels))
        _move_old_files(run, training, old_labels)
        held_out.remember()
        held_out.show(progress)
        run_steps([training, *reports], run, execution, progress)
    for report in reports:
        report.show(run, progress)
    (run.path / _INPUTS_FILE).unlink()  # First, so that what a failed removal leaves is not taken for a stopped run.
    shutil.rmtree(run.path, ignore_errors=True)
    return output


def _reports(
    training: Train,
    held_out: HeldOut,
    replaced: Path | str | None,
    distillation: Distillation | None,
    progress: Progress,
) -> list[Compare | Validate]:
    """The steps that score the new model."""
    compared, validation = distillation.compared if distillation else (), None
    if held_out.scored:
        old = open_old_model(replaced, held_out.project.scheme, progress) if replaced else None
        validation = Validate.of(training, held_out, old, compared)
    comparison = distillation.comparison(training, validation) if distillation and compared else None
    return [step for step in (comparison, validation) if step]


def _labelled_examples(
    cases: list[LabelledCase], progress: Progress
) -> tuple[tuple[Example, ...], dict[str, list[str]]]:
    """With the fingerprints of their scans and labels. Unreadable cases are reported as errors."""

    def check(labelled: LabelledCase) -> tuple[Example, str, str] | str:
        try:
            scan, labels = labelled.read(for_network=True)
            example = Example.of(labelled)
            return example, scan.fingerprint(), ", ".join([labels.fingerprint(), *sorted(example.organs or ())])
        except AbdomenCTError as error:
            return describe(error)

    readable = []
    for labelled, checked in zip(cases, in_threads(check, cases, reading_workers()), strict=True):
        progress.update(f"Checking {labelled.case.name}")
        if isinstance(checked, str):
            progress.error(f"{labelled.case.name} is left out. {checked}", case=labelled.case.name)
        else:
            readable.append(checked)
    if not readable:
        raise AbdomenCTError("No training case can be read; fix the errors above.")
    examples, scans, labels = zip(*readable, strict=True)
    return examples, {"scans": list(scans), "labels": list(labels)}


def _earlier_inputs(run: RunFolder) -> dict[str, Any]:
    """Those of a stopped training that got far enough to keep them; otherwise empty."""
    path, has_old_plans = run.path / _INPUTS_FILE, (run.path / _OLD_PLANS_FILE).exists()
    # Read in any case: a newer release's run may only look unprepared, and must not be started over.
    earlier = read_record(path, _FORMAT_VERSION) if path.exists() or has_old_plans else {}
    parse_record(list[str], earlier.get("scans", []), path)
    return earlier if has_old_plans or Prepare.any_finished(run) else {}


def _record_inputs(run: RunFolder, training: Train, fingerprints: dict[str, Any], old_labels: list[Path]) -> None:
    """Other inputs are refused: they would name other steps, and days of training would silently start over."""
    path = run.path / _INPUTS_FILE
    if earlier := _earlier_inputs(run):
        recipe, accepted = parse_record(Preset, earlier.pop("recipe", None), path), [fingerprints]
        if old_labels:  # Up to 0.3.0, the record had the fingerprints of the teacher's labels, not the teacher's own.
            labels = [read_labels(file, training.prepared.scheme).fingerprint() for file in old_labels]
            accepted.append(fingerprints | {"labels": labels})
        causes = {
            "another --from, or an earlier version of that model": earlier.get("start") != fingerprints.get("start"),
            f"other settings ({recipe.options})": recipe != training.preset,
            f"other scans or {'another --teacher' if training.teacher else 'labels'}": earlier not in accepted,
            "another label scheme or release": training.prepared.supersedes_another(run),
        }
        if cause := next((cause for cause, applies in causes.items() if applies), None):
            raise UsageError(f"{training.output} holds a training begun with {cause}; use those or a new folder.")
    write_record(path, _FORMAT_VERSION, {"recipe": asdict(training.preset)} | fingerprints)


def _move_old_files(run: RunFolder, training: Train, old_labels: dict[Path, Path]) -> None:
    """Puts the work of a training that 0.1.0 to 0.3.0 began where the steps look for it."""
    old = Workspace(run.path)
    store = {old.preprocessed / "nnUNetPlans_3d_fullres": Prepare.store(run)}
    for source, target in ({old.checkpoint: training.workspace(run).checkpoint} | store | old_labels).items():
        if source.exists() and not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            rename(source, target)
