"""From two models' scores on the same cases to a verdict for each organ. docs/validation.md states the rule."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM, compare_labels
from abdomenct.core.evaluation.statistics import ENOUGH_PATIENTS, statistics_of
from abdomenct.core.evaluation.tolerant_dice import tolerant_dice
from abdomenct.core.scheme import Organ
from abdomenct.core.volume import Volume
from abdomenct.training.validation_report import CaseScores, Estimate, OrganReport, Paired, Verdict, percent

_MEAN_LOSS = 0.02  # More than this is worse, however few the patients.
_SURE_LOSS = 0.01  # And so is more than this, if the whole interval says so.
_LEAST_GAIN = 0.005
_CASE_LOSS = 0.05  # Of the tolerant DSC: a tenth of the organ.
_COPIED_DSC = 0.99  # A model agrees so well only with its own outline, whatever the history says.


@dataclass(frozen=True)
class OrganScores:
    dsc: float = math.nan
    nsd: float = math.nan
    tolerant_dsc: float = math.nan


@dataclass(frozen=True)
class ScoredCase:
    """One organ of one case. Without an old model, its scores are NaN."""

    scan: str
    patient: str
    began_as_draft: bool
    new: OrganScores
    old: OrganScores

    @property
    def is_drafted(self) -> bool:
        return self.began_as_draft or self.old.dsc > _COPIED_DSC

    @property
    def tolerant_difference(self) -> float:
        return self.new.tolerant_dsc - self.old.tolerant_dsc

    @property
    def judged_difference(self) -> float:
        return self.tolerant_difference if self.is_drafted else self.new.dsc - self.old.dsc

    @property
    def excess_loss(self) -> float:
        """Above 0 if the case alone makes the organ worse. Where the old model failed too, scores swing more."""
        return -self.tolerant_difference - _CASE_LOSS - (1 - self.old.tolerant_dsc) / 2

    def stored(self) -> CaseScores:
        return CaseScores(self.scan, self.new.dsc, *map(_defined, (self.new.nsd, self.old.dsc, self.old.nsd)))


def score_organs(reference: Volume, prediction: Volume, organs: Collection[Organ]) -> dict[str, OrganScores]:
    metrics = compare_labels(reference, prediction, dict.fromkeys(organs, PAPER_TOLERANCE_MM), distances=False)
    return {
        organ.name: OrganScores(
            metrics[organ.name].dsc, metrics[organ.name].nsd, tolerant_dice(reference, prediction, organ)
        )
        for organ in organs
    }


def judge_organ(cases: Sequence[ScoredCase]) -> OrganReport:
    if not cases:
        return OrganReport(Verdict.CANNOT_TELL, "No held-out case has it annotated.")
    patients = [case.patient for case in cases]

    def paired(new: list[float], old: list[float]) -> Paired:
        differences = [ours - theirs for ours, theirs in zip(new, old, strict=True)]
        return Paired(*(_estimate(values, patients) for values in (new, old, differences)))

    judged = _estimate([case.judged_difference for case in cases], patients)
    failure = max((case for case in cases if case.excess_loss > 0), key=lambda case: case.excess_loss, default=None)
    drafted = sum(case.is_drafted for case in cases)
    return OrganReport(
        *_verdict(judged, failure, "DSC without jitter" if drafted else "DSC"),
        patients=len(set(patients)),
        cases=len(cases),
        drafted_cases=drafted,
        dsc=paired([case.new.dsc for case in cases], [case.old.dsc for case in cases]),
        nsd=paired([case.new.nsd for case in cases], [case.old.nsd for case in cases]),
        judged_difference=judged,
        worst_case=min(cases, key=lambda case: case.new.dsc).stored(),
        largest_loss=failure.stored() if failure else None,
    )


def overall_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    given = set(verdicts)
    order = Verdict.WORSE, Verdict.CANNOT_TELL, Verdict.BETTER, Verdict.NO_WORSE
    return next((verdict for verdict in order if verdict in given), Verdict.CANNOT_TELL)


def _verdict(judged: Estimate, failure: ScoredCase | None, score: str) -> tuple[Verdict, str]:
    mean, low, high = judged.mean, judged.ci95_low, judged.ci95_high
    if mean is None:
        return Verdict.CANNOT_TELL, ""
    change = f"The mean {score} changes by {judged.text('+')} points"
    if mean < -_MEAN_LOSS or (high is not None and high < -_SURE_LOSS):
        return Verdict.WORSE, f"{change}."
    if failure:
        return Verdict.WORSE, f"One case loses {percent(-failure.tolerant_difference)} points of DSC without jitter."
    if low is None:
        return Verdict.CANNOT_TELL, f"{change}, in too few patients to tell."
    if low < -_MEAN_LOSS:
        return Verdict.CANNOT_TELL, f"{change}, and the patients differ too much to tell."
    return Verdict.BETTER if low > 0 and mean >= _LEAST_GAIN else Verdict.NO_WORSE, f"{change}."


def _estimate(values: list[float], patients: list[str]) -> Estimate:
    statistics = statistics_of(values, patients)
    counted = {patient for patient, value in zip(patients, values, strict=True) if not math.isnan(value)}
    interval = (statistics.ci95_low, statistics.ci95_high) if len(counted) >= ENOUGH_PATIENTS else ()
    return Estimate(_defined(statistics.mean), *interval)


def _defined(value: float) -> float | None:
    """JSON has no NaN."""
    return None if math.isnan(value) else value
