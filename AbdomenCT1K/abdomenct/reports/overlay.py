"""A picture of labels on their scan."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from abdomenct.core.files.atomic import atomic_file
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Array, Volume

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ABDOMINAL_WINDOW_HU = (-160, 240)
# With k, j and i running this way, every slice is the right way up and the patient's right is on the left.
DISPLAY_ORIENTATION = "LPI"


def write_overlay(path: Path, scan: Volume, labels: Volume, scheme: LabelScheme) -> None:
    """The axial and the coronal slice that show the most of all the organs."""
    from matplotlib.figure import Figure  # It is slow to import, and most who import this file need only the constants.
    from matplotlib.patches import Patch

    scan, labels = scan.reoriented(DISPLAY_ORIENTATION), labels.reoriented(DISPLAY_ORIENTATION)
    figure = Figure(figsize=(11, 5.5), layout="constrained", facecolor="black")
    for axis, axes in enumerate(figure.subplots(1, 2)):
        index = _fullest_slice(labels.voxels_kji, axis, scheme)
        row_mm, column_mm = np.delete(scan.spacing_kji_mm, axis)
        _draw(axes, scan.voxels_kji.take(index, axis), labels.voxels_kji.take(index, axis), row_mm / column_mm, scheme)
    volumes_ml = scheme.volumes_ml(labels)
    handles = [
        Patch(color=organ.colour_fractions, label=f"{organ.name} {volumes_ml[organ.name]:.0f} ml")
        for organ in scheme.organs
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False, labelcolor="white", fontsize=12)
    with atomic_file(path) as partial:
        figure.savefig(partial, dpi=100)


def _fullest_slice(labels_kji: Array, axis: int, scheme: LabelScheme) -> int:
    in_plane = tuple(other for other in range(3) if other != axis)
    areas = [np.count_nonzero(labels_kji == organ.value, axis=in_plane) for organ in scheme.organs]
    shown = np.sum([np.sqrt(area / max(1, area.max())) for area in areas], axis=0)
    return int(shown.argmax()) if shown.any() else len(shown) // 2


def _draw(axes: "Axes", scan_hu: Array, labels: Array, aspect: float, scheme: LabelScheme) -> None:
    low_hu, high_hu = ABDOMINAL_WINDOW_HU
    axes.imshow(scan_hu, cmap="gray", vmin=low_hu, vmax=high_hu, aspect=aspect, interpolation="bilinear")
    for organ in scheme.organs:
        if (mask := labels == organ.value).any():
            colours = [organ.colour_fractions]
            axes.contourf(mask, [0.5, 1.5], colors=colours, alpha=0.35)
            axes.contour(mask, [0.5], colors=colours, linewidths=1.5)
    axes.text(0.01, 0.5, "R", color="white", transform=axes.transAxes)
    axes.set_axis_off()
