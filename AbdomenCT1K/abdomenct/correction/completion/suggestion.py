"""Which slice to draw next."""

from collections.abc import Sequence

import numpy as np

from abdomenct.core.patches import Patch
from abdomenct.core.volume import Array
from abdomenct.correction.completion.probabilities import SURE

_DOUBT_LOG_ODDS = 2.0


def most_helpful_slice(log_odds: Sequence[Patch], axis: int, drawn: Sequence[int], size: int) -> int | None:
    """The slice whose drawing would clear up most doubt, on itself and on its neighbours."""
    doubt = np.zeros(size)
    for patch in log_odds:
        leads = np.abs(np.moveaxis(patch.values, axis, 0))
        doubt[patch.box[axis]] += (np.exp(-leads / _DOUBT_LOG_ODDS) * (leads < SURE / 2)).sum(axis=(1, 2))
    doubt[list(drawn)] = 0
    doubtful = np.flatnonzero(doubt)
    if not doubtful.size:
        return None
    weights = doubt[doubtful] / _remoteness(doubtful, drawn, size)
    left = [np.dot(weights, _remoteness(doubtful, [*drawn, index], size)) for index in doubtful.tolist()]
    return int(doubtful[np.argmin(left)])


def _remoteness(indices: Array, drawn: Sequence[int], size: int) -> Array:
    """The variance of a random walk that is pinned on the drawn slices, and loosely far beyond the scan."""
    pins = np.array([-size, *sorted(drawn), 2 * size])
    following = np.searchsorted(pins, indices)
    behind, ahead = indices - pins[following - 1], pins[following] - indices
    return np.asarray(behind * ahead / (behind + ahead))
