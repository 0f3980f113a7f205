"""Where a slice view must look to show a segment or a point."""

from dataclasses import dataclass

import numpy as np
import slicer.util

from abdomenct.core.volume import Array
from AbdomenCT1KLib.logic.scene import Node

_MARGIN_MM = 20.0
_EDGE_SHARE = 0.05  # Of the view's size. A point nearer to its edge counts as out of sight.


@dataclass(frozen=True)
class Frame:
    centre_ras: Array
    width_mm: float
    height_mm: float

    @classmethod
    def of(cls, view: Node) -> "Frame":
        """What the slice node shows now."""
        centre_ras = _slice_to_ras(view) @ [*view.GetXYZOrigin(), 1]
        return cls(centre_ras[:3], *view.GetFieldOfView()[:2])

    @classmethod
    def around(cls, points_ras: Array, view: Node, slice_spacing_mm: float) -> "Frame":
        """On the view's own slice if that has some of the points, or else on the one that has the most."""
        to_ras, now = _slice_to_ras(view), cls.of(view)
        points_mm = (points_ras - to_ras[:3, 3]) @ to_ras[:3, :3]
        first_mm, last_mm = points_mm.min(axis=0), points_mm.max(axis=0)
        slices, counts = np.unique(np.rint(points_mm[:, 2] / slice_spacing_mm), return_counts=True)
        offset_mm = 0.0 if 0 in slices else slices[counts.argmax()] * slice_spacing_mm
        scale = max(((last_mm - first_mm)[:2] + 2 * _MARGIN_MM) / (now.width_mm, now.height_mm))
        centre_ras = to_ras @ [*(first_mm + last_mm)[:2] / 2, offset_mm, 1]
        return cls(centre_ras[:3], now.width_mm * scale, now.height_mm * scale)

    def is_like(self, other: "Frame") -> bool:
        """An edit moves an organ's frame a little."""
        shift_mm = float(np.linalg.norm(self.centre_ras - other.centre_ras))
        return max(shift_mm, abs(self.height_mm - other.height_mm)) < 0.05 * self.height_mm

    def apply(self, view: Node) -> None:
        view.JumpSliceByCentering(*self.centre_ras)
        view.SetFieldOfView(self.width_mm, self.height_mm, view.GetFieldOfView()[2])


def is_in_sight(point_ras: Array, view: Node) -> bool:
    """Whatever the slice."""
    frame = Frame.of(view)
    across_mm = np.abs((point_ras - frame.centre_ras) @ _slice_to_ras(view)[:3, :2])
    return bool((across_mm <= (0.5 - _EDGE_SHARE) * np.array([frame.width_mm, frame.height_mm])).all())


def distance_from_slice_mm(point_ras: Array, view: Node) -> float:
    to_ras = _slice_to_ras(view)
    return abs(float((point_ras - to_ras[:3, 3]) @ to_ras[:3, 2]))


def _slice_to_ras(view: Node) -> Array:
    return np.asarray(slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS()))
