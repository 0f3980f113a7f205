"""Made-up volumes. These need only what Slicer bundles."""

import numpy as np
from scipy.spatial.transform import Rotation

from abdomenct.core.volume import Volume, directions_of

ORIENTATIONS = ("LPS", "RAS", "LAS", "IPL")


def grid(orientation="LPS", spacing_ijk_mm=(0.75, 0.875, 2.5), tilt_degrees=(0, 0, 0)):
    ijk_to_ras = np.eye(4)
    tilt = Rotation.from_rotvec(tilt_degrees, degrees=True).as_matrix()
    ijk_to_ras[:3, :3] = tilt @ directions_of(orientation) * spacing_ijk_mm
    ijk_to_ras[:3, 3] = (12.5, -40.25, 103)
    return ijk_to_ras


def noise_scan(shape_kji=(6, 10, 12), ijk_to_ras=None, seed=0):
    voxels_kji = np.random.default_rng(seed).integers(-1000, 400, shape_kji).astype(np.int16)
    return Volume(voxels_kji, grid() if ijk_to_ras is None else ijk_to_ras)


def noise_labels(scan, seed=0):
    return scan.with_voxels(np.random.default_rng(seed).integers(0, 5, scan.voxels_kji.shape).astype(np.uint8))
