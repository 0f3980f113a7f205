"""Generated tissue, painted into a training patch: lesions, the contents of objects, and another scanner's look."""

import numpy as np

from abdomenct.core.volume import Array
from abdomenct.training.clicks.canvas import SHAPE, Canvas
from abdomenct.training.clicks.structures import Structure


def paint_lesion(canvas: Canvas, hu: Array, organ_mm: Array, organ: Structure, radius_mm: float) -> Array:
    """A cyst or a tumour, faint or plain, that may have a rim, necrosis or dense deposits, and may bulge."""
    centre_mm = canvas.point_in(organ_mm > 0)
    lesion_mm = canvas.blob(centre_mm, radius_mm, elongation=0.13, roughness=0.08)
    if canvas.chance(0.55):
        lesion_mm = np.minimum(lesion_mm, canvas.blurred(organ_mm, 3) + canvas.between(0.5, 4))
    is_patchy = canvas.chance(0.3)  # Such a tumour can match its organ's mean, and stand out by its texture.
    contrast_hu = canvas.between(5 if is_patchy else 14, 110) * (1 if canvas.chance(0.25) else -1)
    mean_hu = max(organ.median_hu + contrast_hu, canvas.normal(12, 10))
    tissue_hu = mean_hu + canvas.noise(canvas.between(3, 14)) * canvas.between(*(14, 42) if is_patchy else (2, 20))
    if canvas.chance(0.3):
        core_mm = lesion_mm - radius_mm * canvas.between(0.15, 0.5) + canvas.noise(radius_mm / 2) * (radius_mm / 7)
        tissue_hu += canvas.fill(core_mm / 2) * (canvas.normal(25, 15) - mean_hu)
    if canvas.chance(0.5 if is_patchy else 0.2):
        tissue_hu += canvas.fill(canvas.between(1.5, 4) - lesion_mm) * canvas.normal(5, 30)
    if canvas.chance(np.interp(radius_mm, [10, 30], [0.15, 0.6])):
        deposits = canvas.noise(canvas.between(3, 9)) + 0.6 * canvas.noise(25) - canvas.between(0.6, 2)
        tissue_hu += deposits.clip(0, 1.5) * canvas.between(120, 600)
        if canvas.chance(0.3):  # Bubbles of gas, as after embolisation.
            tissue_hu -= (canvas.noise(4) - canvas.between(1.8, 2.6)).clip(0, 1) * 600
    paint(canvas, hu, lesion_mm / canvas.between(1, 2.2), tissue_hu)
    return lesion_mm


def contents(canvas: Canvas, shape_mm: Array, centre_mm: Array, radius_mm: float) -> Array:
    """The HU of a solid object, or of a hollow one: a wall round fluid, contrast or food, with gas on top."""
    mean_hu = float(canvas.rng.choice([canvas.normal(15, 12), canvas.normal(55, 25), canvas.between(90, 400)]))
    hu = mean_hu + canvas.noise(canvas.between(4, 25)) * canvas.between(1, 16)
    if not canvas.chance(np.interp(radius_mm, [7, 25], [0.1, 0.8])):
        return hu
    if canvas.chance(0.45):
        hu -= (canvas.noise(canvas.between(3, 7)) - canvas.between(0.2, 1.8)).clip(0, 2) * canvas.between(50, 400)
    if canvas.chance(0.65):
        height_mm = canvas.height(centre_mm, np.array([0, 1, 0]) + canvas.rng.normal(0, 0.04, 3))
        hu += canvas.fill(height_mm - radius_mm * canvas.normal(0.3, 0.45)) * (canvas.normal(-930, 50) - hu)
    wall_mm = canvas.between(2, 9) * (1 + 0.35 * canvas.noise(canvas.between(7, 40)))
    return np.asarray(hu + canvas.fill(wall_mm - shape_mm) * (canvas.normal(70, 25) - hu))


def paint(canvas: Canvas, hu: Array, shape_mm: Array, paint_hu: Array | np.float32) -> None:
    grain_hu = canvas.noise(2.5) * canvas.between(3, 12)
    hu += canvas.fill(shape_mm / 1.3) * (paint_hu + grain_hu - hu)


def as_scanned(canvas: Canvas, hu: Array) -> Array:
    """Another scanner, dose and contrast. Some archives hold scans that were clipped to a window."""
    hu = hu + hu.clip(0, 300) * (canvas.between(0.7, 1.45) - 1) + canvas.normal(0, 7)
    if canvas.chance(0.3):
        hu += (hu - canvas.blurred(hu, 2)) * canvas.between(0.3, 1)
    if canvas.chance(0.7):
        hu += canvas.rng.standard_normal(SHAPE, np.float32) * (canvas.between(6, 36) / float(canvas.spacing_mm.min()))
    if canvas.chance(0.25):
        hu = hu.clip(-canvas.between(100, 250), canvas.between(200, 400))
    return np.asarray(hu, np.float32)
