"""Which slice to draw next."""

from collections.abc import Sequence

import numpy as np

from abdomenct.core.completion.patches import Patch


def most_doubtful_slice(log_odds: Sequence[Patch], axis: int, drawn: Sequence[int], size: int) -> int | None:
    """The slice whose drawing would clear up most doubt, on itself and on its neighbours."""
    doubt = np.zeros(size)
    for patch in log_odds:
        wrong = np.exp(-np.abs(np.moveaxis(patch.values, axis, 0)).clip(max=30) / 3)
        doubt[patch.box[axis]] += (wrong * (wrong > 0.05)).sum(axis=(1, 2))
    doubt[list(drawn)] = 0
    gains = np.zeros(size)
    bounds = np.array([-1, *drawn, size])
    for index in np.flatnonzero(doubt):
        before, after = bounds[bounds < index][-1], bounds[bounds > index][0]
        # A drawn slice helps its neighbours less and less, up to the next drawn ones.
        gains[index] = doubt @ np.interp(np.arange(size), [before, index, after], [0, 1, 0])
    return int(gains.argmax()) if gains.any() else None
