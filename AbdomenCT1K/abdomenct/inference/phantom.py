"""A generated portal-phase abdomen, for the demo and the doctor where no real scan is at hand.

Places are RAS millimetres from the middle of the body at the level of the pancreas.
"""

import itertools

import numpy as np
from scipy import ndimage

from abdomenct.core.resampling import axis_weights, resample, whole_box
from abdomenct.core.volume import Array, Volume

_SPACING_MM = 2.5
_SHAPE_KJI = (108, 112, 144)
_LIVER, _KIDNEY, _SPLEEN, _PANCREAS = 1, 2, 3, 4
_AIR_HU, _FAT_HU, _MUSCLE_HU, _BLOOD_HU = -1000, -100, 55, 175

Point = tuple[float, float, float]


class _Body:
    """Paints shapes over one another. A shape is an array that is negative inside, roughly in millimetres."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        # A smooth warp takes the geometric look off every shape at once.
        self.z, self.y, self.x = (
            (index - (size - 1) / 2) * _SPACING_MM + self.texture(10, 2.0)
            for index, size in zip(np.indices(_SHAPE_KJI, np.float32), _SHAPE_KJI, strict=True)
        )
        self.scan_hu = np.full(_SHAPE_KJI, _AIR_HU, np.float32)
        self.labels = np.zeros(_SHAPE_KJI, np.uint8)

    def texture(self, grain_voxels: float, strength: float) -> Array:
        knots = self.random.normal(0, strength, [int(size / grain_voxels) + 2 for size in _SHAPE_KJI])
        weights = [axis_weights(*sizes, order=3) for sizes in zip(knots.shape, _SHAPE_KJI, strict=True)]
        return np.asarray(resample(knots, weights, whole_box(_SHAPE_KJI)))

    def blob(self, centre: Point, radii: Point) -> Array:
        squares = (
            ((axis - mid) / radius) ** 2
            for axis, mid, radius in zip((self.x, self.y, self.z), centre, radii, strict=True)
        )
        return np.asarray((np.sqrt(sum(squares)) - 1) * min(radii))

    def column(self, x: float, y: float, radius_x: float, radius_y: float) -> Array:
        return self.blob((x, y, 0), (radius_x, radius_y, 1e4))

    def tube(self, *stations: tuple[Point, float]) -> Array:
        """Through points, with a radius at each."""
        shape = np.full(_SHAPE_KJI, np.inf, np.float32)
        for (start, start_radius), (end, end_radius) in itertools.pairwise(stations):
            offsets = [axis - origin for axis, origin in zip((self.x, self.y, self.z), start, strict=True)]
            course = [last - first for first, last in zip(start, end, strict=True)]
            along = np.clip(sum(map(np.multiply, offsets, course)) / sum(part**2 for part in course), 0, 1)
            apart = np.sqrt(sum((offset - along * part) ** 2 for offset, part in zip(offsets, course, strict=True)))
            shape = np.minimum(shape, apart - start_radius - along * (end_radius - start_radius))
        return shape

    def paint(self, shape: Array, hu: float | Array, label: int | None = 0) -> None:
        """A label of None keeps the one beneath, as for a vessel inside an organ."""
        np.copyto(self.scan_hu, hu, where=shape < 0)
        if label is not None:
            self.labels[shape < 0] = label


def make_phantom(seed: int = 0) -> tuple[Volume, Volume]:
    """A scan, and its true labels in the default scheme."""
    body = _Body(np.random.default_rng(seed))
    cavity = _paint_wall(body)
    _paint_liver_and_spleen(body, cavity)
    _paint_gut(body)
    _paint_kidneys_and_pancreas(body)
    _paint_spine_and_vessels(body)
    scan_hu = ndimage.gaussian_filter(body.scan_hu, 0.6) + body.random.normal(0, 8, _SHAPE_KJI)
    ijk_to_ras = np.diag([_SPACING_MM] * 3 + [1.0])
    ijk_to_ras[:3, 3] = -(np.array(_SHAPE_KJI[::-1]) - 1) / 2 * _SPACING_MM
    return Volume(scan_hu.round().astype(np.int16), ijk_to_ras), Volume(body.labels, ijk_to_ras)


def _paint_wall(body: _Body) -> Array:
    """Skin, muscle, ribs and lung bases. Returns the cavity under the diaphragm."""
    skin = body.column(0, 0, 170, 125)
    body.paint(skin, _FAT_HU)
    body.paint(skin + 14, _MUSCLE_HU)
    ribs = np.maximum(np.abs(skin + 24) - 4, np.abs((body.z + 0.5 * body.y) % 30 - 15) - 6)
    body.paint(np.maximum(ribs, 0.5 * body.y - 30 - body.z), 500)
    body.paint(skin + 29, _FAT_HU + body.texture(2, 12))
    domes = np.minimum(body.blob((55, 0, -10), (115, 125, 125)), body.blob((-55, 0, -20), (115, 125, 125)))
    body.paint(np.maximum.reduce([skin + 29, -domes, 30 - body.z]), -820)
    body.paint(body.blob((-20, 35, 135), (60, 45, 42)), 140)  # Heart
    return np.asarray(np.maximum(skin + 31, np.minimum(domes + 1, body.z - 30)))


def _paint_liver_and_spleen(body: _Body, cavity: Array) -> None:
    lobes = np.minimum(body.blob((88, 5, 45), (72, 92, 100)), body.blob((10, 55, 62), (75, 42, 42)))
    renal_impression = body.blob((45, -42, -50), (58, 48, 75))
    hilum = body.blob((25, 15, -15), (45, 45, 45))
    body.paint(np.maximum.reduce([lobes, cavity, -renal_impression, -hilum]), 112 + body.texture(3, 4), _LIVER)
    body.paint(body.blob((68, 52, -18), (15, 22, 24)), 12)  # Gallbladder
    spleen = np.maximum(body.blob((-98, -42, 38), (42, 52, 55)), -body.blob((-55, -12, 25), (42, 45, 70)))
    body.paint(np.maximum(spleen, cavity), 125 + body.texture(3, 4), _SPLEEN)


def _paint_gut(body: _Body) -> None:
    stomach = body.tube(((-55, 0, 68), 26), ((-65, 48, 25), 24), ((-25, 68, -10), 17), ((25, 52, -12), 12))
    duodenum = body.tube(((25, 52, -12), 10), ((52, 22, -22), 9), ((46, 10, -62), 9), ((-30, 14, -58), 8))
    colon = body.tube(
        ((105, 10, -140), 19), ((85, 45, -75), 17), ((0, 72, -65), 15), ((-105, 28, -20), 15), ((-115, -15, -140), 13)
    )
    for hollow, contents_hu in ((stomach, 15), (duodenum, 40), (colon, -150 + body.texture(2, 250))):
        body.paint(hollow, 80)
        body.paint(hollow + 4, contents_hu)
    body.paint(np.maximum(stomach + 4, 62 - body.y), _AIR_HU)
    for _ in range(4):
        loop = body.random.uniform((-85, 22, -135), (50, 60, -80), (3, 3)).tolist()
        body.paint(body.tube(*((tuple(point), 9) for point in loop)), 85)


def _paint_kidneys_and_pancreas(body: _Body) -> None:
    for side, level in ((1, -52), (-1, -42)):
        kidney = body.blob((side * 66, -42, level), (27, 28, 54))
        body.paint(kidney, 185, _KIDNEY)
        body.paint(kidney + 7, 150 + body.texture(3, 25), _KIDNEY)
        body.paint(body.blob((side * 54, -33, level), (18, 11, 22)), -50)  # Sinus
        body.paint(body.tube(((side * 58, -36, level), 4), ((side * 18, -4, level + 10), 4)), _BLOOD_HU)
    pancreas = body.tube(
        ((24, 18, -42), 12),
        ((26, 26, -22), 14),
        ((4, 38, -4), 9),
        ((-28, 30, 4), 12),
        ((-58, 4, 10), 12),
        ((-80, -14, 16), 9),
    )
    body.paint(pancreas + body.texture(2, 1), 92 + body.texture(1.5, 12), _PANCREAS)


def _paint_spine_and_vessels(body: _Body) -> None:
    for side in (1, -1):
        body.paint(body.column(side * 30, -88, 28, 20), _MUSCLE_HU)
        body.paint(body.tube(((side * 24, -48, -20), 5), ((side * 36, -42, -140), 16)), _MUSCLE_HU)  # Psoas
    vertebra, is_disc = body.column(0, -42, 21, 17), body.z % 33 < 7
    body.paint(vertebra, np.where(is_disc, 90, 400).astype(np.float32))
    body.paint(vertebra + 3, np.where(is_disc, 80, 180).astype(np.float32))
    body.paint(np.minimum(body.column(0, -69, 15, 13), body.column(0, -88, 4, 14)), 450)
    body.paint(body.column(0, -67, 9, 8), 25)
    body.paint(body.column(-10, -12, 11, 11), _BLOOD_HU)  # Aorta
    body.paint(body.column(24, -10, 13, 10), 140)  # Inferior vena cava
    splenic_vein = body.tube(((-88, -28, 24), 4), ((-52, -8, 6), 4), ((-22, 16, -2), 4), ((6, 23, -10), 6))
    portal_vein = body.tube(((2, 30, -70), 5), ((6, 23, -10), 6), ((42, 18, 28), 6))
    mesenteric_artery = body.tube(((-10, -4, -12), 4), ((-11, 18, -26), 4), ((-10, 28, -75), 3))
    body.paint(np.minimum.reduce([splenic_vein, portal_vein, mesenteric_artery]), _BLOOD_HU)
    for branch_end in ((115, -25, 30), (105, 35, 60), (15, 58, 62)):
        body.paint(body.tube(((42, 18, 28), 5), (branch_end, 2)), _BLOOD_HU, None)
