"""A project's cases as a benchmark sees them, and the roles that they play."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from abdomenct.benchmarks.sparseness import as_sparse
from abdomenct.core.errors import AbdomenCTError, describe
from abdomenct.core.files.names import cell_key
from abdomenct.core.patients.grouping import Patients
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.scheme import Organ
from abdomenct.project.patients import project_patients
from abdomenct.project.pinned import PinnedCase, pin
from abdomenct.project.project import Case, Project, whole_cases
from abdomenct.project.revisions import Revision
from abdomenct.project.training_cases import labelled_cases, split_of


@dataclass(frozen=True, eq=False)
class BenchmarkCase:
    case: Case
    revision: Revision | None  # The latest, if it is submitted or approved.
    patients: Patients  # Of the whole project.

    @property
    def patient(self) -> str:
        """The first of its patient's cases."""
        return self.patients.group_of[self.name][0]

    @property
    def name(self) -> str:
        return self.case.name

    @cached_property
    def pinned(self) -> PinnedCase:
        return pin(self.case, self.revision.number if self.revision else 0)

    @cached_property
    def unlabelled(self) -> PinnedCase:
        return self.pinned.without_labels()

    @cached_property
    def scan_fingerprint(self) -> str:
        """A scan that cannot be read is like no other. ``problem`` says why."""
        with suppress(AbdomenCTError, OSError):
            return self.case.scan_fingerprint()
        return self.name

    @cached_property
    def problem(self) -> str:
        """Why no step could read its scan or its labels. A scan that was read once is not read again for this."""
        if damage := self.case.damage():
            return damage
        try:
            _ = self.pinned, self.sparseness
        except (AbdomenCTError, OSError) as error:
            return describe(error)
        return ""

    @cached_property
    def sparseness(self) -> Literal["whole", "marked", "unmarked"]:
        """Of sparse labels: whether 255 marks the other slices, or they are just empty."""
        labels = self.case.history.labels(self.revision.number) if self.revision else None
        sparse = labels and as_sparse(labels)
        return "whole" if sparse is None else "marked" if sparse is labels else "unmarked"

    @property
    def split(self) -> str:
        return split_of(self.case)

    def cell(self, column: str) -> str:
        return self.name if column == "case" else self.case.columns.get(column, "")

    def annotates(self, organs: Iterable[Organ]) -> bool:
        return self.revision is not None and {organ.name for organ in organs} <= set(self.revision.annotated_organs)


@dataclass(frozen=True)
class Role:
    kind: str
    name: str  # Of the subtask, the stage's organ, the source or the test set. Empty where there is only one.
    members: tuple[BenchmarkCase, ...]
    chosen_by: str
    unreadable: tuple[str, ...] = ()  # The cases that were chosen too, and are left out.

    @property
    def title(self) -> str:
        return f"{self.kind} ({self.name})" if self.name else self.kind


def project_members(project: Project, progress: Progress = NO_LISTENER) -> list[BenchmarkCase]:
    cases = project.cases()
    revisions = {it.case.name: it.revision for it in labelled_cases(whole_cases(cases, progress))}
    patients = project_patients(cases, progress)
    return [BenchmarkCase(case, revisions.get(case.name), patients) for case in cases]


def matches(cell: str, pattern: str) -> bool:
    """``*`` stands for any text."""
    return re.fullmatch(".*".join(map(re.escape, cell_key(pattern).split("*"))), cell_key(cell)) is not None


def shuffled(names: Iterable[str], seed: int) -> list[str]:
    """In an order that other names' coming and going does not change."""
    return sorted(set(names), key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())


def split_patients(
    members: Iterable[BenchmarkCase], share: float, seed: int
) -> tuple[list[BenchmarkCase], list[BenchmarkCase]]:
    """The cases of that share of the patients, and those of the rest. A lone patient is among the rest."""
    members = list(members)
    patients = shuffled((member.patient for member in members), seed)
    drawn = set(patients[: min(len(patients) - 1, max(1, round(share * len(patients))))])
    return [it for it in members if it.patient in drawn], [it for it in members if it.patient not in drawn]
