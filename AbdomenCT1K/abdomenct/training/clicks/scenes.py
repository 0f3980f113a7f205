"""What a training patch shows: a real organ, an unnamed structure, a painted lesion or a painted object."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from abdomenct.core.volume import Array
from abdomenct.training.clicks.canvas import Canvas
from abdomenct.training.clicks.painting import as_scanned, contents, paint, paint_lesion
from abdomenct.training.clicks.structures import Structure, TrainingScan

# How often each kind of organ is drawn, for each purpose. Those whose border is hard to see need the most examples.
_SOLID = {"liver": 1.4, "pancreas": 1.2, "spleen": 0.7, "kidney": 0.6}
_FROM_NOTHING = {"pancreas": 3.0, "stomach": 2.5, "gallbladder": 1.5, "liver": 0.8, "kidney": 0.5}
_WITH_LESION = {"liver": 2.0, "kidney": 1.0, "spleen": 0.4, "pancreas": 0.6}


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
    lesion_mm: Array | None = None  # A part of the target.
    neighbour_mm: Array | None = None  # What a first click could have run into.


def random_scene(rng: np.random.Generator, scan: TrainingScan) -> Scene:
    kinds = (_drafted_organ, _undrafted_organ, _lesion, _object, _unnamed if scan.unnamed else _object)
    scene = kinds[rng.choice(5, p=(0.43, 0.22, 0.17, 0.11, 0.07))](rng, scan)
    scene.hu = as_scanned(scene.canvas, scene.hu)
    return scene


def _radius_mm(structure: Structure) -> float:
    return float(6.2 * np.cbrt(structure.volume_ml))


def _canvas(
    rng: np.random.Generator, scan: TrainingScan, voxels: Array, finest_mm: tuple[float, float], off_mm: float = 4
) -> Canvas:
    centre = voxels[rng.integers(len(voxels))] + rng.normal(0, off_mm, 3) / scan.spacing_mm
    return Canvas(rng, scan, centre, float(np.exp(rng.uniform(*np.log(finest_mm)))))


def _chosen(rng: np.random.Generator, scan: TrainingScan, weights: Mapping[str, float], others: float) -> Structure:
    chances = np.array([weights.get(organ.kind, others) for organ in scan.organs])
    return scan.organs[rng.choice(len(chances), p=chances / chances.sum())]


def _drafted_organ(rng: np.random.Generator, scan: TrainingScan) -> Scene:
    organ = _chosen(rng, scan, _SOLID, 0.1)
    lesion = organ.lesions[rng.integers(len(organ.lesions))] if organ.lesions and rng.random() < 0.2 else None
    voxels = lesion.interior if lesion else organ.border
    canvas = _canvas(rng, scan, voxels, (1.4, max(3.2, _radius_mm(organ) / 15)))
    scene = _organ(canvas, organ, from_nothing=False)
    if lesion:
        scene.lesion_mm = canvas.shape_of(lesion)
        scene.target_mm = np.maximum(scene.target_mm, scene.lesion_mm)
    elif organ.drafts and scene.lesion_mm is None and canvas.chance(0.55):
        scene.draft_mm = canvas.shape_of(organ.drafts[rng.integers(len(organ.drafts))])
    return scene


def _undrafted_organ(rng: np.random.Generator, scan: TrainingScan) -> Scene:
    organ = _chosen(rng, scan, _FROM_NOTHING, 0.9)
    radius_mm = _radius_mm(organ)
    canvas = _canvas(rng, scan, organ.interior, (max(1.7, radius_mm / 28), max(3.8, radius_mm / 10)))
    scene = _organ(canvas, organ, from_nothing=True)
    if organ.lesions and scene.lesion_mm is None:
        scene.lesion_mm = np.max([canvas.shape_of(lesion) for lesion in organ.lesions[:2]], axis=0)
    if canvas.chance(0.1):
        distances = [np.linalg.norm(other.interior[::50] - canvas.centre, axis=1).min() for other in scan.organs]
        near = [scan.organs[index] for index in np.argsort(distances)[:3] if scan.organs[index] is not organ]
        scene.neighbour_mm = canvas.shape_of(near[rng.integers(len(near))]) if near else None
    return scene


def _organ(canvas: Canvas, organ: Structure, from_nothing: bool) -> Scene:
    hu, outline_mm, labels, radius_mm = canvas.hu(), canvas.shape_of(organ), canvas.labels(), _radius_mm(organ)
    others = (labels > 0) & (labels != organ.value)
    # People's outlines lie about 1.5 mm from a good draft, and the network must expect errors of that size.
    target_mm = _in_another_style(canvas, outline_mm, hu, organ, spread=1 if from_nothing else 1.9)
    scene = Scene(canvas, hu, target_mm, others, radius_mm, from_nothing)
    if organ.kind not in _SOLID and canvas.chance(0.4):  # Another meal, or another contrast.
        middle_mm = canvas.point_in(outline_mm > 0.6 * outline_mm.max())
        paint(canvas, hu, outline_mm, contents(canvas, outline_mm, middle_mm, organ.depth_mm - 3))
    elif canvas.chance(0.5):  # Another contrast phase, or a fatty liver.
        hu += canvas.fill(outline_mm) * (hu > -20) * canvas.normal(0, 18)
    if organ.kind == "pancreas" and canvas.chance(0.25):  # Fat between its lobules.
        hu -= canvas.fill(outline_mm) * (canvas.noise(canvas.between(2.5, 5)) + 0.3).clip(0, 2) * canvas.between(12, 55)
    is_liver = organ.kind == "liver"
    if organ.kind in _SOLID and canvas.chance(0.35 if is_liver else 0.15):
        size_mm = canvas.between(13 if is_liver else 7, max(14 if is_liver else 8, 0.75 * radius_mm))
        lesion_mm = paint_lesion(canvas, hu, outline_mm, organ, size_mm)
        scene.target_mm, outline_mm = np.maximum(scene.target_mm, lesion_mm), np.maximum(outline_mm, lesion_mm)
        scene.lesion_mm = lesion_mm
    if canvas.chance(0.1):  # Something else touches the organ.
        centre_mm = canvas.point_in((outline_mm < -5) & (outline_mm > -12))
        neighbour_mm = np.minimum(canvas.blob(centre_mm, canvas.between(9, 28)), -scene.target_mm - canvas.normal(1, 1))
        paint(canvas, hu, neighbour_mm, contents(canvas, neighbour_mm, centre_mm, 15))
    scene.outline_mm = outline_mm
    return scene


def _in_another_style(canvas: Canvas, outline_mm: Array, hu: Array, organ: Structure, spread: float) -> Array:
    """Raters differ: in how generously they outline, on slices that graze an organ, and at a hilum."""
    if canvas.chance(0.7):
        if canvas.chance(0.4):
            outline_mm = 0.4 * outline_mm + 0.6 * canvas.blurred(outline_mm, 2.5) + 0.2
        grazing_mm = np.abs(np.gradient(outline_mm, axis=0)) * canvas.normal(0.05, 0.12 * spread)
        wavering_mm = canvas.noise(canvas.between(18, 45)) * (spread * canvas.between(0.15, 0.7))
        outline_mm = outline_mm + canvas.normal(0.45, 0.4 * spread) + grazing_mm + wavering_mm
    has_sinus = organ.kind == "kidney"
    if organ.kind in _SOLID and canvas.chance(0.65 if has_sinus else 0.4):
        fat_hu = organ.median_hu * canvas.between(0.2, 0.52) - 10 if has_sinus else canvas.normal(-15, 10)
        fat = (hu < fat_hu) & (outline_mm > 2)
        outline_mm = _outside(outline_mm, canvas.blurred(fat, canvas.between(2.2, 4.5)), canvas.between(0.16, 0.27))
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
    organ, ran_over = _chosen(rng, scan, _WITH_LESION, 0.02), rng.random() < 0.2
    real = organ.lesions[rng.integers(len(organ.lesions))] if organ.lesions and rng.random() < 0.35 else None
    radius_mm = float(np.exp(rng.uniform(np.log(6), np.log(max(14, 0.65 * _radius_mm(organ))))))
    radius_mm = _radius_mm(real) if real else radius_mm
    finest_mm = (max(1.8, radius_mm / 17), 4.5) if ran_over else (max(1.1, radius_mm / 17), max(2.3, radius_mm / 8))
    canvas = _canvas(rng, scan, (real or organ).interior, finest_mm)
    hu, organ_mm = canvas.hu(), canvas.shape_of(organ)
    lesion_mm = canvas.shape_of(real) if real else paint_lesion(canvas, hu, organ_mm, organ, radius_mm)
    others = (canvas.labels() > 0) | (lesion_mm > 0 if canvas.chance(0.6) else False)
    scene = Scene(canvas, hu, lesion_mm + canvas.normal(0.2, 0.3), others, radius_mm, ran_over or canvas.chance(0.88))
    scene.neighbour_mm = organ_mm if ran_over else None
    return scene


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
        paint(canvas, hu, np.where(organs | (hu < -200), -9, fat_mm), np.float32(canvas.normal(-85, 20)))
    paint(canvas, hu, target_mm, contents(canvas, target_mm, np.zeros(3), radius_mm))
    target_mm = target_mm + canvas.normal(0.4, 0.4)
    return Scene(canvas, hu, target_mm, organs & (target_mm < 0), radius_mm, canvas.chance(0.75))
