"""What a person changed in one organ's draft, place by place, and how far from there completion may change it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from abdomenct.core.patches import Patch, absolute, overlap, relative, shape_of, union, with_axis, without_axis
from abdomenct.core.resampling import Box
from abdomenct.core.volume import Array, Volume
from abdomenct.correction.completion.drawn import SliceIndices
from abdomenct.correction.completion.gaps import DrawnSlice
from abdomenct.correction.completion.outlines import plane_depth_mm
from abdomenct.correction.completion.probabilities import HELD

REACH_MM, _REDRAWN_REACH_MM = 20.0, 40.0
_LINK_MM, _LINK_IN_PLANE_MM = 40.0, 4.0  # Changes that meet when grown by this much belong to one correction.
_BRIDGED_RADII = 4.0  # The longest gap between two changes that is bridged, in their radii.
_OUTLINED_SHARE = 0.3
_NEIGHBOURS = np.ones((3, 3, 3))


@dataclass(frozen=True, eq=False)
class Correction:
    changes: Patch  # 1 where the person added the organ, and -1 where they removed it.
    slices: list[list[DrawnSlice]]  # For each axis, those that show the organ's true outline here.

    def applied(self, slabs: list[Patch], draft: Volume, value: int, is_drafted: bool) -> list[Patch]:
        """The organ's log-odds where they continue the person's changes, and NaN wherever the draft is to stay.

        A drafted organ grows only near added voxels, and shrinks only near removed ones.
        """
        if (box := union(slab.box for slab in slabs)) is None:
            return []
        log_odds = np.full(shape_of(box), np.nan, np.float32)
        for slab in slabs:
            log_odds[relative(slab.box, box)] = slab.values
        changes, labels, spacing_mm = self.changes.within(box, 0), draft.voxels_kji[box], draft.spacing_kji_mm
        added = changes > 0
        if is_drafted:
            gained = self._continuing((log_odds > 0) & (labels != value), added, box, spacing_mm)
            lost = self._continuing((log_odds <= 0) & (labels == value), changes < 0, box, spacing_mm)
            log_odds[~(gained | lost)] = np.nan
        # Where the person painted over another organ, its draft has no hold on the voxels around.
        for rival in set(np.unique(labels[added])) - {0}:
            taken, claimed = added & (labels == rival), (log_odds > 0) & (labels == rival)
            log_odds[self._continuing(claimed, taken, box, spacing_mm)] += HELD
        return [Patch(box, log_odds)]

    def _continuing(self, proposed: Array, changed: Array, box: Box, spacing_mm: Array) -> Array:
        """The proposed voxels that are near changed ones and connected to them, or between redrawn slices."""
        if not (changed.any() and proposed.any()):
            return np.zeros_like(changed)
        kept = _near(proposed, self._bridged(changed, box, spacing_mm), spacing_mm, REACH_MM)
        components, count = ndimage.label(kept | changed, _NEIGHBOURS)
        is_joined = np.zeros(count + 1, bool)
        is_joined[components[changed]] = True
        kept[kept] = is_joined[components[kept]]
        for axis, slices in enumerate(self.slices):
            if redrawn := [drawn.index for drawn in slices if self._is_redrawn(axis, drawn)]:
                indices = np.ogrid[box][axis]
                between = proposed & ~kept & (slices[0].index < indices) & (indices < slices[-1].index)
                kept |= _near(between, changed & np.isin(indices, redrawn), spacing_mm, _REDRAWN_REACH_MM)
        return kept

    def _is_redrawn(self, axis: int, drawn: DrawnSlice) -> bool:
        """Whether most of the outline was moved, inwards and outwards. Then the draft is off all round."""
        if not (mask := drawn.outline.mask):
            return False
        signs = self.changes.within(with_axis(mask.box, axis, slice(drawn.index, drawn.index + 1)), 0).squeeze(axis)
        rim = mask.values & ~ndimage.binary_erosion(mask.values)
        return bool(signs.min() < 0 < signs.max() and ndimage.maximum_filter(signs != 0, 3)[rim].mean() > 0.5)

    def _bridged(self, changed: Array, box: Box, spacing_mm: Array) -> Array:
        """With the columns between large changes on two slices, whose middle would otherwise be out of reach."""
        bridged = changed.copy()
        for axis, slices in enumerate(self.slices):
            planes, plane_mm = np.moveaxis(changed, axis, 0), np.delete(spacing_mm, axis)
            indices = [drawn.index - box[axis].start for drawn in slices]
            for first, last in itertools.pairwise(index for index in indices if 0 <= index < len(planes)):
                if (length_mm := (last - first) * spacing_mm[axis]) > REACH_MM:
                    depths_mm = [plane_depth_mm(planes[index], plane_mm) for index in (first, last)]
                    np.moveaxis(bridged, axis, 0)[first:last] |= _BRIDGED_RADII * np.minimum(*depths_mm) >= length_mm
        return bridged


def changes_to(draft: Patch | None, slices: list[list[DrawnSlice]], strokes: Patch | None, region: Box) -> Patch | None:
    """1 where drawn slices or scribbles add to an organ's draft in the region, and -1 where they take from it."""
    drawn_boxes = (
        with_axis(drawn.outline.box, axis, slice(drawn.index, drawn.index + 1))
        for axis, drawn in _each(slices)
        if drawn.outline.box
    )
    box = union([*drawn_boxes, *(patch.box for patch in (draft, strokes) if patch)])
    if not (box := box and overlap(box, region)):
        return None
    drafted = (draft.within(box, False) if draft else np.zeros(shape_of(box), bool)).view(np.int8)
    said = drafted.copy()
    for axis, drawn in _each(slices):
        if box[axis].start <= drawn.index < box[axis].stop:
            mask = drawn.outline.mask
            plane = mask.within(without_axis(box, axis), False) if mask else 0
            np.moveaxis(said, axis, 0)[drawn.index - box[axis].start] = plane
    if strokes:
        signs = strokes.within(box, 0)
        np.copyto(said, signs > 0, where=signs != 0)
    return Patch(box, said - drafted).trimmed()


def corrections_in(
    changes: Patch, slices: list[list[DrawnSlice]], stroked: SliceIndices, spacing_mm: Array
) -> Iterator[Correction]:
    """A slice that is only ``stroked`` counts for the correction that was outlined on it, and for no other."""
    if not any(stroked):
        yield Correction(changes, slices)
        return
    changed = changes.values != 0
    linked = changed.copy()
    for axis, drawn in _each(slices):
        if 0 <= (index := drawn.index - changes.box[axis].start) < changed.shape[axis]:
            sizes = 2 * np.ceil(_LINK_IN_PLANE_MM / np.delete(spacing_mm, axis)).astype(int) + 1
            steps = int(_LINK_MM / spacing_mm[axis])
            grown = ndimage.maximum_filter(changed.take(index, axis), sizes)
            np.moveaxis(linked, axis, 0)[max(0, index - steps) : index + steps + 1] |= grown
    places = ndimage.label(linked)[0] * changed
    for number, box in enumerate(ndimage.find_objects(places), 1):
        if box:
            own = Patch(absolute(box, changes.box), changes.values[box] * (places[box] == number))
            counted = [
                [
                    drawn
                    for drawn in slices[axis]
                    if drawn.index not in stroked[axis] or _outlines(own, axis, drawn.index)
                ]
                for axis in range(3)
            ]
            yield Correction(own, counted)
            # What was changed on the other slices may outline a second error, which only lies close to this one.
            others = own.values.copy()
            for axis, drawn in _each(counted):
                if 0 <= (index := drawn.index - own.box[axis].start) < others.shape[axis]:
                    np.moveaxis(others, axis, 0)[index] = 0
            if (others != own.values).any() and (rest := Patch(own.box, others).trimmed()):
                yield from corrections_in(rest, slices, stroked, spacing_mm)


def _outlines(changes: Patch, axis: int, index: int) -> bool:
    """Whether the slice was changed here, and by more than a stroke through what was changed before and after it."""
    planes, index = np.moveaxis(changes.values != 0, axis, 0), index - changes.box[axis].start
    if not (0 <= index < len(planes) and planes[index].any()):
        return False
    expected = planes[:index].any(axis=0) & planes[index + 1 :].any(axis=0)
    return bool(np.count_nonzero(planes[index] & expected) >= _OUTLINED_SHARE * np.count_nonzero(expected))


def _near(voxels: Array, targets: Array, spacing_mm: Array, reach_mm: float) -> Array:
    """Those of the voxels that lie within reach of a target."""
    near, asked = voxels & targets, np.nonzero(voxels & ~targets)
    if targets.any() and asked[0].size:
        tree = KDTree(np.argwhere(targets) * spacing_mm, leafsize=32, balanced_tree=False)
        near[asked] = np.isfinite(tree.query(np.transpose(asked) * spacing_mm, distance_upper_bound=reach_mm)[0])
    return np.asarray(near)


def _each(slices: Sequence[Sequence[DrawnSlice]]) -> Iterator[tuple[int, DrawnSlice]]:
    return ((axis, drawn) for axis, along_axis in enumerate(slices) for drawn in along_axis)
