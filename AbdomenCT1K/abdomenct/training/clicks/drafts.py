"""Faulty masks for a training patch, with the errors that models and people make."""

import numpy as np

from abdomenct.core.volume import Array
from abdomenct.training.clicks.scenes import Scene


def faulty_draft(scene: Scene) -> Array:
    canvas, target_mm = scene.canvas, scene.target_mm
    if scene.draft_mm is not None:
        draft_mm = scene.draft_mm + canvas.normal(-0.1, 0.4) + canvas.noise(18) * canvas.between(0.2, 1.6)
        large_errors = int(canvas.chance(0.25))
    elif canvas.chance(0.3):  # Right but for one place, so the rest must be left alone.
        draft_mm, large_errors = target_mm, 1
    else:
        draft_mm = scene.outline_mm if scene.outline_mm is not None and canvas.chance(0.7) else target_mm
        draft_mm = canvas.blurred(draft_mm, canvas.between(1, 4)) + canvas.normal(0, 0.6)
        draft_mm += canvas.noise(canvas.between(10, 35)) * canvas.between(0.4, 2.4)
        if canvas.chance(0.4):
            shift_mm = canvas.rng.normal(0, [1.3, 0.6, 0.6]) / canvas.spacing_mm
            for axis, slope in enumerate(np.gradient(draft_mm)):
                draft_mm += slope * float(shift_mm[axis])
        large_errors = int(canvas.rng.choice(3, p=(0.45, 0.4, 0.15)))
    if scene.lesion_mm is not None and canvas.chance(0.75):
        hole_mm = scene.lesion_mm + canvas.normal(0.5, 1.5) + canvas.noise(14) * canvas.between(0.3, 4)
        if canvas.chance(0.4):  # A ragged part of the lesion is missed, with some of the organ round it.
            hole_mm += canvas.noise(canvas.between(20, 60)) * canvas.between(5, 14)
            hole_mm = np.minimum(hole_mm, 3 * (scene.lesion_mm + 12))
        draft_mm, large_errors = np.minimum(draft_mm, -hole_mm), large_errors // 2
    for _ in range(large_errors):
        draft_mm = (_with_part_missed if canvas.chance(0.55) else _with_spill)(scene, draft_mm)
    return canvas.fill(draft_mm)


def overflowed(scene: Scene, neighbour_mm: Array) -> Array:
    """What a first click leaves that took in a neighbour, or a part of it."""
    canvas = scene.canvas
    if canvas.chance(0.4):
        neighbour_mm = np.minimum(
            neighbour_mm, canvas.blob(canvas.point_in(scene.target_mm > 0), canvas.between(25, 70))
        )
    both_mm = canvas.blurred(np.maximum(scene.target_mm, neighbour_mm), 2) + 0.5
    return canvas.fill(both_mm + canvas.noise(18) * canvas.between(0.2, 1.2))


def coarse_draft(scene: Scene) -> Array:
    """What a pass with larger voxels leaves for a finer one."""
    canvas = scene.canvas
    coarse_mm = float(canvas.spacing_mm.min()) * canvas.between(1.3, 2.6)
    blurred_mm = canvas.blurred(scene.target_mm, 0.6 * coarse_mm) + canvas.normal(0, 0.1 * coarse_mm)
    return canvas.fill(blurred_mm + canvas.noise(4 * coarse_mm) * (coarse_mm * canvas.between(0.1, 0.4)))


def _with_part_missed(scene: Scene, draft_mm: Array) -> Array:
    canvas = scene.canvas
    if canvas.chance(0.35) and (inner := draft_mm > 4).any():  # Models miss what looks unusual, such as a real tumour.
        oddness_hu = canvas.blurred(np.abs(scene.hu - np.median(scene.hu[inner][::7])) * inner, 5)
        point_mm = canvas.point_in(oddness_hu > 0.7 * oddness_hu.max())
        missed_mm = canvas.blob(point_mm, scene.radius_mm * canvas.between(0.3, 0.9), roughness=0.2)
        return np.asarray(np.minimum(draft_mm, -missed_mm))
    point_mm = canvas.point_in((draft_mm > 0) & (draft_mm < 5))
    if canvas.chance(0.25):
        direction = canvas.rng.normal(0, 1, 3) if canvas.chance(0.5) else canvas.rng.permutation([1, 0, 0])
        cut_mm = canvas.height(point_mm, direction * canvas.rng.choice([-1, 1]))
        return np.asarray(np.minimum(draft_mm, cut_mm + canvas.noise(20) * canvas.between(0.1, 4)))
    return np.asarray(np.minimum(draft_mm, -canvas.blob(point_mm, scene.radius_mm * canvas.between(0.2, 0.9))))


def _with_spill(scene: Scene, draft_mm: Array) -> Array:
    canvas, inside = scene.canvas, scene.target_mm > 0
    typical_hu = float(np.median(scene.hu[inside][::7])) if inside.any() else 50.0
    alike = np.abs(canvas.blurred(scene.hu, 1.5) - typical_hu) < canvas.between(30, 130)
    point_mm = canvas.point_in(alike & (scene.target_mm < -2) & (scene.target_mm > -canvas.between(6, 20)))
    spill_mm = canvas.blob(point_mm, canvas.between(6, 32))
    if canvas.chance(0.8):
        spill_mm = np.minimum(spill_mm, (canvas.blurred(alike, canvas.between(1.5, 4)) - 0.45) * 10)
    return np.asarray(np.maximum(draft_mm, spill_mm))
