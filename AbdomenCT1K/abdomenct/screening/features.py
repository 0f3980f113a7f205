"""What is measured in a label: check results, which stand alone, and features, which are compared with other cases."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from abdomenct.core.volume import Array, Volume

# Strengths are on one scale for every check and organ: roughly, standard deviations from an ordinary label.
SUSPECT = 3.0

PointRas = tuple[float, float, float]  # In millimetres.


@dataclass(frozen=True)
class CheckResult:
    kind: str
    strength: float
    reason: str
    place_ras: PointRas | None = None  # None where it concerns the organ as a whole.


@dataclass(frozen=True)
class Feature:
    value: float
    reason: str  # What to say if the value is an outlier. A template: ``{small|large}`` is for low and high values.
    place_ras: PointRas | None = None


def point_at(volume: Volume, voxel_kji: Array) -> PointRas:
    right, anterior, superior = (volume.ijk_to_ras @ [*voxel_kji[::-1], 1])[:3].round(2).tolist()
    return right, anterior, superior


def voxel_at(ijk_to_ras: ArrayLike, point_ras: PointRas | Array) -> Array:
    """As k, j and i, unrounded."""
    return np.asarray(np.linalg.solve(np.asarray(ijk_to_ras, float), [*point_ras, 1])[2::-1])


def ml_text(volume_ml: float) -> str:
    return f"{volume_ml:.0f} ml" if volume_ml >= 9.5 else f"{volume_ml:.1f} ml"
