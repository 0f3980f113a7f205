"""The distribution of each feature for one organ: a prior from anatomy, updated with the project's own cases."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from abdomenct.core.anatomy import Prior, anatomy_of
from abdomenct.core.scheme import Organ
from abdomenct.screening.features import CheckResult
from abdomenct.screening.measurements import MeasuredCase, OrganMeasurements

DISAGREEMENTS = ("left out", "taken in", "bulk left out", "bulk taken in")
_FEWEST_CASES = 5
_PRIOR_WEIGHT = 3  # The prior counts as this many of the project's cases.


@dataclass(frozen=True)
class _Rule:
    least_spread: float
    weight: float = 1.0  # Anatomy varies, so an odd volume or position is weaker evidence than an odd contour.
    prior: Prior | None = None  # For every organ. The other features have theirs from the organ's anatomy.
    two_sided: bool = False
    by_phase: bool = False


_RULES = {
    "volume": _Rule(0.25, 0.8, two_sided=True),
    "right": _Rule(13, 0.9, two_sided=True),
    "anterior": _Rule(13, 0.9, two_sided=True),
    "level": _Rule(18, 0.8, two_sided=True),
    "attenuation": _Rule(22, 0.7, two_sided=True, by_phase=True),
    "foreign tissue": _Rule(0.55, prior=Prior(math.log(0.01), 0.85), by_phase=True),
    "open border": _Rule(0.4, prior=Prior(math.log(0.045), 0.55), by_phase=True),
    **dict.fromkeys(("left out", "taken in"), _Rule(0.5, prior=Prior(math.log(0.005), 0.8))),
    **dict.fromkeys(("bulk left out", "bulk taken in"), _Rule(0.8, 0.8, Prior(0, 1))),
}


class OrganPriors:
    def __init__(self, organ: Organ, cases: list[MeasuredCase]) -> None:
        self._organ, anatomy = organ, anatomy_of(organ)
        priors = {name: rule.prior for name, rule in _RULES.items()} | (anatomy.priors() if anatomy else {})
        measured = [(case, case.organs[organ.name]) for case in cases if organ.name in case.organs]
        values: dict[tuple[str, str | None], list[float]] = defaultdict(list)  # By feature and phase; None is all.
        for case, measurements in measured:
            for name, feature in measurements.features.items():
                is_partial = name == "volume" and measurements.is_cut
                if not is_partial and not (name in DISAGREEMENTS and organ.name in case.seen_organs):
                    values[name, None].append(feature.value)
                    values[name, case.phase].append(feature.value)
        present = [measurements.is_labelled for _, measurements in measured]
        # Where the anatomy is unknown, a missing organ is suspect only as far as the other cases have it.
        self._missing_weight = float(np.mean(present)) ** 2 if len(present) >= _FEWEST_CASES and not anatomy else 1.0
        self._overall = {name: _updated(priors[name], values[name, None], rule) for name, rule in _RULES.items()}
        self._in_phase = {
            (name, phase): _updated(priors[name], of_phase, _RULES[name])
            for (name, phase), of_phase in values.items()
            if phase is not None and (_RULES[name].by_phase or len(of_phase) >= 4 * _FEWEST_CASES)
        }

    def check_results(self, measurements: OrganMeasurements, phase: str) -> Iterator[CheckResult]:
        """The label's own, and one for each feature whose strength is its weighted robust z-score."""
        for check in measurements.checks:
            yield replace(check, strength=check.strength * self._missing_weight) if check.kind == "missing" else check
        for name, feature in measurements.features.items():
            rule, z_score = _RULES[name], self._z_score(name, feature.value, phase)
            if name == "volume" and measurements.is_cut:
                z_score = max(z_score, 0)
            strength = rule.weight * (abs(z_score) if rule.two_sided else z_score)
            reason = re.sub(r"\{(\w+)\|(\w+)\}", r"\2" if z_score > 0 else r"\1", feature.reason)
            yield CheckResult(name, strength, reason, feature.place_ras)

    def distance(self, measurements: OrganMeasurements, phase: str, mirrored: bool = False) -> float:
        """How far a label's volume and position are from this organ's, in standard deviations."""
        if not measurements.is_labelled:
            return math.nan
        values = {name: measurements.features[name].value for name in ("volume", "right", "anterior")}
        if self._organ.paired or mirrored:
            values["right"] = abs(values["right"]) if self._organ.paired else -values["right"]
        return math.hypot(*(self._z_score(name, value, phase) for name, value in values.items()))

    def _z_score(self, name: str, value: float, phase: str) -> float:
        prior = self._in_phase.get((name, phase), self._overall[name])
        return (value - prior.centre) / prior.spread if prior else 0.0


def _updated(prior: Prior | None, values: list[float], rule: _Rule) -> Prior | None:
    """By the median and the median absolute deviation, which the label errors among the cases hardly move."""
    if len(values) < _FEWEST_CASES:
        return prior
    centre = float(np.median(values))
    spread = 1.4826 * float(np.median(np.abs(np.subtract(values, centre))))
    if prior:
        own = len(values) / (len(values) + _PRIOR_WEIGHT)
        centre, spread = own * centre + (1 - own) * prior.centre, own * spread + (1 - own) * prior.spread
    return Prior(centre, max(spread, rule.least_spread))
