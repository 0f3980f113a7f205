"""An order for unlabelled cases: uncertain drafts first, and those unlike the labelled and the already chosen ones.

``case_order_simulation.py`` compares it with a random order.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from abdomenct.core.volume import Array


@dataclass(frozen=True, eq=False)
class DraftedCase:
    name: str
    patient: str
    uncertainty: float
    features: Array  # NaN where the draft lacks an organ.


def drafted_case(name, patient, scan, draft, uncertainty, organs):
    """From what drafting keeps in a project: the labels and their ``Uncertainty``. It never sees ground truth."""
    features = []
    for organ in organs:
        hu = scan.voxels_kji[draft.voxels_kji == organ.value]
        features += [np.median(hu), np.log(hu.size * scan.voxel_ml)] if hu.size else [np.nan, np.nan]
    losses = [expected_dsc_loss(uncertainty.log_odds.get(organ.name)) for organ in organs]
    return DraftedCase(name, patient, float(np.mean(losses)), np.array(features))


def expected_dsc_loss(log_odds):
    """One less the soft DSC between an organ's draft and its probabilities. An organ that was not found has 1."""
    if log_odds is None or not (drafted := log_odds.voxels_kji > 0).any():
        return 1.0
    probabilities = expit(log_odds.voxels_kji)
    return 1 - 2 * probabilities[drafted].sum() / (probabilities.sum() + drafted.sum())


def in_order(unlabelled, labelled):
    """Greedily, by uncertainty times the distance to the nearest case that is labelled or comes earlier.

    No patient gets another scan while some patient has fewer.
    """
    cases = [*unlabelled, *labelled]
    features = np.ma.masked_invalid([case.features for case in cases])
    standardised = ((features - features.mean(axis=0)) / features.std(axis=0)).filled(0)
    place = dict(zip(cases, standardised, strict=True))
    waiting, taken = list(unlabelled), list(labelled)
    scan_counts = Counter(case.patient for case in labelled)

    def priority(case):
        distance = min((np.linalg.norm(place[case] - place[other]) for other in taken), default=1)
        return -scan_counts[case.patient], case.uncertainty * distance

    while waiting:
        chosen = max(waiting, key=priority)
        waiting.remove(chosen)
        taken.append(chosen)
        scan_counts[chosen.patient] += 1
    return taken[len(labelled) :]
