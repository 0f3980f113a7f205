"""What a training patch shows: a real organ, an unnamed structure, a painted lesion or a painted object."""

from dataclasses import dataclass

import numpy as np

from abdomenct.core.volume import Array
from abdomenct.training.clicks.canvas import SHAPE, Canvas
from abdomenct.training.clicks.structures import Structure, TrainingScan

_LARGE_ML = 800  # A liver.


@dataclass
class Scene:
    canvas: Canvas
    hu: Array
    target_mm: Array
    others: Array
    radius_mm: float  # Roughly.
    from_nothing: bool
    outline_mm: Array | None = None  # The target as it was labelled, before another rater's habits.
    draft_mm: Array | None = None
    lesion_mm: Array | None = None


def random_scene(rng: np.random.Generator, scan: TrainingScan) -> Scene:
    kinds = (_organ, _unnamed if scan.unnamed else _organ, _lesion, _object)
    scene = kinds[rng.choice(4, p=(0.53, 0.16, 0.13, 0.18))](rng, scan)
    scene.hu = _as_scanned(scene.canvas, scene.hu)
    return scene


def _radius_mm(structure: Structure) -> float:
    return float(6.2 * np.cbrt(structure.volume_ml))


def _canvas(
    rng: np.random.Generator, scan: TrainingScan, voxels: Array, finest_mm: tuple[float, float], off_mm: float = 4
) -> Canvas:
    centre = voxels[rng.integers(len(voxels))] + rng.normal(0, off_mm, 3) / scan.spacing_mm
    return Canvas(rng, scan, centre, float(np.exp(rng.uniform(*np.log(finest_mm)))))


def _organ(rng: np.random.Generator, scan: TrainingScan) -> Scene:
    weights = np.array(
        [1.3 if organ.volume_ml > _LARGE_ML else 0.9 if organ.volume_ml < 130 else 0.6 for organ in scan.organs]
    )
    organ = scan.organs[rng.choice(len(weights), p=weights / weights.sum())]
    radius_mm, from_nothing = _radius_mm(organ), rng.random() < 0.25
    is_large = organ.volume_ml > _LARGE_ML
    if from_nothing:
        canvas = _canvas(rng, scan, organ.interior, (max(1.7, radius_mm / 28), max(4.2, radius_mm / 10)))
    else:
        canvas = _canvas(rng, scan, organ.border, (1.3, max(3.4, radius_mm / 14)))
    hu, outline_mm, labels = canvas.hu(), canvas.shape_of(organ), canvas.labels()
    others = (labels > 0) & (labels != organ.value)
    scene = Scene(canvas, hu, _in_another_style(canvas, outline_mm, hu, organ), others, radius_mm, from_nothing)
    if canvas.chance(0.5):  # Another contrast phase, or a fatty liver.
        hu += canvas.fill(outline_mm) * (hu > -20) * canvas.normal(0, 18)
    if canvas.chance(0.55 if is_large else 0.25):
        size_mm = canvas.between(13 if is_large else 7, max(8, 0.75 * radius_mm))
        lesion_mm = _paint_lesion(canvas, hu, outline_mm, organ, size_mm)
        scene.target_mm, outline_mm = np.maximum(scene.target_mm, lesion_mm), np.maximum(outline_mm, lesion_mm)
        scene.lesion_mm = lesion_mm
    elif organ.draft and not from_nothing and canvas.chance(0.4):
        scene.draft_mm = canvas.shape_of(organ.draft)
    if canvas.chance(0.12):  # Something else touches the organ.
        centre_mm = canvas.point_in((outline_mm < -5) & (outline_mm > -12))
        neighbour_mm = np.minimum(canvas.blob(centre_mm, canvas.between(9, 28)), -scene.target_mm - canvas.normal(1, 1))
        _paint(canvas, hu, neighbour_mm, _contents(canvas, neighbour_mm, centre_mm, 15))
    scene.outline_mm = outline_mm
    return scene


def _in_another_style(canvas: Canvas, outline_mm: Array, hu: Array, organ: Structure) -> Array:
    """Raters differ: some outline generously, and some leave out the fat and vessels of a hilum."""
    if canvas.chance(0.6):
        if canvas.chance(0.4):
            outline_mm = 0.4 * outline_mm + 0.6 * canvas.blurred(outline_mm, 2.5) + 0.2
        outline_mm = outline_mm + canvas.normal(0.45, 0.55) + canvas.noise(35) * canvas.between(0.15, 0.6)
    if canvas.chance(0.5):
        fat = (hu < organ.median_hu * canvas.between(0.15, 0.5) - 10) & (outline_mm > 2)
        outline_mm = _outside(outline_mm, canvas.blurred(fat, canvas.between(1.8, 3.5)), 0.25)
    return outline_mm


def _outside(shape_mm: Array, density: Array, limit: float) -> Array:
    """The part of a shape where a blurred mask stays under ``limit``."""
    return np.asarray(np.minimum(shape_mm, -4 * np.log(density / limit + 0.02)))


def _unnamed(rng: np.random.Generator, scan: TrainingScan) -> Scene:
    # Most of them are ribs, which would otherwise crowd out the rest.
    weights = np.array([min(part.depth_mm, 15) ** 3 * min(part.volume_ml, 60) ** 0.5 for part in scan.unnamed])
    structure = scan.unnamed[rng.choice(len(weights), p=weights / weights.sum())]
    radius_mm = _radius_mm(structure)
    canvas = _canvas(rng, scan, structure.interior, (1.4, max(2.6, radius_mm / 8)))
    target_mm = canvas.shape_of(structure) + canvas.normal(0.7, 0.5)
    return Scene(canvas, canvas.hu(), target_mm, canvas.labels() > 0, radius_mm, canvas.chance(0.7))


def _lesion(rng: np.random.Generator, scan: TrainingScan) -> Scene:
    organ = scan.organs[rng.integers(len(scan.organs))]
    radius_mm = float(np.exp(rng.uniform(np.log(5), np.log(max(14, 0.6 * _radius_mm(organ))))))
    canvas = _canvas(rng, scan, organ.interior, (max(1.0, radius_mm / 17), max(2.3, radius_mm / 8)))
    hu, organ_mm = canvas.hu(), canvas.shape_of(organ)
    lesion_mm = _paint_lesion(canvas, hu, organ_mm, organ, radius_mm)
    others = (canvas.labels() > 0) | (lesion_mm > 0 if canvas.chance(0.6) else False)
    return Scene(canvas, hu, lesion_mm + canvas.normal(0.2, 0.3), others, radius_mm, canvas.chance(0.8))


def _paint_lesion(canvas: Canvas, hu: Array, organ_mm: Array, organ: Structure, radius_mm: float) -> Array:
    """A cyst or a tumour, faint or plain, that may have a rim, necrosis or dense deposits, and may bulge."""
    centre_mm = canvas.point_in(organ_mm > 0)
    lesion_mm = canvas.blob(centre_mm, radius_mm, elongation=0.13, roughness=0.08)
    if canvas.chance(0.55):
        lesion_mm = np.minimum(lesion_mm, canvas.blurred(organ_mm, 3) + canvas.between(0.5, 4))
    contrast_hu = canvas.between(14, 110) * (1 if canvas.chance(0.25) else -1)
    mean_hu = max(organ.median_hu + contrast_hu, canvas.normal(12, 10))
    tissue_hu = mean_hu + canvas.noise(canvas.between(3, 14)) * canvas.between(2, 26)
    if canvas.chance(0.3):
        core_mm = lesion_mm - radius_mm * canvas.between(0.15, 0.5) + canvas.noise(radius_mm / 2) * (radius_mm / 7)
        tissue_hu += canvas.fill(core_mm / 2) * (canvas.normal(25, 15) - mean_hu)
    if canvas.chance(0.25):
        tissue_hu += canvas.fill(canvas.between(1.5, 4) - lesion_mm) * canvas.normal(15, 30)
    if canvas.chance(np.interp(radius_mm, [10, 30], [0.15, 0.6])):
        deposits = canvas.noise(canvas.between(3, 9)) + 0.6 * canvas.noise(25) - canvas.between(0.6, 2)
        tissue_hu += deposits.clip(0, 1.5) * canvas.between(120, 600)
        if canvas.chance(0.3):  # Bubbles of gas, as after embolisation.
            tissue_hu -= (canvas.noise(4) - canvas.between(1.8, 2.6)).clip(0, 1) * 600
    _paint(canvas, hu, lesion_mm / canvas.between(1, 2.2), tissue_hu)
    return lesion_mm


def _object(rng: np.random.Generator, scan: TrainingScan) -> Scene:
    """A vessel, a mass or a hollow organ, among the real organs and pressed against them."""
    radius_mm = float(np.exp(rng.uniform(np.log(4), np.log(42))))
    beside = scan.organs[rng.integers(len(scan.organs))]
    canvas = _canvas(rng, scan, beside.border, (max(1.2, radius_mm / 14), max(2.8, radius_mm / 7)), off_mm=12)
    hu, organs = canvas.hu(), canvas.labels() > 0
    if radius_mm < 15 and canvas.chance(0.55):
        target_mm = canvas.tube(radius_mm, canvas.between(60, 500), canvas.between(0.1, 0.8))
    elif canvas.chance(0.6):
        target_mm = canvas.tube(0.85 * radius_mm, radius_mm * canvas.between(1, 4), 1.0)
    else:
        target_mm = canvas.blob(np.zeros(3), radius_mm)
    if canvas.chance(0.6):
        moulded_mm = canvas.blurred(_outside(target_mm, canvas.blurred(organs, 4), 0.4), 2)
        if np.count_nonzero(moulded_mm > 0) > 0.4 * np.count_nonzero(target_mm > 0):
            target_mm = moulded_mm
    if canvas.chance(0.7):  # Fat surrounds it, except where it touches an organ or another neighbour.
        fat_mm = target_mm + canvas.between(1, 6) * (1 + canvas.noise(25))
        _paint(canvas, hu, np.where(organs | (hu < -200), -9, fat_mm), np.float32(canvas.normal(-85, 20)))
    _paint(canvas, hu, target_mm, _contents(canvas, target_mm, np.zeros(3), radius_mm))
    target_mm = target_mm + canvas.normal(0.4, 0.4)
    return Scene(canvas, hu, target_mm, organs & (target_mm < 0), radius_mm, canvas.chance(0.75))


def _contents(canvas: Canvas, shape_mm: Array, centre_mm: Array, radius_mm: float) -> Array:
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


def _paint(canvas: Canvas, hu: Array, shape_mm: Array, paint_hu: Array | np.float32) -> None:
    grain_hu = canvas.noise(2.5) * canvas.between(3, 12)
    hu += canvas.fill(shape_mm / 1.3) * (paint_hu + grain_hu - hu)


def _as_scanned(canvas: Canvas, hu: Array) -> Array:
    """Another scanner, dose and contrast. Some archives hold scans that were clipped to a window."""
    hu = hu + hu.clip(0, 300) * (canvas.between(0.7, 1.45) - 1) + canvas.normal(0, 7)
    if canvas.chance(0.3):
        hu += (hu - canvas.blurred(hu, 2)) * canvas.between(0.3, 1)
    if canvas.chance(0.7):
        hu += canvas.rng.standard_normal(SHAPE, np.float32) * (canvas.between(6, 36) / float(canvas.spacing_mm.min()))
    if canvas.chance(0.25):
        hu = hu.clip(-canvas.between(100, 250), canvas.between(200, 400))
    return np.asarray(hu, np.float32)
