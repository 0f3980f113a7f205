"""Summaries of scores over cases, and paired comparisons of methods.

One patient's scans are not independent, so the patient is the unit of every interval and test.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from abdomenct.core.evaluation.metrics import METRICS
from abdomenct.core.evaluation.plan import Plan
from abdomenct.core.evaluation.scoring import Score
from abdomenct.core.volume import Array

ENOUGH_PATIENTS = 5  # With fewer, a bootstrap interval says little more than the range of the values.
_SIGNIFICANT_P = 0.05
_RESAMPLES, _DRAWS_A_BATCH = 5000, 50_000  # In batches, so that a large cohort needs little memory.


@dataclass(frozen=True)
class Statistics:
    """Of the ``n`` defined values. The SD needs two values, and the mean's interval two patients."""

    n: int
    undefined: int
    mean: float = math.nan
    sd: float = math.nan
    median: float = math.nan
    ci95_low: float = math.nan
    ci95_high: float = math.nan


@dataclass(frozen=True)
class Summary:
    """Over the cases whose column ``by`` holds ``group``, or over all cases if ``by`` is empty."""

    method: str
    by: str
    group: str
    organ: str
    metric: str
    statistics: Statistics


@dataclass(frozen=True)
class Comparison:
    """``difference`` is the method's score less the baseline's, case by case."""

    method: str
    baseline: str
    organ: str
    metric: str
    difference: Statistics
    p: float
    p_holm: float = math.nan
    patients: int = 0


def statistics_of(values: ArrayLike, patients: Sequence[str] | None = None) -> Statistics:
    """The SD is the sample's. The interval is a percentile bootstrap that draws patients, each with all its values.

    It is seeded, so that equal values give equal bounds. Without ``patients``, each value is another patient's.
    """
    everything = np.asarray(values, np.float64)
    defined = np.sort(everything[~np.isnan(everything)])
    n, undefined = len(defined), len(everything) - len(defined)
    if n < 2:
        only = float(defined[0]) if n else math.nan
        return Statistics(n, undefined, mean=only, median=only)
    numbers = [defined.mean(), defined.std(ddof=1), np.median(defined)]
    sums, counts = _by_patient(everything, patients)
    if len(sums) > 1:
        random = np.random.default_rng(0)
        batch = max(1, _DRAWS_A_BATCH // len(sums))
        sizes = ((min(batch, _RESAMPLES - done), len(sums)) for done in range(0, _RESAMPLES, batch))
        draws = (random.integers(len(sums), size=size) for size in sizes)
        means = [sums.take(draw).sum(axis=1) / counts.take(draw).sum(axis=1) for draw in draws]
        numbers.extend(np.percentile(np.concatenate(means), (2.5, 97.5)))
    return Statistics(n, undefined, *map(float, numbers))


def summarise(plan: Plan, scores: Sequence[Score]) -> list[Summary]:
    """Over all cases first, then for each group of each of the plan's breakdowns."""
    summaries = []
    for by, group_of_case in {"": {}, **plan.groups}.items():
        members = defaultdict(list)
        for score in scores:
            members[group_of_case.get(score.case, ""), score.organ, score.method].append(score)
        groups = sorted({group for group, _, _ in members})
        for group, organ, method, metric in itertools.product(groups, plan.tolerances_mm, plan.methods, METRICS):
            if rows := members.get((group, organ.name, method)):
                statistics = statistics_of(_column(rows, metric), _patients(plan, rows))
                summaries.append(Summary(method, by, group, organ.name, metric, statistics))
    return summaries


def compare_methods(plan: Plan, scores: Sequence[Score]) -> list[Comparison]:
    """Each later method against the first."""
    baseline, *others = plan.methods
    organs = [organ.name for organ in plan.tolerances_mm]
    return compare_pairs([(method, baseline) for method in others], organs, scores, patient_of(plan))


def compare_pairs(
    pairs: Sequence[tuple[str, str]], organs: Sequence[str], scores: Sequence[Score], patient_of: Mapping[str, str]
) -> list[Comparison]:
    """Each method against its baseline, in the cases that both have. Holm's correction spans one metric's tests."""
    rows: dict[tuple[str, str], dict[str, Score]] = defaultdict(dict)
    for score in scores:
        rows[score.method, score.organ][score.case] = score
    comparisons = []
    for metric in METRICS:
        family = []
        for (method, baseline), organ in itertools.product(pairs, organs):
            own, theirs = rows[method, organ], rows[baseline, organ]
            if cases := sorted(own.keys() & theirs.keys()):
                differences = np.subtract(*(_column((each[case] for case in cases), metric) for each in (own, theirs)))
                patients = [patient_of.get(case, case) for case in cases]
                difference, p = statistics_of(differences, patients), signed_rank_p(differences, patients)
                family.append(Comparison(method, baseline, organ, metric, difference, p, patients=len(set(patients))))
        adjusted = holm_adjusted([comparison.p for comparison in family])
        comparisons += [replace(comparison, p_holm=p) for comparison, p in zip(family, adjusted, strict=True)]
    return comparisons


def too_few_patients(comparisons: Sequence[Comparison]) -> str:
    """A sentence, if a test could not be significant whatever the scores. Of n patients, p is at least 2 / 2^n."""
    if not (counts := [comparison.patients for comparison in comparisons if comparison.metric == METRICS[0]]):
        return ""
    alone, corrected = (math.floor(math.log2(2 * tests / _SIGNIFICANT_P)) + 1 for tests in (1, len(counts)))
    if max(counts) < corrected:
        holm = f" after Holm's correction of {len(counts)} tests" * (len(counts) > 1)
        return (
            f"The sample is too small for the paired tests: a p under {_SIGNIFICANT_P}{holm} takes {corrected} "
            f"patients, and they have {'at most ' * (min(counts) < max(counts))}{max(counts)}."
        )
    if few := sum(count < alone for count in counts):
        return f"In {few} of the {len(counts)} paired tests the sample is too small: they have under {alone} patients."
    return ""


def patient_of(plan: Plan) -> dict[str, str]:
    return {case: group[0] for case, group in plan.patients.group_of.items()}


def signed_rank_p(differences: Array, patients: Sequence[str] | None = None) -> float:
    """Wilcoxon's two-sided test of each patient's mean difference, without the undefined and the zero ones."""
    from scipy.stats import wilcoxon  # Slow to import, and one method does not need it.

    defined = np.divide(*_by_patient(differences, patients))
    if len(defined) < 2:
        return math.nan
    return float(wilcoxon(defined[defined != 0]).pvalue) if np.count_nonzero(defined) > 1 else 1.0


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    order = sorted((index for index, p in enumerate(p_values) if not math.isnan(p)), key=p_values.__getitem__)
    adjusted, highest = [math.nan] * len(p_values), 0.0
    for rank, index in enumerate(order):
        adjusted[index] = highest = min(1.0, max(highest, (len(order) - rank) * p_values[index]))
    return adjusted


def _by_patient(values: Array, patients: Sequence[str] | None) -> tuple[Array, Array]:
    """The sum and the count of each patient's defined values, in an order that no name decides."""
    own = defaultdict(list)
    for patient, value in zip(patients or range(len(values)), values.tolist(), strict=True):
        if not math.isnan(value):
            own[patient].append(value)
    sums, counts = np.reshape(sorted((math.fsum(each), len(each)) for each in own.values()), (-1, 2)).T
    return sums, counts


def _patients(plan: Plan, scores: Iterable[Score]) -> list[str]:
    return [plan.patients.group_of.get(score.case, [score.case])[0] for score in scores]


def _column(scores: Iterable[Score], metric: str) -> Array:
    return np.array([getattr(score.metrics, metric) for score in scores], np.float64)
