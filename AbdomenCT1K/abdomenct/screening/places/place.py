"""A place to check."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from abdomenct.core.resampling import Box, bounding_box, grown_box
from abdomenct.core.volume import Array, Volume
from abdomenct.screening.crops import Crop
from abdomenct.screening.features import PointRas, voxel_at

# From this expected error on, a case should not be submitted unless somebody has looked.
SERIOUS_ML = 30.0
_LEAST_RING_MM = 14.0


class Repair(StrEnum):
    FILL = "fill"  # The hole at the position.
    REMOVE = "remove"  # The connected component there.
    GIVE = "give"  # That component, to another organ.
    ADD = "add"  # Whatever the click model adds along the stroke.


@dataclass(frozen=True)
class Place:
    organ: str
    kind: str
    reason: str
    position_ras: PointRas
    volume_ml: float  # Of the suspect region; 0 if it has no known extent.
    reach_mm: float  # The region lies within this distance of the position.
    expected_ml: float  # How much is likely to be wrong, by which places are ranked.
    repair: Repair | None = None
    to_organ: str = ""  # For Repair.GIVE.
    stroke_ras: tuple[PointRas, ...] = ()  # For Repair.ADD.

    @property
    def is_serious(self) -> bool:
        return self.expected_ml >= SERIOUS_ML

    @property
    def has_exact_repair(self) -> bool:
        """One that needs no network."""
        return self.repair in (Repair.FILL, Repair.REMOVE, Repair.GIVE)

    @property
    def radius_mm(self) -> float:
        """Of a ball as large as the region."""
        return math.cbrt(750 * self.volume_ml / math.pi)

    @property
    def ring_mm(self) -> float:
        """The radius of its mark, which must not cover what is to be judged."""
        return max(_LEAST_RING_MM, 1.5 * self.radius_mm + 4)

    def voxel_kji(self, grid: Volume) -> tuple[int, ...]:
        nearest_kji = np.rint(voxel_at(grid.ijk_to_ras, self.position_ras)).astype(int)
        return tuple(nearest_kji.clip(0, np.array(grid.voxels_kji.shape) - 1).tolist())

    def box(self, grid: Volume, radius_mm: float) -> Box:
        voxel = tuple(slice(index, index + 1) for index in self.voxel_kji(grid))
        return grown_box(voxel, radius_mm / grid.spacing_kji_mm, grid.voxels_kji.shape)


def extent(crop: Crop, region: Array, position_ras: PointRas) -> tuple[PointRas, float, float]:
    """A place's position, volume and reach."""
    box = bounding_box(region)
    assert box
    corner_kji = [inner.start + outer.start for inner, outer in zip(box, crop.box, strict=True)]
    apart_kji = np.argwhere(region[box]) + corner_kji - voxel_at(crop.scan.ijk_to_ras, position_ras)
    reach_mm = np.linalg.norm(apart_kji * crop.spacing_mm, axis=1).max() + crop.spacing_mm.max()
    return position_ras, round(crop.ml(region), 2), round(float(reach_mm), 1)
