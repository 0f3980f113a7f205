"""Which slices a person has drawn, as plain data: ``{"liver": {"k": [20, 35], "j": [240]}}``.

The letters are the axes of ``Volume.voxels_kji``, in that order. A drawn slice may be empty of the organ.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy import ndimage

from abdomenct.core.patches import patch_of_value, without_axis
from abdomenct.core.resampling import Box, bounding_box, whole_box
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme, Organ
from abdomenct.core.slicewise import by_slice
from abdomenct.core.volume import Array, Volume

AXES = ("k", "j", "i")
Drawn = Mapping[str, Mapping[str, Sequence[int]]]
SliceIndices = tuple[tuple[int, ...], ...]  # Sorted, along k, j and i.


def slices_by_organ(drawn: Drawn, scheme: LabelScheme, shape_kji: tuple[int, ...]) -> dict[Organ, SliceIndices]:
    """Every organ of the scheme. Raises ValueError for a name, an axis or a slice that does not exist."""
    if unknown := set(drawn) - {organ.name for organ in scheme.organs}:
        raise ValueError(f"{min(unknown)} is no organ of the scheme {scheme.name}")
    for name, by_axis in drawn.items():
        for axis, indices in by_axis.items():
            if axis not in AXES:
                raise ValueError(f"the axis {axis!r} of {name} is not one of {', '.join(AXES)}")
            if outside := [index for index in indices if index not in range(shape_kji[AXES.index(axis)])]:
                raise ValueError(f"the scan has no slice {outside[0]} along {axis}, as listed for {name}")
    return {
        organ: tuple(tuple(sorted({int(index) for index in drawn.get(organ.name, {}).get(axis, ())})) for axis in AXES)
        for organ in scheme.organs
    }


def annotated_slices(labels: Volume, organs: Sequence[Organ]) -> tuple[Drawn, Array | None]:
    """From labels that hold 255: the slices with none of it, and a mask of any other annotated voxels."""
    scribbles_kji = by_slice(lambda plane: plane != NOT_ANNOTATED, labels.voxels_kji)
    whole = [np.zeros(0, int)] * 3
    if box := bounding_box(scribbles_kji):
        annotated = scribbles_kji[box]
        for axis in range(3):
            if without_axis(box, axis) == without_axis(whole_box(scribbles_kji.shape), axis):
                whole[axis] = np.flatnonzero(np.moveaxis(annotated, axis, 0).all(axis=(1, 2))) + box[axis].start
    for axis, indices in enumerate(whole):
        np.moveaxis(scribbles_kji, axis, 0)[indices] = False
    return {organ.name: _named(whole) for organ in organs}, scribbles_kji if scribbles_kji.any() else None


def painted_slices(labels: Volume, organs: Sequence[Organ]) -> Drawn:
    """From labels without 255: for each organ, the slices that explain its voxels."""
    drawn = {}
    for organ in organs:
        if mask := patch_of_value(labels.voxels_kji, organ.value):
            drawn[organ.name] = slices_in_scan(_named(_explaining_slices(mask.values, labels.spacing_kji_mm)), mask.box)
    return drawn


def slices_in_scan(slices: Mapping[str, Sequence[int]], box: Box) -> dict[str, list[int]]:
    """From their indices within a box of it."""
    return {axis: [index + box[AXES.index(axis)].start for index in indices] for axis, indices in slices.items()}


def slice_of(voxels_kji: Array, axis: int, index: int) -> Array:
    """A view. ``take`` would first copy the whole of a volume that was turned to its scan's voxel order."""
    return np.asarray(np.moveaxis(voxels_kji, axis, 0)[index])


def merged_slices(first: Drawn, second: Drawn) -> Drawn:
    """Each organ's slices in either."""
    return {
        name: _named(
            [np.unique([*first.get(name, {}).get(axis, ()), *second.get(name, {}).get(axis, ())]) for axis in AXES]
        )
        for name in {**first, **second}
    }


def planes_mask(all_slices: Iterable[Mapping[str, Sequence[int]]], shape_kji: tuple[int, ...]) -> Array:
    """The voxels that lie on any of these slices."""
    planes = np.zeros(shape_kji, bool)
    for slices in all_slices:
        for axis, indices in slices.items():
            np.moveaxis(planes, AXES.index(axis), 0)[list(indices)] = True
    return planes


def _explaining_slices(mask: Array, spacing_mm: Array) -> list[Array]:
    """Takes the axis that explains most for each slice, then explains what is left in the same way."""
    left, found = mask.copy(), [np.zeros(size, bool) for size in mask.shape]
    while left.any():
        # A slice cuts those of other axes in lines. Only where it was drawn on does it hold an area.
        areas = [
            ndimage.minimum_filter(left, np.where(np.arange(3) == axis, 1, 3), mode="constant") for axis in range(3)
        ]
        is_speck = not any(area.any() for area in areas)
        holds = [sections(left if is_speck else area, axis) > 0 for axis, area in enumerate(areas)]
        explained = [sections(left, axis)[held].sum() for axis, held in enumerate(holds)]
        axis = max(range(3), key=lambda along: (explained[along] / max(1, holds[along].sum()), spacing_mm[along]))
        found[axis] |= holds[axis]
        np.moveaxis(left, axis, 0)[holds[axis]] = False
    return [np.flatnonzero(held) for held in found]


def _named(indices_kji: Sequence[Array]) -> dict[str, list[int]]:
    return {axis: indices.tolist() for axis, indices in zip(AXES, indices_kji, strict=True) if len(indices)}


def sections(mask: Array, axis: int) -> Array:
    """The mask's voxels on each slice along the axis."""
    return np.asarray(np.count_nonzero(mask, axis=tuple({0, 1, 2} - {axis})))
