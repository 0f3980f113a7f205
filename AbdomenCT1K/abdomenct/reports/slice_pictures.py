"""Outlines on one slice of a scan. Pillow draws them in a tenth of matplotlib's time, and is quicker to import."""

import base64
import io
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from abdomenct.core.resampling import bounding_box, whole_box
from abdomenct.core.volume import Array
from abdomenct.reports.overlay import ABDOMINAL_WINDOW_HU
from abdomenct.reports.worst_cases import AxialSlice

REFERENCE_COLOUR, PREDICTED_COLOUR, NOT_ANNOTATED_COLOUR = "#ffd91a", "#29c5ff", "#9b59b6"
_RING_COLOUR = "#ff4d4d"
_NARROWEST_VIEW_MM, _VIEW_MARGIN_MM = 140, 40
_SIZE_PX, _RING_RADIUS_PX = 440, 21
_FINE = 2  # Lines are drawn this many times as large, which smooths them.
_INSIDE = [0] * 128 + [255] * 128
_ON_BORDER = [0] + [255] * 254 + [0]


def slice_picture(axial: AxialSlice, place: tuple[int, int] | None = None) -> str:
    """A data URI of both outlines on the scan, in a square view around them. A ring marks ``place`` (row, column)."""
    in_view = axial.reference | axial.predicted
    if place:
        in_view[place] = True
    view = _View(in_view, axial.spacing_mm)
    low_hu, high_hu = ABDOMINAL_WINDOW_HU
    picture = view.of((axial.scan_hu.astype(np.float32) - low_hu) / (high_hu - low_hu), _SIZE_PX).convert("RGB")
    if axial.not_annotated.any():
        picture.paste(NOT_ANNOTATED_COLOUR, mask=view.of(0.35 * axial.not_annotated, _SIZE_PX))
    for mask, colour, reach in ((axial.reference, REFERENCE_COLOUR, 3), (axial.predicted, PREDICTED_COLOUR, 1.5)):
        if mask.any():
            inside = view.of(mask, _FINE * _SIZE_PX).point(_INSIDE)
            picture.paste(colour, mask=inside.filter(ImageFilter.BoxBlur(reach)).point(_ON_BORDER).reduce(_FINE))
    if place:
        ring, (x, y) = Image.new("L", (_FINE * _SIZE_PX,) * 2), _FINE * _SIZE_PX * view.share_xy(place)
        radius = _FINE * _RING_RADIUS_PX
        ImageDraw.Draw(ring).ellipse((x - radius, y - radius, x + radius, y + radius), outline=255, width=2 * _FINE)
        picture.paste(_RING_COLOUR, mask=ring.reduce(_FINE))
    font = ImageFont.load_default(20)
    ImageDraw.Draw(picture).text((9, _SIZE_PX // 2 - 16), "R", "white", font, stroke_width=2, stroke_fill="black")
    jpeg = io.BytesIO()
    picture.save(jpeg, "jpeg", quality=88, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"


class _View:
    """A square in millimetres around a mask, or around the whole slice if the mask is empty."""

    def __init__(self, mask: Array, spacing_mm: tuple[float, float]) -> None:
        box = bounding_box(mask) or whole_box(mask.shape)
        starts, stops = np.array([(part.start, part.stop) for part in box]).T
        width_mm = max(_NARROWEST_VIEW_MM, ((stops - starts) * spacing_mm).max() + _VIEW_MARGIN_MM)
        self._size_xy = (width_mm / np.array(spacing_mm))[::-1]
        self._corner_xy = (starts + stops)[::-1] / 2 - self._size_xy / 2

    def share_xy(self, place: tuple[int, int]) -> Array:
        """How far across and down the view a pixel's centre lies."""
        return np.asarray((np.add(place[::-1], 0.5) - self._corner_xy) / self._size_xy)

    def of(self, shares: Array, size_px: int) -> Image.Image:
        """From 0 for black to 1 for white. Beyond the slice it is black, which closes an outline at the edge."""
        whole = Image.fromarray(np.rint(255 * shares.astype(np.float32).clip(0, 1)).astype(np.uint8))
        left, top = map(math.floor, self._corner_xy)
        right, bottom = (math.ceil(end) + 1 for end in self._corner_xy + self._size_xy)
        x, y = self._corner_xy - (left, top)
        box = x, y, x + self._size_xy[0], y + self._size_xy[1]
        return whole.crop((left, top, right, bottom)).resize((size_px, size_px), Image.Resampling.BILINEAR, box)
