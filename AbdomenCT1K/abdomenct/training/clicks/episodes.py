"""A simulated user who corrects one training patch, click after click, and sees the network's own answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from abdomenct.core.resampling import Box
from abdomenct.core.volume import Array
from abdomenct.correction.clicks.inputs import PATCH, Patch
from abdomenct.correction.clicks.separable import blur
from abdomenct.training.clicks.canvas import SHAPE
from abdomenct.training.clicks.drafts import coarse_draft, faulty_draft, overflowed
from abdomenct.training.clicks.scenes import Scene, random_scene
from abdomenct.training.clicks.structures import TrainingScan

_LEAST_ERROR_VOXELS = 12
# In use, the patch is centred on the click.
_CENTRALITY = np.exp(-sum(axis**2 for axis in np.ix_(*[np.arange(PATCH) - PATCH // 2] * 3)) / (2 * 15.0**2))


@dataclass(frozen=True)
class Example:
    patch: Patch
    target: Array  # The share of each voxel that is truly inside.

    def box_round_click(self, shape: tuple[int, ...]) -> Box:
        newest = self.patch.newest
        centre = np.argwhere(newest).mean(axis=0).astype(int) if newest.any() else np.full(3, PATCH // 2)
        starts = (centre - np.array(shape) // 2).clip(0, PATCH - np.array(shape)).tolist()
        return tuple(slice(start, start + side) for start, side in zip(starts, shape, strict=True))

    def cropped(self, box: Box) -> "Example":
        images = {name: image[box] for name, image in vars(self.patch).items() if np.ndim(image) == 3}
        return Example(replace(self.patch, **images), self.target[box])


def first_example(rng: np.random.Generator, scans: Sequence[TrainingScan]) -> Example:
    while True:
        scene = random_scene(rng, scans[int(rng.integers(len(scans)))])
        canvas, target = scene.canvas, scene.canvas.fill(scene.target_mm)
        if np.count_nonzero(target > 0.5) < _LEAST_ERROR_VOXELS:
            continue
        along_border = canvas.chance(0.05) and scene.neighbour_mm is None
        mask = coarse_draft(scene) if along_border else _mask_before(scene)
        if canvas.chance(0.55):  # On the scan's own grid, a mask has no partial voxels.
            mask = (mask > 0.5).astype(np.float32)
        others = scene.others & canvas.chance(0.3 if scene.from_nothing else 0.7)
        if others.any() and not scene.from_nothing and canvas.chance(0.15):  # Another organ's draft took the part.
            others = others | (blur(target - mask, 1.5) > 0.5)
        marks = np.zeros(SHAPE, np.int8)
        if scene.from_nothing and mask.any():
            marks.flat[scene.target_mm.argmax()] = 1
        elif not scene.from_nothing and canvas.chance(0.3):
            earlier = np.flatnonzero((np.abs(scene.target_mm) < 7) & (np.abs(target - mask) < 0.2) & (target % 1 == 0))
            for voxel in rng.choice(earlier, rng.integers(1, 5)) if earlier.size else ():
                marks.flat[voxel] = 1 if target.flat[voxel] else -1
        spacing_mm, clicked = canvas.spacing_mm * canvas.between(0.85, 1.2), mask * scene.from_nothing
        patch = Patch(scene.hu, mask, others * (1 - mask), clicked, spacing_mm, marks, np.zeros(SHAPE, bool), True)
        if along_border:
            return Example(patch, target)
        # With nothing outlined yet, a click on a lesion means the lesion, and not its organ.
        avoided = scene.lesion_mm > -4 if scene.from_nothing and scene.lesion_mm is not None else False
        if example := _clicked(rng, Example(patch, target), avoided):
            return example


def _mask_before(scene: Scene) -> Array:
    if scene.neighbour_mm is not None:
        return overflowed(scene, scene.neighbour_mm)
    return np.zeros(SHAPE, np.float32) if scene.from_nothing else faulty_draft(scene)


def next_example(rng: np.random.Generator, example: Example, logits: Array) -> Example | None:
    """Applies the network's answer as a click does, and clicks again. None once nothing is left to correct."""
    patch = example.patch
    if not patch.newest.any():
        return None
    was_inside = patch.mask > 0.5
    change = (((logits > 0) == patch.inside) & (was_inside != patch.inside) & (patch.marks == 0)) | patch.newest
    pieces, _ = ndimage.label(change)
    change = np.isin(pieces, np.unique(pieces[patch.newest]), kind="table")
    mask = np.where(change, np.float32(patch.inside), patch.mask)
    return _clicked(rng, Example(patch.with_mask(mask), example.target))


def _clicked(rng: np.random.Generator, example: Example, avoided: Array | bool = False) -> Example | None:
    """Clicks deep in the largest error, or anywhere in an error, or draws a stroke through it."""
    patch, truth = example.patch, example.target > 0.5
    error = np.where((truth != (patch.mask > 0.5)) > avoided, example.target - patch.mask, 0)
    if np.count_nonzero(np.abs(error) > 0.6) < _LEAST_ERROR_VOXELS:
        return None
    scale = patch.spacing_mm.min() / patch.spacing_mm
    signs = np.sign(error)
    depth = (blur(signs, 1.2 * scale) + blur(signs, 3.5 * scale)) * error * _CENTRALITY
    if rng.random() < 0.65:
        voxel = int(depth.argmax())
    else:
        voxel = int(rng.choice(np.flatnonzero(depth > min(0.25 * depth.max(), depth.max() - 1e-6))))
    inside = bool(truth.flat[voxel])
    newest = np.zeros(SHAPE, bool)
    newest.flat[voxel] = True
    if rng.random() < 0.15:
        newest[_stroke(rng, np.array(np.unravel_index(voxel, SHAPE)), truth == inside, error != 0)] = True
    marks = np.where(newest, np.int8(1 if inside else -1), patch.marks)
    return Example(replace(patch, marks=marks, newest=newest, inside=inside), example.target)


def _stroke(rng: np.random.Generator, start: Array, allowed: Array, wrong: Array) -> tuple[Array, ...]:
    """A curve in one slice, both ways from ``start``. It ends a little beyond the error."""
    plane = np.delete(np.eye(3), rng.choice(3, p=(0.7, 0.15, 0.15)), axis=0)
    heading, voxels = rng.uniform(0, 2 * np.pi), [start]
    for angle in (heading, heading + np.pi):
        position, bend, overshoot = start.astype(float), rng.normal(0, 0.08), rng.integers(1, 5)
        for _ in range(rng.integers(3, 22)):
            angle += bend + rng.normal(0, 0.1)
            position = (position + np.array([np.cos(angle), np.sin(angle)]) @ plane).clip(0, PATCH - 1)
            voxel = np.rint(position).astype(int)
            overshoot -= not wrong[tuple(voxel)]
            if not allowed[tuple(voxel)] or not overshoot:
                break
            voxels.append(voxel)
    return tuple(np.array(voxels).T)
