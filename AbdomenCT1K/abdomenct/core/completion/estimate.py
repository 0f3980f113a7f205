"""What one source of knowledge says about where an organ's surface lies, and how sources are combined."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from abdomenct.core.completion.tuning import T
from abdomenct.core.volume import Array


@dataclass(frozen=True, eq=False)
class Estimate:
    depth_mm: Array  # Positive inside the organ.
    error_mm: Array  # The likely error of that depth.
    appearance: Array  # The log-likelihood ratio of each voxel's HU, organ against surroundings.

    def log_odds(self) -> Array:
        return np.asarray(T.gain * self.depth_mm / self.error_mm + self.appearance)

    def moved(self, source: int, destination: int) -> "Estimate":
        return Estimate(
            *(np.moveaxis(it, source, destination) for it in (self.depth_mm, self.error_mm, self.appearance))
        )


def combined(estimates: Sequence[Estimate]) -> Estimate:
    """The mean, in which a source counts for more the smaller its error."""
    if len(estimates) == 1:
        return estimates[0]
    weights = [1 / estimate.error_mm**2 for estimate in estimates]
    total = sum(weights[1:], weights[0])
    depth_mm = sum(weight * it.depth_mm for weight, it in zip(weights, estimates, strict=True)) / total
    appearance = sum(weight * it.appearance for weight, it in zip(weights, estimates, strict=True)) / total
    return Estimate(depth_mm, 1 / np.sqrt(total), appearance)
