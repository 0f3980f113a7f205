"""An experiment: one model, or a user's own predictions, on one test set. It ends in one row of the results table."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from abdomenct.benchmarks.cases import Split
from abdomenct.benchmarks.catalogue import OWN, WITH_CRF
from abdomenct.benchmarks.label_steps import ApplyCrf
from abdomenct.benchmarks.scoring import OwnPredictions, ScoreLabels, checksum, own_files
from abdomenct.core.errors import UsageError
from abdomenct.core.evaluation.pairing import paired_files
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.step import LabelStep, Step, in_order
from abdomenct.training.predict_step import ExistingModel, Predict
from abdomenct.training.steps import Prepare, Train

_LONGEST_SLUG = 80


@dataclass(frozen=True)
class ModelUnderTest:
    title: str
    model: Train | ExistingModel
    scheme: LabelScheme  # The organs that it has learnt.
    tests: list[Split]
    with_crf: bool = False  # Beside the plain result.
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Experiment:
    name: str
    method: str
    test: Split
    predictions: LabelStep | OwnPredictions
    scheme: LabelScheme
    tolerance_mm: float
    tested: ModelUnderTest | None = None

    @property
    def organs(self) -> list[str]:
        names = [organ.name for organ in (self.tested or self).scheme.classes]
        if isinstance(self.predictions, OwnPredictions):
            held = {organ.name for organ in self.predictions.files.values.organs}
            return [name for name in names if name in held]
        return names

    @cached_property
    def scoring(self) -> ScoreLabels | None:
        """None where the ground truth is withheld."""
        references = {
            case.pinned: organs
            for case in self.test.cases
            if case.revision and (organs := [name for name in self.organs if name in case.revision.annotated_organs])
        }
        name = f"Score {self.name}"
        return ScoreLabels(name, self.scheme, self.predictions, references, self.tolerance_mm) if references else None

    @property
    def training(self) -> Train | None:
        return self.tested.model if self.tested and isinstance(self.tested.model, Train) else None

    @property
    def goals(self) -> list[Step]:
        """The steps whose files the result shows, so that deleted ones are made again."""
        return [step for step in (self.training, self.predictions, self.scoring) if isinstance(step, Step)]

    @cached_property
    def trained_on(self) -> list[str]:
        """Read from the steps themselves, so that no protocol can leave a case out."""
        prepared = [step for step in in_order(self.goals) if isinstance(step, Prepare)]
        return sorted({example.case.name for step in prepared for example in step.examples})

    def is_finished(self, run: RunFolder) -> bool:
        return all(step.folder_in(run).is_finished for step in self.goals)


def model_experiments(
    tested: ModelUnderTest, method: str, scheme: LabelScheme, tolerance_mm: float
) -> Iterator[Experiment]:
    for test in tested.tests:
        name = _on(tested.title, test)
        predicted = Predict(f"Predict {name}", tested.scheme, tested.model, test.pinned, with_log_odds=tested.with_crf)
        yield Experiment(name, method, test, predicted, scheme, tolerance_mm, tested)
        if tested.with_crf:
            refined = ApplyCrf(f"Apply the CRF to {name}", tested.scheme, predicted.cases, predicted)
            yield Experiment(_on(tested.title + WITH_CRF, test), method, test, refined, scheme, tolerance_mm, tested)


def own_experiments(
    name: str,
    folder: Path,
    splits: list[Split],
    models_tests: list[Split],
    scheme: LabelScheme,
    tolerance_mm: float,
    progress: Progress,
) -> list[Experiment]:
    """``models_tests`` are those of the protocol's models. A source's may be only the part that a model held out."""
    tests = [split for split in splits if split.kind in ("test", "source")]
    names = {case.name: case.folder for test in tests for case in test.cases}
    paths, experiments, unscored = paired_files(names, names, folder, progress, scheme=scheme), [], []
    for test in tests:
        own = {case.name: paths[case.name] for case in test.cases if case.name in paths}
        parts = (part for part in models_tests if part.name == test.name)
        test = next((part for part in parts if {case.name for case in part.cases} == own.keys()), test)
        files = own_files(str(folder), own, scheme, progress)
        predictions = OwnPredictions(files, {case: checksum(path) for case, path in own.items()})
        experiment = Experiment(_on(name, test), OWN, test, predictions, scheme, tolerance_mm)
        if experiment.scoring is None:
            unscored.append(f"The labels of the split {test.title} are withheld")
        elif test.kind == "source" and not own:  # A method that learnt from one source is tested on the others.
            unscored.append(f"{folder} has no case of the split {test.title}")
        else:
            experiments.append(experiment)
    if not experiments:
        raise UsageError(f"The test labels are withheld, so {folder} cannot be scored; leave out --predictions.")
    for cause in unscored:
        progress.warn(f"{cause}, so '{name}' is not scored there.")
    return experiments


def slug(name: str) -> str:
    """For the name of a folder or a model."""
    words = re.sub(r"[\W_]+", "-", name.lower()).strip("-")
    is_usable = 0 < len(words.encode()) <= _LONGEST_SLUG
    return words if is_usable else words[: _LONGEST_SLUG // 2] + hashlib.sha256(name.encode()).hexdigest()[:8]


def _on(title: str, test: Split) -> str:
    return f"{title} on {test.name}" if test.name else title
