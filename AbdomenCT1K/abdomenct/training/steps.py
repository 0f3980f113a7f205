"""The steps that prepare cases for nnU-Net and train on them."""

import math
import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme
from abdomenct.core.volume import Volume
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import Context, Cost, LabelStep, Step, in_order, scheme_identity
from abdomenct.models.model import Model, open_model
from abdomenct.models.nnunet.workspace import Workspace
from abdomenct.models.record import ModelRecord
from abdomenct.project.pinned import PinnedCase, pin
from abdomenct.project.training_cases import LabelledCase
from abdomenct.training.own_method import OwnMethod
from abdomenct.training.parent import Parent
from abdomenct.training.presets import FINE_TUNING, Preset

ORIENTATION = "RAS"  # What the reader named in dataset.json turns every scan to.
FINER_BY = 2  # For fine-tuning the small network, cases are stored at this part of its spacing.
_ABDOMEN_MM3 = 380 * 380 * 400  # A usual scan.
_USUAL_SLICE_MM = 2.5
_USUAL_VOXEL_MM3 = 0.8 * 0.8 * _USUAL_SLICE_MM


@dataclass(frozen=True)
class Example:
    """A scan to learn from, with the case's own labels or those that a step makes for it."""

    case: PinnedCase
    labels_from: LabelStep | None = None
    organs: tuple[str, ...] | None = None  # Those that it annotates; None for all. Labels of others are not seen.
    includes_uncertain: bool = False  # As lesions. Otherwise an uncertain lesion teaches only that it is its organ's.

    @classmethod
    def of(cls, labelled: LabelledCase) -> "Example":
        organs = None if labelled.is_whole else tuple(labelled.revision.annotated_organs)
        return cls(pin(labelled.case, labelled.revision.number), organs=organs)

    @property
    def identity(self) -> list[str]:
        case, source = self.case, self.labels_from
        identity = [*case.without_labels().identity, source.folder] if source else case.identity
        identity = [*identity, "with uncertain lesions"] if self.includes_uncertain else identity
        return identity if self.organs is None else [*identity, f"only {', '.join(sorted(self.organs))}"]

    def organs_in(self, scheme: LabelScheme) -> list[str]:
        return [organ.name for organ in scheme.classes if self.organs is None or organ.name in self.organs]

    def was_dropped(self, run: RunFolder) -> bool:
        return self.labels_from is not None and not self.labels_from.labels_path(run, self.case.name).exists()

    def as_made(self, run: RunFolder) -> "Example":
        """With the organs that its step annotated, which are known only once that has run."""
        organs = self.labels_from.annotated_organs(run, self.case.name) if self.labels_from else None
        if organs is None:
            return self
        return replace(self, organs=tuple(name for name in organs if self.organs is None or name in self.organs))

    def read(self, run: RunFolder, scheme: LabelScheme) -> tuple[Volume, Volume]:
        scan = self.case.read_scan()
        labels = (
            self.labels_from.labels_on(run, self.case.name, scan) if self.labels_from else self.case.read_labels(scan)
        )
        return scan, self.as_seen(labels, scheme)

    def as_seen(self, labels: Volume, scheme: LabelScheme) -> Volume:
        """With only what a network of ``scheme`` may learn from them."""
        annotated = {organ.name: organ.value for organ in scheme.organs if organ.name in self.organs_in(scheme)}
        lesions = (label for label in self.case.case.project.scheme.organs if label.lesion_of)
        changed = {}
        for organ in (*lesions, *scheme.organs):
            if organ.uncertain_of in annotated and organ not in scheme.organs:  # A plain loss can only ignore it.
                changed[organ.value] = NOT_ANNOTATED
            elif organ.class_name not in annotated or organ not in scheme.organs:  # It must leave no hole in its organ.
                changed[organ.value] = annotated.get(organ.lesion_of, 0)
            elif organ.uncertain_of and self.includes_uncertain:
                changed[organ.value] = annotated[organ.uncertain_of]
        if changed:
            values = np.arange(256, dtype=np.uint8)
            values[list(changed)] = list(changed.values())
            labels = labels.with_voxels(values[labels.voxels_kji])
        return labels


@dataclass(frozen=True, eq=False)
class Prepare(Step):
    """Plans a network for the examples, and preprocesses them into a store that all of a run's steps share.

    Organs that ``scheme`` lacks become background, and lesions that it lacks their organs.
    """

    kind = "prepare"
    is_training = True
    examples: tuple[Example, ...]
    scheme: LabelScheme
    preset: Preset
    configuration: str = "3d_fullres"
    plans_from: "Prepare | None" = None  # For a network that starts from another's weights.
    plans_file: Path | None = None  # If it exists, it holds the plans that a stopped training's checkpoint needs.
    parent: Parent | None = None  # Its plans are taken, and trainings start from its weights.
    method: OwnMethod | None = None  # Its planner plans, and its trainer trains on the result.

    @property
    def inputs(self) -> dict[str, Any]:
        planner = self.method and self.method.planner
        return (
            ({"planner": planner.identity} if planner else {})
            | {
                "cases": [example.identity for example in self.examples],
                "organs": scheme_identity(self.scheme),
                "network": [
                    self.configuration,
                    self.preset.spacing_mm,
                    self.preset.small_network,
                    self.preset.patch_kji,
                ],
            }
            | ({"parent": [self.parent.fingerprint, self.finer_by]} if self.parent else {})
        )

    @property
    def finer_by(self) -> int:
        return FINER_BY if self.preset.name == FINE_TUNING and self.preset.small_network else 1

    @property
    def orientation(self) -> str:
        if self.parent:
            return self.parent.model.record.orientation
        return self.plans_from.orientation if self.plans_from else ORIENTATION

    @property
    def needs(self) -> list[Step]:
        sources = [self.plans_from, *(example.labels_from for example in self.examples)]
        return list({step.folder: step for step in sources if step}.values())

    def cost(self, _device: str) -> Cost:
        voxel_mm3 = self.preset.spacing_mm**3 if self.preset.spacing_mm else _USUAL_VOXEL_MM3
        if self.parent:
            voxel_mm3 = math.prod((_USUAL_SLICE_MM, *self.parent.model.plans.spacing_mm)[-3:]) / self.finer_by**3
        voxels = _ABDOMEN_MM3 / voxel_mm3
        return Cost(10 + len(self.examples) * (2 + voxels * 2e-7), len(self.examples) * voxels * 1.5e-6)

    def run(self, context: Context) -> list[Path]:
        from abdomenct.training.nnunet.preparing import plan, plan_from, preprocess

        folder, progress = context.folder(self), context.progress
        kept = self.kept_examples(context.run)
        if not kept:
            raise AbdomenCTError("No case is left to train on; add labelled cases.")
        readers = [partial(example.read, context.run, self.scheme) for example in kept]
        workspace = Workspace(folder / "planning")
        with workspace.active():
            planning = progress.part(0, 0.3)
            if self.parent:
                sharpens = self.finer_by > 1
                plans, dataset = plan_from(self.parent.unchanged(), readers, self.scheme, planning, sharpens)
            else:
                network = self.preset, self.configuration
                plans, dataset = plan(workspace, readers, self.scheme, *network, planning, self.method)
            if self.plans_from:
                plans = self.plans_from.result(context.run)["plans"]
            elif self.plans_file and self.plans_file.exists():
                plans = read_json(self.plans_file)
            store, organs = self.store(context.run), [example.organs for example in kept]
            how = self.orientation, self.finer_by, organs
            stored = preprocess(readers, self.scheme, plans, dataset, store, progress.part(0.3, 1), *how)
        cases = {example.case.name: asdict(case) for example, case in zip(kept, stored, strict=True)}
        write_json(folder / "prepared.json", {"plans": plans, "dataset": dataset, "cases": cases})
        shutil.rmtree(workspace.folder, ignore_errors=True)
        return [folder / "prepared.json", *(path for case in stored for path in case.files(store))]

    def kept_examples(self, run: RunFolder) -> list[Example]:
        return [example.as_made(run) for example in self.examples if not example.was_dropped(run)]

    @staticmethod
    def store(run: RunFolder) -> Path:
        return run.work / "preprocessed"

    @staticmethod
    def any_finished(run: RunFolder) -> bool:
        return any(run.work.glob("*/prepared.json"))

    def supersedes_another(self, run: RunFolder) -> bool:
        """In a run of one training: whether that was prepared from other inputs, and so would start over."""
        return self.any_finished(run) and not (run.path / self.folder / "prepared.json").exists()

    def result(self, run: RunFolder) -> dict[str, Any]:
        return read_json(run.path / self.folder / "prepared.json")


@dataclass(frozen=True, eq=False)
class Train(Step):
    kind = "train"
    is_training = True
    uses_gpu = True
    prepared: Prepare
    preset: Preset
    only: tuple[str, ...] | None = None  # The names of the prepared cases to train on; None for all.
    start_from: "Train | None" = None  # Its weights are taken, with the head of every organ that both have.
    learning_rate_share: float = 1.0  # Of the preset's.
    seed: int = 0
    output: Path | None = None  # For the model, in place of the step's own folder.
    teacher: ModelRecord | None = None  # In a distillation.
    epoch_share: float = 1.0  # For an own trainer, which may set its number of epochs. ``preset`` has ours.

    @property
    def inputs(self) -> dict[str, Any]:
        names = self.only or [example.case.name for example in self.prepared.examples]
        settings = {"preset": asdict(self.preset), "learning_rate_share": self.learning_rate_share, "seed": self.seed}
        if method := self.prepared.method:
            settings |= {"method": method.identity, "epochs": [self.prepared.preset.epochs, self.epoch_share]}
        return settings | {"cases": sorted(names)}

    @property
    def needs(self) -> list[Step]:
        return [self.prepared, *([self.start_from] if self.start_from else [])]

    def model_folder(self, run: RunFolder) -> Path:
        return self.output or run.path / self.folder / "model"

    def workspace(self, run: RunFolder) -> Workspace:
        return Workspace(run.path / self.folder / "training")

    @property
    def case_organs(self) -> dict[str, list[str]]:
        """The organs that each of its cases annotates, as far as is known before any step has run."""
        return self._organs_of(self.prepared.examples)

    def case_organs_as_made(self, run: RunFolder) -> dict[str, list[str]]:
        return self._organs_of(self.prepared.kept_examples(run))

    def _organs_of(self, prepared: Iterable[Example]) -> dict[str, list[str]]:
        examples = [each for each in prepared if self.only is None or each.case.name in self.only]
        return {example.case.name: example.organs_in(self.prepared.scheme) for example in examples}

    def earlier_model(self, run: RunFolder) -> Model | None:
        """The one whose weights it starts from."""
        if self.start_from:
            return open_model(self.start_from.name, self.start_from.model_folder(run))
        return self.prepared.parent.unchanged() if self.prepared.parent else None

    def ancestors(self, run: RunFolder) -> list[ModelRecord]:
        """Of the models whose weights or labels it learns from."""
        folders = [step.model_folder(run) for step in in_order(self.needs) if isinstance(step, Train)]
        records = [ModelRecord.read(folder) for folder in folders if folder.exists()]
        records += [self.prepared.parent.model.record] if self.prepared.parent else []
        return [*records, self.teacher] if self.teacher else records

    def cost(self, device: str) -> Cost:
        batches = self.preset.epochs * self.preset.batches_per_epoch
        parent = self.prepared.parent
        batch_s = parent.batch_s(self.preset, device) if parent else self.preset.batch_s(device)
        return Cost(10 + batches * batch_s, 20 if self.preset.small_network else 400)

    def run(self, context: Context) -> list[Path]:
        from abdomenct.training.nnunet.fitting import fit
        from abdomenct.training.nnunet.own_fitting import fit_own

        workspace = self.workspace(context.run)
        with workspace.active():
            files = (fit_own if self.prepared.method else fit)(self, self.prepared.result(context.run), context)
        shutil.rmtree(workspace.folder, ignore_errors=True)
        return files
