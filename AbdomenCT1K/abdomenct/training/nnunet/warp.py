"""Another patient's build and pose, for sampling a patch: a turn, a stretch and a smooth warp."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from abdomenct.core.volume import Array


@dataclass(frozen=True)
class Pose:
    turn: Array  # A matrix, for places in [k, j, i].
    stretch_kji: Array

    @classmethod
    def drawn(
        cls, random: np.random.Generator, turn_sd_degrees: Sequence[float], size_sd: float, shape_sd: float
    ) -> "Pose":
        """The last two are of the stretch's logarithm: along all axes together, and along each."""
        turn = Rotation.from_rotvec(random.normal(0, turn_sd_degrees), degrees=True).as_matrix()
        return cls(turn, np.exp(random.normal(0, size_sd) + random.normal(0, shape_sd, 3)))

    def knots(self, random: np.random.Generator, centre_kji: Array, extent_kji: Array, count: int, sd: float) -> Array:
        """Where ``count`` points along each of a patch's edges lie in the case, each moved by about ``sd`` voxels."""
        along = (np.linspace(-size / 2, size / 2, count) for size in extent_kji)
        knots_kji = (np.stack(np.meshgrid(*along, indexing="ij"), -1) * self.stretch_kji) @ self.turn.T + centre_kji
        return np.asarray(knots_kji + random.normal(0, sd, knots_kji.shape))


def sampling_grid(knots_kji: Array, shape_kji: Array, patch_kji: list[int]) -> Tensor:
    """What ``grid_sample`` takes, for an array of ``shape_kji``."""
    knots_ijk = torch.tensor((2 * knots_kji / shape_kji - 1)[..., ::-1].copy(), dtype=torch.float32)
    return spread(knots_ijk.permute(3, 0, 1, 2)[None], patch_kji).permute(0, 2, 3, 4, 1)


def spread(knots: Tensor, patch_kji: list[int]) -> Tensor:
    return functional.interpolate(knots, patch_kji, mode="trilinear", align_corners=True)
