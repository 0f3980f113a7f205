"""An RT Structure Set as labels. It holds only contours, so its grid comes from the scan."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from abdomenct.core.body_sides import Guide
from abdomenct.core.contours import filled
from abdomenct.core.deferred import pydicom
from abdomenct.core.enclosure import enclosing_organ
from abdomenct.core.files.dicom.finding import listed_images, source_uids
from abdomenct.core.files.dicom.grid import blank_on, heights_mm, planes_of
from abdomenct.core.files.dicom.headers import Plane
from abdomenct.core.files.dicom.parsing import parsing, read_dataset
from abdomenct.core.files.dicom.rt_organs import Roi, read_rois
from abdomenct.core.files.dicom.seg_reading import WRITER_NAME
from abdomenct.core.files.dicom.series import Series
from abdomenct.core.files.limits import UnreadableError
from abdomenct.core.files.merging import Structure, Warn, ignore, is_small_overlap, with_structures
from abdomenct.core.files.names import some_of
from abdomenct.core.scheme import LabelScheme, Organ, is_lesion, name_key
from abdomenct.core.volume import RAS_TO_LPS, Array, Volume

_OFF_SLICE = 0.25  # As a share of the step between slices. Planning systems round heights to a tenth of a millimetre.
_FEWEST_SPARSE_SLICES = 3


class _OffGridError(UnreadableError):
    def __init__(self, roi: Roi) -> None:
        cause = f"the contours of '{roi.name}' do not lie on the slices of the scan or labels that it is used with"
        super().__init__(cause, "give the DICOM series that it was drawn on as the scan")


@dataclass(frozen=True)
class StructureSet:
    path: Path
    dataset: pydicom.Dataset

    @property
    def _is_own(self) -> bool:
        return bool(self.dataset.get("ManufacturerModelName") == WRITER_NAME)

    def labels_on(
        self, scan: Series | Volume, scheme: LabelScheme, warn: Warn | None = None
    ) -> tuple[Volume, set[Organ]]:
        """The labels on the scan's grid, and the organs that it speaks of."""
        with parsing(self.path):
            # A clinic's template lists organs that nobody has contoured. Only in our own is such an organ absent.
            rois = [roi for roi in read_rois(self.dataset, scheme) if roi.contours or self._is_own]
            if not any(roi.organ_name for roi in rois):
                listed = some_of([roi.name for roi in rois]) or "there are none"
                cause = f"none of its contoured ROIs ({listed}) is an organ of the scheme {scheme.name}"
                raise UnreadableError(cause, "rename them, or choose another scheme")
            if isinstance(scan, Series):
                sources = source_uids(self.dataset)
                if sources and all(sources.isdisjoint(found.uids) for found in scan.slices):
                    raise UnreadableError("it was drawn on another series or phase", "give it with that one")
                on_slices = self._paint(rois, scan.slices, scheme, scan.read, warn)
                labels = Volume(scan.grid.labels_from(on_slices), scan.grid.ijk_to_ras)
            else:
                turned = _with_slices_along(scan, rois)
                labels = turned.with_voxels(self._paint(rois, planes_of(turned), scheme, scan, warn)).aligned_to(scan)
        if warn and (others := [roi.name for roi in rois if not roi.organ_name]):
            warn(f"These ROIs are no organs of the scheme, and are left out: {some_of(others, 30)}.")
        return labels, scheme.whole_organs([roi.whole_name for roi in rois if roi.organ_name])

    def _paint(
        self, rois: list[Roi], slices: Sequence[Plane], scheme: LabelScheme, scan: Guide, warn: Warn | None
    ) -> Array:
        labels = with_structures(blank_on(slices), self._structures(rois, slices, warn), scheme, scan, warn)
        for roi in (roi for roi in rois if roi.may_be_lesion and not roi.organ_name):
            if host := enclosing_organ(roi.name, _mask(roi, slices, must_fit=False), labels, scheme):
                cause = f"its ROI '{roi.name}' lies inside the {host.name}, whose contours leave it out"
                raise UnreadableError(cause, f"rename it '{host.name} tumour', or remove it")
        return labels.voxels_kji

    def _structures(self, rois: list[Roi], slices: Sequence[Plane], warn: Warn | None) -> Iterator[Structure]:
        # On a grid with more slices than its series has, every structure set has gaps.
        is_whole = self._is_own and len(listed_images(self.dataset)) == len(slices)
        keys, masks = Counter(name_key(roi.name) for roi in rois), dict[frozenset[str], Array]()
        for roi in (roi for roi in rois if roi.organ_name):
            mask_kji = _mask(roi, slices, must_fit=True)
            if not is_whole:
                _check_gaps(roi, mask_kji, None if self._is_own else warn or ignore)
            if keys[key := name_key(roi.name)] > 1 and not is_lesion(roi.name):
                earlier = masks.setdefault(key, mask_kji)
                if not (np.array_equal(earlier, mask_kji) or is_small_overlap(earlier & mask_kji, earlier, mask_kji)):
                    raise UnreadableError(f"it has two different ROIs named '{roi.name}'", "rename or remove one")
            yield Structure(roi.organ_name, f"its ROI '{roi.name}'", mask_kji)


def _check_gaps(roi: Roi, mask_kji: Array, warn: Warn | None) -> None:
    """Without a listener to ``warn``, even a single gap is refused."""
    drawn_k = np.flatnonzero(mask_kji.any(axis=(1, 2)))
    # Separate lesions, or two kidneys at different heights, do not go on in the same place.
    is_gap = np.array(
        [above - below > 1 and _are_alike(mask_kji[below], mask_kji[above]) for below, above in pairwise(drawn_k)], bool
    )
    is_sparse = len(drawn_k) >= _FEWEST_SPARSE_SLICES and np.median(np.diff(drawn_k)) > 1
    if is_sparse or (is_gap[1:] & is_gap[:-1]).any() or (is_gap.any() and not warn):
        cause = f"its ROI '{roi.name}' has contours on only some of the slices that it spans"
        raise UnreadableError(cause, "interpolate them in the planning system, or give the series it was drawn on")
    if warn and is_gap.any():
        warn(f"The ROI '{roi.name}' has no contour on a slice in its middle, so its label has a gap there.")


def _are_alike(first_ji: Array, second_ji: Array) -> bool:
    """By a DSC of over a half."""
    return bool(4 * np.count_nonzero(first_ji & second_ji) > np.count_nonzero(first_ji) + np.count_nonzero(second_ji))


def open_structure_set(path: Path) -> StructureSet:
    with parsing(path):
        return StructureSet(path, read_dataset(path))


def _mask(roi: Roi, slices: Sequence[Plane], must_fit: bool) -> Array:
    first, slices_mm = slices[0], heights_mm(slices)
    normal, lps_to_ij = first.normal, np.linalg.pinv(first.axes_lps_mm)
    tolerance_mm = _OFF_SLICE * (np.abs(np.diff(slices_mm)).min() if slices[1:] else 1)
    polygons = defaultdict[int, list[Array]](list)
    for points_lps_mm in roi.points_lps_mm():
        points_mm = points_lps_mm @ normal
        k = int(np.abs(slices_mm - points_mm.mean()).argmin())
        polygon_ij = (points_lps_mm - slices[k].position_lps_mm) @ lps_to_ij
        middle_ij = (polygon_ij.min(axis=0) + polygon_ij.max(axis=0)) / 2
        is_in_view = (middle_ij > -1).all() and (middle_ij < first.size_ji[::-1]).all()
        # A contour far larger than the slice is damaged.
        is_in_view &= np.ptp(polygon_ij, axis=0).max() < 4 * max(first.size_ji)
        if is_in_view and np.abs(points_mm - slices_mm[k]).max() <= tolerance_mm:
            polygons[k].append(polygon_ij)
        elif must_fit:
            raise _OffGridError(roi)
    mask_kji = np.zeros((len(slices), *first.size_ji), bool)
    for k, polygons_ij in polygons.items():
        mask_kji[k] = filled(polygons_ij, first.size_ji, roi.is_xor)
    return mask_kji


def _with_slices_along(scan: Volume, rois: list[Roi]) -> Volume:
    """The scan in the voxel order whose slices the contours lie in."""
    contours = next((roi.points_lps_mm() for roi in rois if roi.organ_name and roi.contours), [])
    lps_to_ijk = np.linalg.inv(RAS_TO_LPS @ scan.ijk_to_ras)[:3, :3]
    extents_ijk = sum((np.ptp(points @ lps_to_ijk.T, axis=0) for points in contours), np.zeros(3))
    across, letters = int(extents_ijk.argmin()), scan.orientation
    return scan.reoriented(letters[:across] + letters[across + 1 :] + letters[across])
