"""A trial: one model, or a user's predictions, on one test set. It ends in one row of the table."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from abdomenct.benchmarks.cases import Role
from abdomenct.benchmarks.labelling import ApplyCrf
from abdomenct.benchmarks.scoring import OwnPredictions, ScoreLabels
from abdomenct.core.errors import UsageError
from abdomenct.core.evaluation.pairing import paired_files
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme
from abdomenct.jobs.step import LabelStep, Step, in_order
from abdomenct.training.predict_step import ExistingModel, Predict
from abdomenct.training.steps import Prepare, Train

OWN = "own"
_LONGEST_SLUG = 80


@dataclass(frozen=True)
class Candidate:
    """What a protocol wants tested."""

    title: str
    model: Train | ExistingModel
    scheme: LabelScheme  # The organs that it has learnt.
    tests: list[Role]
    with_crf: bool = False  # Beside the plain result.
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Experiment:
    name: str
    method: str
    test: Role
    predictions: LabelStep | OwnPredictions
    scheme: LabelScheme
    tolerance_mm: float
    candidate: Candidate | None = None

    @property
    def organs(self) -> list[str]:
        return [organ.name for organ in (self.candidate.scheme if self.candidate else self.scheme).organs]

    @cached_property
    def scoring(self) -> ScoreLabels | None:
        references = {
            member.pinned: organs
            for member in self.test.members
            if member.revision and (organs := [it for it in self.organs if it in member.revision.annotated_organs])
        }
        name = f"Score {self.name}"
        return ScoreLabels(name, self.scheme, self.predictions, references, self.tolerance_mm) if references else None

    @property
    def withholds_labels(self) -> bool:
        return self.candidate is not None and any(member.revision is None for member in self.test.members)

    @property
    def training(self) -> Train | None:
        return self.candidate.model if self.candidate and isinstance(self.candidate.model, Train) else None

    @property
    def goals(self) -> list[Step]:
        """All that the result shows, so that what was deleted is made again."""
        return [step for step in (self.training, self.predictions, self.scoring) if isinstance(step, Step)]

    @cached_property
    def trained_on(self) -> list[str]:
        """Read from the steps themselves, so that no protocol can leave a case out."""
        prepared = [step for step in in_order(self.goals) if isinstance(step, Prepare)]
        return sorted({example.case.name for step in prepared for example in step.examples})


def trials_of(
    candidates: Iterable[Candidate], method: str, scheme: LabelScheme, tolerance_mm: float
) -> list[Experiment]:
    trials = []
    for it in candidates:
        for test in it.tests:
            name, cases = _on(it.title, test), tuple(member.unlabelled for member in test.members)
            predicted = Predict(f"Predict {name}", it.scheme, it.model, cases, with_log_odds=it.with_crf)
            trials.append(Experiment(name, method, test, predicted, scheme, tolerance_mm, it))
            if it.with_crf:
                refined = ApplyCrf(f"Apply the CRF to {name}", it.scheme, cases, predicted)
                trials.append(
                    Experiment(_on(f"{it.title} + CRF", test), method, test, refined, scheme, tolerance_mm, it)
                )
    return trials


def own_trials(
    name: str, folder: Path, tests: list[Role], scheme: LabelScheme, tolerance_mm: float, progress: Progress
) -> list[Experiment]:
    names = {member.name: member.case.folder for test in tests for member in test.members}
    paths, trials, unscored = paired_files(names, names, folder, progress, scheme=scheme), [], []
    for test in tests:
        own = {member.name: paths[member.name] for member in test.members if member.name in paths}
        predictions = OwnPredictions(str(folder), own, {case: _checksum(path) for case, path in own.items()})
        trial = Experiment(_on(name, test), OWN, test, predictions, scheme, tolerance_mm)
        if trial.scoring is None:
            unscored.append(f"The labels of the role {test.title} are withheld, so '{name}' is not scored there.")
        elif test.kind == "source" and not own:  # A method that learnt from one source is tested on the others.
            unscored.append(f"{folder} has no case of the role {test.title}, so '{name}' is not scored there.")
        else:
            trials.append(trial)
    if not trials:
        raise UsageError(f"The test labels are withheld, so {folder} cannot be scored; leave out --predictions.")
    for warning in unscored:
        progress.warn(warning)
    return trials


def slug(name: str) -> str:
    """For the name of a folder or a model."""
    words = re.sub(r"[\W_]+", "-", name.lower()).strip("-")
    is_usable = 0 < len(words.encode()) <= _LONGEST_SLUG
    return words if is_usable else words[: _LONGEST_SLUG // 2] + hashlib.sha256(name.encode()).hexdigest()[:8]


def _on(title: str, test: Role) -> str:
    return f"{title} on {test.name}" if test.name else title


def _checksum(path: Path) -> str:
    if path.is_dir():
        masks = sorted(filter(Path.is_file, path.rglob("*")))
        listing = [(mask.relative_to(path).as_posix(), _checksum(mask)) for mask in masks]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
