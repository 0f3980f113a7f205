"""Five-fold screening's steps. They are fixed when it begins, so that corrections never start a training."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from abdomenct.core.errors import UsageError
from abdomenct.core.presets import Preset
from abdomenct.core.project.pinned import PinnedCase
from abdomenct.core.scheme import LabelScheme
from abdomenct.learning.steps.predicting import Predict
from abdomenct.learning.steps.training import Example, Prepare, Train

FOLD_COUNT = 5


@dataclass(frozen=True)
class Batch:
    """Cases that one fold's model predicts together."""

    fold: int
    cases: tuple[PinnedCase, ...]


@dataclass(frozen=True)
class Folds:
    preset: Preset
    held_out: tuple[tuple[PinnedCase, ...], ...]  # The training cases, by the fold that never sees them.
    batches: tuple[Batch, ...] = ()

    @classmethod
    def deal(cls, cases: list[PinnedCase], patients: list[list[str]], preset: Preset) -> "Folds":
        """Each patient goes to the emptiest fold, those with the most scans first."""
        by_name = {case.name: case for case in cases}
        groups = [group for names in patients if (group := [by_name[name] for name in names if name in by_name])]
        if len(groups) < FOLD_COUNT:
            raise UsageError(
                f"Five folds need five patients with finished labels of every organ, and there are {len(groups)}; "
                "use --checks-only or --model."
            )
        folds: list[list[PinnedCase]] = [[] for _ in range(FOLD_COUNT)]
        # By digest and not by name, which would put one hospital's cases in a row.
        for group in sorted(groups, key=lambda group: (-len(group), min(case.scan_digest for case in group))):
            min(folds, key=len).extend(group)
        return cls(preset, tuple(map(tuple, folds)))

    def covering(self, cases: list[PinnedCase], patients: list[list[str]]) -> "Folds":
        """With a prediction for each of the cases, by a model that saw none of its patient's scans."""
        fold_of_name = {case.name: fold for fold, held in enumerate(self.held_out) for case in held}
        fold_of_scan = {case.scan_digest: fold for fold, held in enumerate(self.held_out) for case in held}
        predicted = {(case.name, case.scan_digest): batch.fold for batch in self.batches for case in batch.cases}
        by_name, waiting = {case.name: case for case in cases}, [[] for _ in self.held_out]  # type: ignore[var-annotated]
        for names in patients:
            scans = [by_name[name] for name in names if name in by_name]
            blind = {fold_of_name.get(name) for name in names} | {fold_of_scan.get(it.scan_digest) for it in scans}
            if len(blind := blind - {None}) > 1 and scans:
                raise UsageError(
                    f"{' and '.join(names)} are now one patient's, so every fold's model has seen that patient; "
                    "give --retrain."
                )
            for case in scans:
                earlier = predicted.get((case.name, case.scan_digest))
                if earlier is None or not blind <= {earlier}:
                    fold = next(iter(blind), None)
                    (min(waiting, key=len) if fold is None else waiting[fold]).append(case.without_labels())
        added = (Batch(fold, tuple(cases)) for fold, cases in enumerate(waiting) if cases)
        return replace(self, batches=(*self.batches, *added))

    def predictions(self, scheme: LabelScheme) -> dict[str, Predict]:
        """The step that predicts each case."""
        everything = [case for held in self.held_out for case in held]
        prepared = Prepare("Prepare the cases", tuple(map(Example, everything)), scheme, self.preset)
        trainings = [
            Train(f"Train fold {fold}", prepared, self.preset, tuple(it.name for it in everything if it not in held))
            for fold, held in enumerate(self.held_out, 1)
        ]
        steps = [
            Predict(f"Predict fold {it.fold + 1}", scheme, trainings[it.fold], it.cases, with_log_odds=True)
            for it in self.batches
        ]
        return {case.name: step for step in steps for case in step.cases}

    def to_json(self) -> dict[str, Any]:
        return {
            "preset": asdict(self.preset),
            "held_out": [[case.to_json() for case in held] for held in self.held_out],
            "batches": [{"fold": it.fold, "cases": [case.to_json() for case in it.cases]} for it in self.batches],
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any], project: Path) -> "Folds":
        def pinned(cases: list[dict[str, Any]]) -> tuple[PinnedCase, ...]:
            return tuple(PinnedCase(project, **case) for case in cases)

        batches = tuple(Batch(batch["fold"], pinned(batch["cases"])) for batch in stored["batches"])
        return cls(Preset(**stored["preset"]), tuple(map(pinned, stored["held_out"])), batches)
