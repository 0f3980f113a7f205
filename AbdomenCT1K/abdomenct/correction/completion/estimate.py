"""What one source of knowledge says about where an organ's surface lies, and how sources are combined."""

from typing import NamedTuple

import numpy as np

from abdomenct.core.volume import Array

_LOG_ODDS_PER_ERROR = 1.15
_SWAY_FROM_MM, _FULL_SWAY_MM = 1.2, 3.2  # Of likely error.


class Estimate(NamedTuple):
    depth_mm: Array  # Positive inside the organ.
    error_mm: Array  # The likely error of that depth.
    appearance: Array  # The log-likelihood ratio of each voxel's HU, organ against surroundings.
    freedom: Array  # From 0 to 1, how far the CRF may act on each slice.

    def log_odds(self) -> Array:
        return np.asarray(_LOG_ODDS_PER_ERROR * self.depth_mm / self.error_mm + self.appearance)

    def sway(self) -> Array:
        """From 0 to 1, how much say the CRF gets. Where the shape is well known, it could only blur it."""
        return np.asarray(((self.error_mm - _SWAY_FROM_MM) / (_FULL_SWAY_MM - _SWAY_FROM_MM)).clip(0, 1) * self.freedom)

    def moved(self, source: int, destination: int) -> "Estimate":
        return Estimate(*(np.moveaxis(field, source, destination) for field in self))


def combined(first: Estimate, *others: Estimate) -> Estimate:
    """The mean, in which a source counts for more the smaller its error."""
    for other in others:
        share = first.error_mm**2 / (first.error_mm**2 + other.error_mm**2)
        depth_mm, _, appearance, freedom = (
            mine if mine is theirs else mine + share * (theirs - mine)
            for mine, theirs in zip(first, other, strict=True)
        )
        first = Estimate(depth_mm, other.error_mm * np.sqrt(share), appearance, freedom)
    return first
