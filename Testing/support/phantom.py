"""The demo's phantom, which takes over a second to make. Each call gets voxels of its own."""

import functools

import numpy as np

from abdomenct import Volume
from abdomenct.inference.phantom import make_phantom

_made_once = functools.cache(make_phantom)


def whole_phantom():
    return tuple(volume.with_voxels(volume.voxels_kji.copy()) for volume in _made_once())


def trimmed_phantom():
    """Cut close round its organs, so that the starter model needs 8 tiles and not 18."""
    scan, labels = _made_once()
    box = np.s_[11:97, :, 15:129]
    ijk_to_ras = scan.ijk_to_ras.copy()
    ijk_to_ras[:, 3] = scan.ijk_to_ras @ (box[2].start, 0, box[0].start, 1)
    return tuple(Volume(volume.voxels_kji[box].copy(), ijk_to_ras) for volume in (scan, labels))
