"""A whole case on one page: axial slices from the top down, with the labels' outlines and a ring round each place."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from abdomenct.core.colours import Rgb
from abdomenct.core.resampling import bounding_box, grown_box, whole_box
from abdomenct.core.volume import Array, Volume
from abdomenct.screening.features import PointRas, point_at
from abdomenct.screening.places.place import Place

_ORIENTATION = "LPI"  # Every slice is the right way up, with the patient's right on the left.
_MARGIN_MM = 25.0  # What the labels miss lies beyond them.
_FEWEST_TILES = 20
_GAP_PX = 2


class ContactSheet:
    """``rgb`` is indexed by row and column, and is at most ``size_px`` (width, height)."""

    def __init__(
        self,
        scan: Volume,
        labels: Volume,
        colours: Mapping[int, Rgb],
        places: Sequence[Place],
        size_px: tuple[int, int],
        window_hu: tuple[float, float],
    ) -> None:
        self._scan, labels_kji = scan.reoriented(_ORIENTATION), labels.reoriented(_ORIENTATION).voxels_kji
        spacing_mm, shape = self._scan.spacing_kji_mm, labels_kji.shape
        self._box = grown_box(bounding_box(labels_kji) or whole_box(shape), _MARGIN_MM / spacing_mm, shape)
        slice_count, height_mm, width_mm = np.array([part.stop - part.start for part in self._box]) * [
            1,
            *spacing_mm[1:],
        ]
        self._columns, rows, self._px_per_mm = _best_grid(size_px, width_mm, height_mm, int(slice_count))
        self._tile_px = max(1, int(height_mm * self._px_per_mm)), max(1, int(width_mm * self._px_per_mm))
        self.slices_k = self._chosen_slices(min(self._columns * rows, int(slice_count)), places)
        self._rings = [(place, self._tile_of(place)) for place in places]
        self.rgb = np.zeros(
            (rows * (self._tile_px[0] + _GAP_PX), self._columns * (self._tile_px[1] + _GAP_PX), 3), np.uint8
        )
        palette = np.array([colours.get(value, (200, 200, 200)) for value in range(256)], np.uint8)
        for tile in range(len(self.slices_k)):
            row, column = (
                index * (size + _GAP_PX) for index, size in zip(divmod(tile, self._columns), self._tile_px, strict=True)
            )
            drawn = self._draw(tile, labels_kji, palette, window_hu)
            self.rgb[row : row + len(drawn), column : column + drawn.shape[1]] = drawn

    def at(self, x_px: float, y_px: float) -> tuple[PointRas, Place | None] | None:
        """The point under a pixel, and the place in whose ring it lies. None beside the slices."""
        (row, down_px), (column, across_px) = (
            divmod(y_px, self._tile_px[0] + _GAP_PX),
            divmod(x_px, self._tile_px[1] + _GAP_PX),
        )
        tile = int(row * self._columns + column)
        if not (0 <= column < self._columns and 0 <= tile < len(self.slices_k)):
            return None
        voxel_ji = self._voxels_ji(np.array(down_px), np.array(across_px))
        ringed = (place for place, own in self._rings if own == tile and self._beyond_ring_px(place, voxel_ji) <= 0)
        return point_at(self._scan, np.array([self.slices_k[tile], *voxel_ji])), next(ringed, None)

    def _chosen_slices(self, count: int, places: Sequence[Place]) -> list[int]:
        """Evenly spaced, but the one nearest to a place moves onto it."""
        even_k = np.rint(np.linspace(self._box[0].start, self._box[0].stop - 1, count)).astype(int)
        slices_k = even_k.copy()
        for place in reversed(places):
            k = place.voxel_kji(self._scan)[0]
            slices_k[np.abs(even_k - k).argmin()] = k
        return list(slices_k.tolist())

    def _tile_of(self, place: Place) -> int:
        return int(np.abs(np.subtract(self.slices_k, place.voxel_kji(self._scan)[0])).argmin())

    def _voxels_ji(self, down_px: Array, across_px: Array) -> list[Array]:
        return [
            part.start - 0.5 + (pixels + 0.5) / (self._px_per_mm * spacing_mm)
            for part, pixels, spacing_mm in zip(
                self._box[1:], (down_px, across_px), self._scan.spacing_kji_mm[1:], strict=True
            )
        ]

    def _beyond_ring_px(self, place: Place, voxels_ji: list[Array]) -> Array:
        _, j, i = place.voxel_kji(self._scan)
        _, row_mm, column_mm = self._scan.spacing_kji_mm
        apart_mm = np.hypot((voxels_ji[0] - j) * row_mm, (voxels_ji[1] - i) * column_mm)
        return np.asarray((apart_mm - place.ring_mm) * self._px_per_mm)

    def _draw(self, tile: int, labels_kji: Array, palette: Array, window_hu: tuple[float, float]) -> Array:
        k, voxels_ji = self.slices_k[tile], self._voxels_ji(*np.indices(self._tile_px))
        hu = ndimage.map_coordinates(self._scan.voxels_kji[k].astype(np.float32), voxels_ji, order=1, mode="nearest")
        rgb = np.repeat(
            np.interp(np.nan_to_num(hu, nan=window_hu[0]), window_hu, (0, 255)).astype(np.uint8)[..., None], 3, 2
        )
        values = ndimage.map_coordinates(labels_kji[k], voxels_ji, order=0, mode="nearest")
        outline = (values > 0) & (ndimage.minimum_filter(values, 3) != ndimage.maximum_filter(values, 3))
        rgb[outline] = palette[values[outline]]
        for place in (place for place, own in self._rings if own == tile):
            rgb[np.abs(self._beyond_ring_px(place, voxels_ji)) < 0.8] = 255
        return rgb


def _best_grid(size_px: tuple[int, int], width_mm: float, height_mm: float, slice_count: int) -> tuple[int, int, float]:
    """The columns, the rows and the pixels per millimetre with which enough slices are largest."""
    wanted, (width_px, height_px) = min(_FEWEST_TILES, slice_count), size_px

    def scale(columns: int) -> float:
        rows = math.ceil(wanted / columns)
        return max(1e-3, min((width_px // columns - _GAP_PX) / width_mm, (height_px // rows - _GAP_PX) / height_mm))

    best = max(range(1, wanted + 1), key=scale)
    columns = max(best, width_px // (int(width_mm * scale(best)) + _GAP_PX))
    rows = max(1, height_px // (int(height_mm * scale(best)) + _GAP_PX))
    return columns, min(rows, math.ceil(slice_count / columns)), scale(best)
