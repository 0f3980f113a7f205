"""A made-up CT with three bright balls, which any click model must find. It needs only what Slicer bundles."""

import numpy as np

from abdomenct.core.volume import Volume
from support.noise import grid

SHAPE_KJI = (32, 40, 72)
LEFT, MIDDLE, RIGHT = (16, 20, 14), (16, 20, 36), (16, 20, 58)


def ball(centre_kji, radius=7):
    return radius > np.linalg.norm(np.indices(SHAPE_KJI).T - centre_kji, axis=-1).T


def scan_of_balls(orientation="LPS"):
    hu = np.where(ball(LEFT) | ball(MIDDLE) | ball(RIGHT), 150, -100) + np.random.default_rng(0).normal(0, 8, SHAPE_KJI)
    hu[:, :3] = -1000
    return Volume(hu.astype(np.int16), grid(orientation, (2, 2, 2)))


def ras_of(scan, point_kji):
    return (scan.ijk_to_ras @ [*point_kji[::-1], 1])[:3]
