"""A user who knows the right labels and clicks on what is wrong, and the perfect brush to compare with."""

import numpy as np
from scipy import ndimage

from abdomenct.core.resampling import bounding_box, grown_box


def next_click(mask, truth, spacing_mm, rng=None):
    """The voxel, whether it is inside, and its depth in the error in mm. None if nothing is wrong.

    The voxel is the deepest: by its distance to the error's border, plus half of that distance's 3x3x3 mean.
    With ``rng``, it is any voxel of the error's connected component there that is at least a third as deep.
    """
    best = None
    for inside, error in ((True, truth & ~mask), (False, mask & ~truth)):
        if (box := bounding_box(error)) is None:
            continue
        depth_mm = ndimage.distance_transform_edt(np.pad(error[box], 1), spacing_mm).astype(np.float32)
        score = (depth_mm + ndimage.uniform_filter(depth_mm, 3) / 2) * (depth_mm > 0)
        if best is None or score.max() > best[0].max():
            best = score, depth_mm, box, inside
    if best is None:
        return None
    score, depth_mm, box, inside = best
    voxel = np.unravel_index(score.argmax(), score.shape)
    if rng:
        components, _ = ndimage.label(depth_mm > 0)
        voxel = tuple(rng.choice(np.argwhere((components == components[voxel]) & (score >= score.max() / 3))))
    return tuple(int(at - 1 + part.start) for at, part in zip(voxel, box, strict=True)), inside, float(depth_mm[voxel])


def paint_ball(mask, voxel, inside, depth_mm, spacing_mm):
    """The perfect brush: the largest ball that fits in the error."""
    box = grown_box(tuple(slice(at, at + 1) for at in voxel), depth_mm / spacing_mm, mask.shape)
    squares = sum(((axis - at) * mm) ** 2 for axis, at, mm in zip(np.ogrid[box], voxel, spacing_mm, strict=True))
    mask[box][squares < (depth_mm - 1e-3) ** 2] = inside
