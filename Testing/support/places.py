"""A generated abdomen whose labels have one defect for each exact repair."""

import numpy as np
from scipy import ndimage

from support.screening import LIVER, PANCREAS, SPLEEN, abdomen


def ball(grid, centre_kji, radius_mm):
    grid_kji = np.indices(grid.voxels_kji.shape, sparse=True)
    return (
        sum(((grid_kji[axis] - centre_kji[axis]) * grid.spacing_kji_mm[axis]) ** 2 for axis in range(3)) < radius_mm**2
    )


def deepest_kji(grid, mask):
    return np.unravel_index(
        ndimage.distance_transform_edt(np.pad(mask, 1), grid.spacing_kji_mm)[1:-1, 1:-1, 1:-1].argmax(), mask.shape
    )


def faulty_abdomen(seed=0):
    """The scan, the right labels, and the wrong: a hole in the liver, a part of it as pancreas, and a stray spleen."""
    scan, right = abdomen(seed, step=2)
    wrong_kji = right.voxels_kji.copy()
    wrong_kji[ball(scan, deepest_kji(scan, wrong_kji == LIVER.value), 24)] = 0
    wrong_kji[ball(scan, deepest_kji(scan, wrong_kji == LIVER.value), 10)] = PANCREAS.value
    wrong_kji[ball(scan, deepest_kji(scan, (right.voxels_kji == 0) & (scan.voxels_kji > -200)), 10)] = SPLEEN.value
    return scan, right, right.with_voxels(wrong_kji)


def with_lesion_left_out():
    """The scan, labels whose liver leaves out an isodense lesion at its surface, and the lesion."""
    scan, labels = abdomen(step=2)
    liver = labels.voxels_kji == LIVER.value
    k, j, _ = deepest_kji(scan, liver)
    lesion = liver & ball(scan, (k, j, np.flatnonzero(liver[k, j]).max() - 2), 38)
    labels.voxels_kji[lesion] = 0
    return scan, labels, lesion
