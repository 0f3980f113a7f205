"""A DICOM-SEG as labels. It holds only frames with something on them, so its grid comes from the scan."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from abdomenct.core.body_sides import Guide
from abdomenct.core.deferred import pydicom
from abdomenct.core.enclosure import enclosing_organ
from abdomenct.core.files.dicom.finding import source_uids
from abdomenct.core.files.dicom.grid import (
    POSITION_TOLERANCE,
    SAME_PLACE_MM,
    blank_on,
    blank_volume,
    heights_mm,
    ijk_to_ras,
    planes_of,
)
from abdomenct.core.files.dicom.headers import Plane, frame_count, read_plane
from abdomenct.core.files.dicom.parsing import damaged, frame_fields, parsing, read_dataset
from abdomenct.core.files.dicom.pixels import stored_frames
from abdomenct.core.files.dicom.seg_organs import Segment, read_segment
from abdomenct.core.files.dicom.series import Series
from abdomenct.core.files.limits import UnreadableError, check_voxel_count
from abdomenct.core.files.merging import Structure, Warn, with_structures
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.core.volume import Array, Volume

WRITER_NAME = "abdomenct"

_Painter = Callable[[Sequence[Plane]], Array]


class _OffGridError(UnreadableError):
    def __init__(self) -> None:
        cause = "its frames do not lie on the slices of the scan or labels that it is used with"
        super().__init__(cause, "give the DICOM series that it was drawn on as the scan")


@dataclass(frozen=True)
class Segmentation:
    path: Path
    dataset: pydicom.Dataset
    planes: list[Plane]
    stated_step_mm: float

    def labels_on(
        self, scan: Series | Volume, scheme: LabelScheme, warn: Warn | None = None
    ) -> tuple[Volume, set[Organ]]:
        """The labels on the scan's grid, and the organs that have a segment."""
        with parsing(self.path):
            segments = {int(item.SegmentNumber): read_segment(item, scheme) for item in self.dataset.SegmentSequence}

            def paint(slices: Sequence[Plane]) -> Array:
                return self._paint(slices, segments, scheme, scan.read if isinstance(scan, Series) else scan, warn)

            labels = self._on_series(scan, paint) if isinstance(scan, Series) else self._on_volume(scan, paint)
        pairs = [segment.label for segment in segments.values() if _is_pair(segment, scheme)]
        return labels, scheme.whole_organs([*pairs, *(segment.organ_name for segment in segments.values())])

    def _on_series(self, series: Series, paint: _Painter) -> Volume:
        sources, grid = source_uids(self.dataset), series.grid
        if sources and sources.isdisjoint(found.instance_uid for found in series.slices):
            raise UnreadableError("it was drawn on another series or phase", "give it with that one")
        # Of a resampled series, other programs label the slices as they were acquired.
        if grid.corners_ijk is not None and self.dataset.get("ManufacturerModelName") != WRITER_NAME:
            try:
                return Volume(grid.labels_from(paint(series.slices)), grid.ijk_to_ras)
            except _OffGridError:
                pass
        return self._on_volume(grid.blank, paint)

    def _on_volume(self, scan: Volume, paint: _Painter) -> Volume:
        first = self.planes[0]
        turned = scan.reoriented(
            blank_volume((1, 1, 1), ijk_to_ras(first, first.normal, first.position_lps_mm)).orientation
        )
        gaps_mm = _gaps_mm(self.planes)
        # Thick frames on thin slices would label every second one.
        if gaps_mm.size and min(self.stated_step_mm, gaps_mm.min()) > 1.5 * turned.spacing_kji_mm[0]:
            raise _OffGridError
        return turned.with_voxels(paint(planes_of(turned))).aligned_to(scan)

    def _paint(
        self, slices: Sequence[Plane], segments: dict[int, Segment], scheme: LabelScheme, scan: Guide, warn: Warn | None
    ) -> Array:
        grid, target = blank_on(slices), _Slices(slices)
        places = defaultdict[int, list[tuple[int, Array, Array]]](list)
        for plane, number, mask_ji in self._masks():
            if mask_ji.any() and (number or segments[number].value != 0):  # A label map's 0 is the background.
                with suppress(*([_OffGridError] if segments[number].value == 0 else [])):
                    places[number] += [target.indices_kji(plane, mask_ji)]

        def mask_of(number: int) -> Array:
            mask = np.zeros(grid.voxels_kji.shape, bool)
            for where in places[number]:
                mask[where] = True
            return mask

        name_of_value: dict[int | None, str] = {organ.value: organ.name for organ in scheme.organs}
        drawn = {number: segments[number] for number in places}
        known = {number for number, segment in drawn.items() if segment.value or _is_pair(segment, scheme)}
        structures = (
            Structure(
                name_of_value.get(segment.value, segment.label), f"its segment '{segment.label}'", mask_of(number)
            )
            for number, segment in drawn.items()
            if number in known
        )
        labels = with_structures(grid, structures, scheme, scan, warn)
        for number, segment in drawn.items():
            # Covered by an organ, as a tumour can be, it changes no label.
            if number in known or all(labels.voxels_kji[where].all() for where in places[number]):
                continue
            if segment.value is None:
                cause = f"its segment '{segment.label}' is no organ of the scheme, or its code is another's"
                raise UnreadableError(cause, "rename, recode or remove it")
            if host := enclosing_organ(segment.label, mask_of(number), labels, scheme):
                cause = f"its segment '{segment.label}' lies inside the {host.name}, whose segment leaves it out"
                raise UnreadableError(cause, f"add it to the {host.name}, or remove it")
        return labels.voxels_kji

    def _masks(self) -> Iterator[tuple[Plane, int, Array]]:
        """Each with its segment's number."""
        dataset, kind = self.dataset, self.dataset.SegmentationType
        for frame, (plane, stored_ji) in enumerate(zip(self.planes, stored_frames(dataset, self.path), strict=True)):
            if kind == "LABELMAP":
                numbers = set(np.unique(stored_ji).tolist()) - {dataset.get("PixelPaddingValue", 0)}
                yield from ((plane, number, stored_ji == number) for number in sorted(numbers))
            else:
                number = frame_fields(dataset, frame, "SegmentIdentificationSequence").ReferencedSegmentNumber
                yield plane, number, stored_ji > (dataset.MaximumFractionalValue / 2 if kind == "FRACTIONAL" else 0)


def _is_pair(segment: Segment, scheme: LabelScheme) -> bool:
    return segment.value is None and scheme.pair_of(segment.label) is not None


class _Slices:
    """Finds the voxels that a frame's pixels are, however the frame is cropped, flipped or turned."""

    def __init__(self, slices: Sequence[Plane]) -> None:
        self._slices, self._heights_mm = slices, heights_mm(slices)
        self._normal, self._lps_to_ij = slices[0].normal, np.linalg.pinv(slices[0].axes_lps_mm)
        self._tolerance_mm = POSITION_TOLERANCE * (np.abs(np.diff(self._heights_mm)).min() if len(slices) > 1 else 1)

    def indices_kji(self, frame: Plane, mask_ji: Array) -> tuple[int, Array, Array]:
        k = int(np.abs(self._heights_mm - frame.position_lps_mm @ self._normal).argmin())
        offset_mm = frame.position_lps_mm - self._slices[k].position_lps_mm
        start_ij, turn = np.rint(offset_mm @ self._lps_to_ij), np.rint(frame.axes_lps_mm @ self._lps_to_ij)
        corners_ij = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * frame.size_ji[::-1]
        corners_mm = offset_mm + corners_ij @ frame.axes_lps_mm
        if (
            not np.array_equal(turn @ turn.T, np.eye(2))
            or np.abs(corners_mm @ self._lps_to_ij - (start_ij + corners_ij @ turn)).max() > POSITION_TOLERANCE
            or np.abs(corners_mm @ self._normal).max() > self._tolerance_mm
        ):
            raise _OffGridError
        i, j = (np.argwhere(mask_ji)[:, ::-1] @ turn + start_ij).astype(np.int32).T
        rows, columns = self._slices[k].size_ji
        if min(i.min(), j.min()) < 0 or i.max() >= columns or j.max() >= rows:
            raise _OffGridError
        return k, j, i


def open_segmentation(path: Path) -> Segmentation:
    with parsing(path):
        dataset = read_dataset(path)
        planes = [read_plane(dataset, frame) for frame in range(frame_count(dataset))]
        if "PixelData" not in dataset or not planes:
            raise damaged(path)
        measures = frame_fields(dataset, 0, "PixelMeasuresSequence")
        step_mm = abs(float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 0))
        return Segmentation(path, dataset, planes, step_mm)


def grid_around(segmentations: Sequence[Segmentation]) -> Volume:
    """For want of a scan, the smallest grid that holds all their frames."""
    planes = [plane for segmentation in segmentations for plane in segmentation.planes]
    first, step_mm = planes[0], segmentations[0].stated_step_mm
    gaps_mm = _gaps_mm(planes)
    # Where slices overlap, their thickness is not their step.
    if not step_mm >= SAME_PLACE_MM or (np.abs(gaps_mm / step_mm - np.rint(gaps_mm / step_mm)) > 0.02).any():
        step_mm = gaps_mm.min() if gaps_mm.size else 1
    if gaps_mm.size:  # A rounded step would drift over hundreds of slices.
        step_mm = gaps_mm.sum() / max(1, np.rint(gaps_mm / step_mm).sum())
    axes = np.vstack([first.axes_lps_mm, first.normal * step_mm])
    corners = [
        plane.position_lps_mm + end * (np.array(plane.size_ji[::-1]) - 1) @ plane.axes_lps_mm
        for plane in planes
        for end in (0, 1)
    ]
    corners_ijk = np.rint((np.array(corners) - first.position_lps_mm) @ np.linalg.inv(axes))
    shape_kji = tuple(int(length) + 1 for length in np.ptp(corners_ijk, axis=0)[::-1])
    check_voxel_count(math.prod(shape_kji))
    return blank_volume(shape_kji, ijk_to_ras(first, axes[2], first.position_lps_mm + corners_ijk.min(axis=0) @ axes))


def _gaps_mm(planes: Sequence[Plane]) -> Array:
    gaps_mm = np.diff(np.sort(heights_mm(planes)))
    return np.asarray(gaps_mm[gaps_mm >= SAME_PLACE_MM])
