"""A training patch's place in its scan, and the random shapes and textures that are drawn on it."""

from functools import lru_cache

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from abdomenct.core.volume import Array
from abdomenct.correction.clicks.inputs import PATCH
from abdomenct.correction.clicks.separable import blur, interpolation, transform
from abdomenct.training.clicks.structures import FAR_MM, Structure, TrainingScan

SHAPE = (PATCH,) * 3


class Canvas:
    """Shapes are signed distances in millimetres, positive inside. Positions are millimetres from the middle."""

    def __init__(self, rng: np.random.Generator, scan: TrainingScan, centre: Array, finest_mm: float) -> None:
        self.rng, self.scan, self.centre = rng, scan, centre
        self.spacing_mm = np.full(3, finest_mm)
        self.spacing_mm[0] = max(finest_mm, rng.choice([1, 2, 2.5, 3, 5, 5], 1)[0])
        turn = Rotation.from_rotvec(rng.normal(0, [0.2, 0.1, 0.1])).as_matrix()
        if self.chance(0.1):
            turn = Rotation.random(random_state=rng).as_matrix()
        if self.chance(0.05):
            self.spacing_mm = rng.permutation(self.spacing_mm)
        turn = turn * np.exp(rng.normal(0, 0.1, 3) + rng.normal(0, 0.1)) * [1, 1, 1 - 2 * self.chance(0.15)]
        steps = np.arange(PATCH) - PATCH // 2
        self.axes_mm = [axis.astype(np.float32) for axis in np.ix_(*(steps * mm for mm in self.spacing_mm))]
        # A few displaced control points bend the anatomy.
        knots_mm = np.stack(np.meshgrid(*(np.linspace(a.min(), a.max(), 4) for a in self.axes_mm), indexing="ij"), -1)
        bends_mm = rng.normal(0, self.between(0.8, 2.2) * finest_mm, knots_mm.shape)
        knots = (knots_mm @ turn.T + bends_mm) / scan.spacing_mm + centre
        self._voxels = [transform(knots[..., axis], [_enlarging(4)] * 3) for axis in range(3)]

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def between(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def normal(self, mean: float, deviation: float) -> float:
        return float(self.rng.normal(mean, deviation))

    def hu(self) -> Array:
        return self._sampled(self.scan.thick_hu if self.spacing_mm[0] > 4 else self.scan.hu, np.zeros(3))

    def shape_of(self, structure: Structure) -> Array:
        return self._sampled(structure.distance_mm, structure.corner)

    def labels(self) -> Array:
        shape = self.scan.labels.shape
        k, j, i = ((v + 0.5).astype(np.int32).clip(0, n - 1) for v, n in zip(self._voxels, shape, strict=True))
        return np.asarray(self.scan.labels.ravel().take((k * shape[1] + j) * shape[2] + i))

    def _sampled(self, voxels: Array, corner: Array) -> Array:
        grid = np.empty((1, *SHAPE, 3), np.float32)
        for axis, size in enumerate(voxels.shape):
            grid[0, ..., 2 - axis] = (self._voxels[axis] + float(0.5 - corner[axis])) * (2 / size) - 1
        source = torch.from_numpy(voxels)[None, None]
        sampled = torch.nn.functional.grid_sample(source, torch.from_numpy(grid), "bilinear", "border", False)
        return sampled[0, 0].numpy()

    def fill(self, shape_mm: Array) -> Array:
        """The share of each voxel that lies inside."""
        return np.asarray((shape_mm / float(np.cbrt(self.spacing_mm.prod())) + 0.5).clip(0, 1))

    def blurred(self, voxels: Array, sigma_mm: float) -> Array:
        return blur(voxels, sigma_mm / self.spacing_mm)

    def noise(self, grain_mm: float) -> Array:
        """A smooth random field with a standard deviation of 1."""
        knots = np.clip(PATCH * self.spacing_mm / grain_mm + 1, 2, PATCH).astype(int)
        field = transform(self.rng.standard_normal(knots, np.float32), [_enlarging(n, smooth=True) for n in knots])
        return np.asarray(field / field[::3, ::3, ::3].std())

    def point_in(self, region: Array, near_mm: Array | None = None) -> Array:
        """A random position in ``region`` that is close to the middle, or to ``near_mm``."""
        near_mm = np.zeros(3) if near_mm is None else near_mm
        if not (voxels := np.flatnonzero(region)).size:
            return near_mm
        points_mm = (np.array(np.unravel_index(self.rng.choice(voxels, 12), SHAPE)).T - PATCH // 2) * self.spacing_mm
        return np.asarray(points_mm[np.linalg.norm(points_mm - near_mm, axis=1).argmin()])

    def height(self, point_mm: Array, direction: Array) -> Array:
        """The signed distance to the plane through the point."""
        parts = zip(self.axes_mm, point_mm, direction / np.linalg.norm(direction), strict=True)
        return np.asarray(sum((axis - float(start)) * float(slope) for axis, start, slope in parts))

    def blob(self, centre_mm: Array, radius_mm: float, elongation: float = 0.25, roughness: float = 0.12) -> Array:
        axes = Rotation.random(random_state=self.rng).as_matrix()
        stretches = np.exp(self.rng.normal(0, elongation, 3)).tolist()
        squares = sum((self.height(centre_mm, axis) / s) ** 2 for axis, s in zip(axes, stretches, strict=True))
        bumps_mm = self.noise(radius_mm * self.between(0.6, 1.5)) * (radius_mm * roughness * self.between(0.4, 1.6))
        return np.asarray((radius_mm - np.sqrt(squares) + bumps_mm).clip(-FAR_MM, FAR_MM))

    def tube(self, radius_mm: float, length_mm: float, bending: float) -> Array:
        """A curved tube through the middle, whose width varies."""
        direction = self.rng.normal(0, 1, 3) + np.array([4 * self.chance(0.4), 0, 0])
        first = np.cross(direction, self.rng.normal(0, 1, 3))
        along = self.height(np.zeros(3), direction)
        squares = np.maximum(np.abs(along - self.normal(0, length_mm / 5)) - length_mm / 2, 0) ** 2
        for across in (first, np.cross(direction, first)):
            wave = np.sin(along / self.between(20, 60) + self.normal(0, 2))
            bend_mm = (wave - wave[(PATCH // 2,) * 3]) * self.normal(0, 25 * bending)
            squares = squares + ((self.height(np.zeros(3), across) - bend_mm) * self.between(0.85, 1.2)) ** 2
        widths_mm = radius_mm * (1 + self.noise(3 * radius_mm + 15) * self.between(0.1, 0.3) * bending)
        return np.asarray((widths_mm - np.sqrt(squares)).clip(-FAR_MM, FAR_MM))


@lru_cache
def _enlarging(knots: int, smooth: bool = False) -> Array:
    matrix = interpolation(np.linspace(0, knots - 1, PATCH), knots)
    return interpolation(np.arange(PATCH), PATCH, PATCH / knots) @ matrix if smooth else matrix
