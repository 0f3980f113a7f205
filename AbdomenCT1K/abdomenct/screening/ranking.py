"""From each case's measures to one list. An organ is only ever compared with the same organ in other cases."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from abdomenct.core.anatomy import Prior, anatomy_of
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.screening.features import SUSPECT, CheckResult, Place
from abdomenct.screening.measurements import Measures

SUSPECT_SCORE = 0.5
_DISAGREEMENTS = ("left out", "taken in", "bulk left out", "bulk taken in")
_LEAST_PEERS = 5
_PRIOR_WEIGHT = 3  # What is usual in general counts as this many of the project's cases.


@dataclass(frozen=True)
class _Rule:
    least_spread: float
    weight: float = 1.0  # Patients differ in earnest, so an odd volume or place says less than an odd outline.
    both_ways: bool = False
    by_phase: bool = False


_RULES = {
    "volume": _Rule(0.25, 0.8, both_ways=True),
    "right": _Rule(13, 0.9, both_ways=True),
    "anterior": _Rule(13, 0.9, both_ways=True),
    "level": _Rule(18, 0.8, both_ways=True),
    "attenuation": _Rule(22, 0.7, both_ways=True, by_phase=True),
    "foreign tissue": _Rule(0.55, by_phase=True),
    "open border": _Rule(0.4, by_phase=True),
    "left out": _Rule(0.5),
    "taken in": _Rule(0.5),
    "bulk left out": _Rule(0.8, 0.8),
    "bulk taken in": _Rule(0.8, 0.8),
}
# How much better or worse than its strength says each sign knows the place. A missing organ's is only a guess.
_AIM = dict.fromkeys(_DISAGREEMENTS, 1.5) | {"foreign tissue": 1, "open border": -1, "split": -1.5, "missing": -5}
_IMPLIED = {
    "skipped slices": ("split", "island", "open border"),
    "hole": ("open border",),
    "cut flat": ("open border",),
}
_USUAL_OUTLINE = {
    "foreign tissue": Prior(math.log(0.01), 0.85),
    "open border": Prior(math.log(0.045), 0.55),
    "left out": Prior(math.log(0.005), 0.8),
    "taken in": Prior(math.log(0.005), 0.8),
    "bulk left out": Prior(0, 1),
    "bulk taken in": Prior(0, 1),
}


@dataclass(frozen=True)
class Measured:
    case: str
    phase: str
    organs: dict[str, Measures]
    seen_organs: frozenset[str] = frozenset()  # Those where the model's agreement proves nothing.


@dataclass(frozen=True)
class Ranked:
    case: str
    organ: str
    score: float
    kind: str
    reason: str
    place_ras: Place


def rank(cases: list[Measured], scheme: LabelScheme) -> list[Ranked]:
    """Every measured organ, the most suspect first."""
    norms = {organ.name: _Norms(organ, cases) for organ in scheme.organs}
    ranked = []
    for case in cases:
        unusual = {name: list(norms[name].signs(measures, case.phase)) for name, measures in case.organs.items()}
        for name, measures in case.organs.items():
            signs = [
                *norms[name].own_signs(measures),
                *_allowing_for_a_hard_scan(name, unusual),
                *_mix_ups(name, case, norms),
            ]
            ranked.append(_summed_up(case.case, name, measures, signs))
    return sorted(ranked, key=lambda it: (-it.score, it.case, it.organ))


class _Norms:
    def __init__(self, organ: Organ, cases: list[Measured]) -> None:
        self.organ = organ
        anatomy = anatomy_of(organ)
        priors = _USUAL_OUTLINE | (anatomy.traits() if anatomy else {})
        values: dict[tuple[str, str | None], list[float]] = defaultdict(list)
        for case in cases:
            measures = case.organs.get(organ.name)
            for name, trait in measures.traits.items() if measures else ():
                is_partial = name == "volume" and measures and measures.is_cut
                if not is_partial and not (name in _DISAGREEMENTS and organ.name in case.seen_organs):
                    values[name, None].append(trait.value)
                    values[name, case.phase].append(trait.value)
        present = ["volume" in case.organs[organ.name].traits for case in cases if organ.name in case.organs]
        self._usually_present = float(np.mean(present)) ** 2 if len(present) >= _LEAST_PEERS and not anatomy else 1.0
        self._overall = {name: _usual(values[name, None], priors.get(name), rule) for name, rule in _RULES.items()}
        self._in_phase = {
            (name, phase): _usual(of_phase, priors.get(name), _RULES[name])
            for (name, phase), of_phase in values.items()
            if phase is not None and (_RULES[name].by_phase or len(of_phase) >= 4 * _LEAST_PEERS)
        }

    def own_signs(self, measures: Measures) -> list[CheckResult]:
        """An organ of which nothing is known is only as missing as the other cases have it."""
        return [
            replace(it, strength=it.strength * self._usually_present) if it.kind == "missing" else it
            for it in measures.signs
        ]

    def deviation(self, name: str, value: float, phase: str) -> float:
        usual = self._in_phase.get((name, phase), self._overall[name])
        return (value - usual.centre) / usual.spread if usual else 0.0

    def signs(self, measures: Measures, phase: str) -> Iterable[CheckResult]:
        for name, trait in measures.traits.items():
            rule, deviation = _RULES[name], self.deviation(name, trait.value, phase)
            if name == "volume" and measures.is_cut:
                deviation = max(deviation, 0)
            reason = re.sub(r"\{(\w+)\|(\w+)\}", r"\2" if deviation > 0 else r"\1", trait.reason)
            yield CheckResult(
                name, rule.weight * (abs(deviation) if rule.both_ways else deviation), reason, trait.place_ras
            )

    def misplacement(self, measures: Measures, phase: str, mirrored: bool = False) -> float:
        """How badly a label fits this organ's size and place."""
        values = {name: it.value for name, it in measures.traits.items() if name in ("right", "anterior", "volume")}
        if "right" not in values:
            return math.nan
        if self.organ.paired or mirrored:
            values["right"] = abs(values["right"]) if self.organ.paired else -values["right"]
        return math.hypot(*(self.deviation(name, value, phase) for name, value in values.items()))


def _usual(values: list[float], prior: Prior | None, rule: _Rule) -> Prior | None:
    """By median and median deviation, which the errors among the cases hardly move."""
    if len(values) < _LEAST_PEERS:
        return prior
    centre = float(np.median(values))
    spread = 1.4826 * float(np.median(np.abs(np.subtract(values, centre))))
    if prior:
        own = len(values) / (len(values) + _PRIOR_WEIGHT)
        centre, spread = own * centre + (1 - own) * prior.centre, own * spread + (1 - own) * prior.spread
    return Prior(centre, max(spread, rule.least_spread))


def _allowing_for_a_hard_scan(name: str, unusual: dict[str, list[CheckResult]]) -> list[CheckResult]:
    """Where the model is at odds with every organ, it is more likely the model that is out of its depth."""
    others = [
        max(strengths)
        for other, signs in unusual.items()
        if other != name and (strengths := [sign.strength for sign in signs if sign.kind in _DISAGREEMENTS])
    ]
    allowance = float(np.clip(0.6 * (np.median(others) - 0.7), 0, 1.5)) if len(others) > 2 else 0.0
    return [replace(it, strength=it.strength - allowance) if it.kind in _DISAGREEMENTS else it for it in unusual[name]]


def _mix_ups(name: str, case: Measured, norms: dict[str, _Norms]) -> list[CheckResult]:
    """Names the cause, where a label fits far better mirrored or as another organ."""
    measures, signs = case.organs[name], []
    misplacement = norms[name].misplacement(measures, case.phase)
    if not misplacement > SUSPECT:
        return []
    if (mirrored := norms[name].misplacement(measures, case.phase, mirrored=True)) < misplacement - 2:
        reason = f"The {name} lies on the wrong side; its label may be mirrored."
        signs.append(CheckResult("mirrored", SUSPECT + misplacement - mirrored, reason))
    for other, theirs in case.organs.items():
        before = misplacement + norms[other].misplacement(theirs, case.phase)
        after = norms[other].misplacement(measures, case.phase) + norms[name].misplacement(theirs, case.phase)
        if after < before - SUSPECT and after < 0.6 * before:
            signs.append(
                CheckResult("swapped", SUSPECT + before - after, f"The {name} and the {other} may be swapped.")
            )
    return signs


def _summed_up(case: str, organ: str, measures: Measures, signs: list[CheckResult]) -> Ranked:
    # A region's bulk and its attenuation are two views of one disagreement, so only the stronger counts.
    weakest_first = sorted(
        (replace(it, kind=it.kind.removeprefix("bulk ")) for it in signs), key=lambda it: it.strength
    )
    signs = sorted({it.kind: it for it in weakest_first}.values(), key=lambda it: -it.strength) or [
        CheckResult("", 0, "")
    ]
    first = signs[0]
    strength = first.strength + sum(0.25 * max(0, sign.strength - 1) for sign in signs[1:3])
    eased = math.log1p(math.exp(min(strength, 100)))  # Keeps the order of the labels that look fine.
    score = eased / (eased + math.log1p(math.exp(SUSPECT)))
    telling = [it for it in signs if it.strength >= SUSPECT or it.kind in _DISAGREEMENTS or first.strength < SUSPECT]
    placed = [sign for sign in telling if sign.place_ras] or [sign for sign in signs if sign.place_ras]
    place = max(placed, key=lambda it: it.strength + _AIM.get(it.kind, 0)).place_ras if placed else None
    if score < SUSPECT_SCORE:
        return Ranked(case, organ, score, "", "Nothing stands out.", place or measures.centre_ras)
    told = [it for it in signs[1:] if it.strength >= SUSPECT and it.kind not in _IMPLIED.get(first.kind, ())]
    reason = " ".join(sign.reason for sign in (first, *told[:1]))
    return Ranked(case, organ, score, first.kind, reason, place or measures.centre_ras)
