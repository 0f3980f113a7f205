"""What every step has: inputs that name its folder, the steps that it needs, and work to do there."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from abdomenct.core.files import read_labels
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Volume
from abdomenct.jobs.run_folder import RunFolder, StepFolder


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    disk_mb: float = 0.0


@dataclass(frozen=True)
class Context:
    run: RunFolder
    device: str
    progress: Progress

    def folder(self, step: "Step") -> Path:
        return self.run.path / step.folder


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """It is pickled to reach its worker, so its module should import torch only inside ``run``."""

    name: str
    kind: ClassVar[str]
    uses_gpu: ClassVar[bool] = False
    is_training: ClassVar[bool] = False  # It needs torch and nnU-Net.

    @property
    @abstractmethod
    def inputs(self) -> dict[str, Any]:
        """As JSON, everything that its results depend on beside ``needs``. No paths: a project may move."""

    @property
    def needs(self) -> list["Step"]:
        return []

    @abstractmethod
    def cost(self, device: str) -> Cost:
        """A rough estimate."""

    @abstractmethod
    def run(self, context: Context) -> list[Path]:
        """Does the work, taking up what a stopped attempt left. Returns the files that later steps rely on."""

    @cached_property
    def folder(self) -> str:
        """Under the run's. Other inputs give another folder, so stale results are never mistaken for these."""
        identity = json.dumps([self.kind, self.inputs, [step.folder for step in self.needs]], sort_keys=True)
        slug = re.sub(r"[^a-z0-9]+", "-", self.name.lower())[:40].strip("-")
        return f"steps/{slug}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}"

    def folder_in(self, run: RunFolder) -> StepFolder:
        return run.step(self.folder)


@dataclass(frozen=True, eq=False)
class LabelStep(Step):
    """A step whose result is a label file for each case that it keeps."""

    scheme: LabelScheme

    def labels_path(self, run: RunFolder, case_name: str) -> Path:
        return run.path / self.folder / "labels" / f"{case_name}.nii.gz"

    def labels_on(self, run: RunFolder, case_name: str, scan: Volume) -> Volume:
        return read_labels(self.labels_path(run, case_name), self.scheme).aligned_to(scan)

    def annotated_organs(self, run: RunFolder, case_name: str) -> tuple[str, ...] | None:  # noqa: ARG002
        """Those that its labels of a case annotate; None for all. The others may lie in the background."""
        return None


def in_order(goals: Iterable[Step]) -> list[Step]:
    """The goals and all that they need, each once, and each after what it needs."""
    ordered: dict[str, Step] = {}

    def visit(step: Step) -> None:
        if step.folder not in ordered:
            for needed in step.needs:
                visit(needed)
            ordered[step.folder] = step

    for goal in goals:
        visit(goal)
    return list(ordered.values())


def scheme_identity(scheme: LabelScheme) -> list[Any]:
    """Leaves out colours and codes, which change no label."""
    organs = [[organ.value, organ.name, organ.side, organ.paired, organ.smallest_ml] for organ in scheme.organs]
    lesions = [[label.name, label.lesion_of, label.uncertain_of] for label in scheme.organs if label.lesion_of]
    # In a scheme that is cut down, as for a stage of a benchmark, an organ takes in the lesions that were left out.
    listed = {label.value for label in scheme.organs}
    taken_in = [[value, organ.name] for organ in scheme.organs for value in organ.part_values if value not in listed]
    return organs + lesions + taken_in
