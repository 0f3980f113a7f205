"""Where to part the left of a paired organ from the right, so that nothing is ever interpolated between them."""

import numpy as np

from abdomenct.core.resampling import Box, whole_box
from abdomenct.core.volume import Array, Volume
from abdomenct.correction.completion.sparse import plane_axis

_BODY_HU = -500
_NARROWEST_MM = 8.0
_OFF_MIDLINE_MM = 15.0
_SURELY_TWO_MM = 60.0  # No two slices of one kidney are this far apart.


def midline_index(scan: Volume) -> float:
    """The middle of the body, along the array's left-right axis."""
    axis = plane_axis(scan, "sagittal")
    sample = np.moveaxis(scan.voxels_kji, axis, 0)[:, ::4, ::4]
    tissue = np.count_nonzero(sample > _BODY_HU, axis=(1, 2)) + 1e-6
    return float(np.average(np.arange(len(tissue)), weights=tissue))


def sides(scan: Volume, midline: float, occupied: Array) -> list[Box]:
    """Two halves of the scan with a seam between them, or the whole for one that crosses the midline (a horseshoe).

    ``occupied`` says which sagittal slices hold any of the organ.
    """
    axis = plane_axis(scan, "sagittal")
    whole, step_mm = whole_box(scan.voxels_kji.shape), scan.spacing_kji_mm[axis]
    held = np.flatnonzero(occupied)
    starts, stops = held[:-1], held[1:]
    widths_mm = (stops - starts - 1) * step_mm
    off_mm = np.maximum(starts - midline, midline - stops).clip(min=0) * step_mm
    if (wide := widths_mm >= _SURELY_TWO_MM).any():
        chosen = np.flatnonzero(wide)[off_mm[wide].argmin()]
    elif (central := (widths_mm >= _NARROWEST_MM) & (off_mm <= _OFF_MIDLINE_MM)).any():
        chosen = np.flatnonzero(central)[widths_mm[central].argmax()]
    else:
        return [whole]
    # At the midline if there is room, because a seam that stays put keeps what was computed for each side.
    quarter = (stops[chosen] - starts[chosen]) // 4
    seam = int(np.clip(round(midline), starts[chosen] + 1 + quarter, stops[chosen] - 1 - quarter))
    return [(*whole[:axis], part, *whole[axis + 1 :]) for part in (slice(0, seam), slice(seam + 1, len(occupied)))]
