"""What is measured in a label: signs, which speak for themselves, and traits, which need other cases beside them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from abdomenct.core.volume import Array, Volume

# Strengths are on one scale for every check and organ: roughly, standard deviations from an ordinary label.
SUSPECT = 3.0

Place = tuple[float, float, float]  # RAS millimetres.


@dataclass(frozen=True)
class CheckResult:
    kind: str
    strength: float
    reason: str
    place_ras: Place | None = None  # None for a sign of the organ as a whole.


@dataclass(frozen=True)
class Feature:
    value: float
    reason: str  # What to say if the value is unusual.
    place_ras: Place | None = None


def place_of(volume: Volume, voxel_kji: Array) -> Place:
    right, anterior, superior = (volume.ijk_to_ras @ [*voxel_kji[::-1], 1])[:3].round(2).tolist()
    return right, anterior, superior


def voxel_at(ijk_to_ras: ArrayLike, place_ras: Place) -> Array:
    """As k, j and i, unrounded."""
    return np.asarray(np.linalg.solve(np.asarray(ijk_to_ras, float), [*place_ras, 1])[2::-1])


def ml_text(volume_ml: float) -> str:
    return f"{volume_ml:.0f} ml" if volume_ml >= 9.5 else f"{volume_ml:.1f} ml"
