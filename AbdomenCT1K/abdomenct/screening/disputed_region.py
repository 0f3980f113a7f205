"""The part of a prediction that a reviewer takes for one finding."""

import numpy as np
from scipy import ndimage

from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.scheme import Organ
from abdomenct.core.volume import Array, Volume
from abdomenct.screening.features import Place, voxel_at

_RIM_MM = 3.0  # Half the width of the rim by which any two outlines differ.
_FARTHEST_MM, _IN_SIGHT_MM = 12.0, 30.0  # A reviewer must see what changes.


def disputed_region(labels: Volume, predicted: Volume, organ: Organ, place_ras: Place) -> Array:
    """The connected disagreement about the organ at a place, if any, without the thin rim that runs round the organ.

    The prediction and the result are in the labels' voxel order.
    """
    region = np.zeros(labels.voxels_kji.shape, bool)
    turned = [volume.reoriented("RAS") for volume in (labels, predicted, labels.with_voxels(region))]
    label, prediction = (volume.voxels_kji == organ.value for volume in turned[:2])
    box = bounding_box(label ^ prediction)
    if box is None:
        return region
    box, spacing_mm = grown_box(box, np.ones(3), label.shape), turned[0].spacing_kji_mm
    place_kji = voxel_at(turned[0].ijk_to_ras, place_ras) - [part.start for part in box]

    def nearest(mask: Array) -> tuple[float, tuple[int, ...]]:
        places = np.argwhere(mask)
        apart_mm = np.linalg.norm((places - place_kji) * spacing_mm, axis=1)
        return (float(apart_mm.min()), tuple(places[apart_mm.argmin()])) if len(places) else (np.inf, ())

    left_out, taken_in = prediction[box] & ~label[box], label[box] & ~prediction[box]
    differing = min(left_out, taken_in, key=lambda mask: nearest(mask)[0])
    if nearest(differing)[0] > _FARTHEST_MM:
        return region
    # Thick within the slice, so that one skipped slice counts and a rim does not.
    width = [1, *(2 * np.maximum(1, np.rint(_RIM_MM / spacing_mm[1:])).astype(int) + 1)]
    cores = ndimage.minimum_filter(differing, width)
    if nearest(cores)[0] > _FARTHEST_MM + _RIM_MM:  # It is all thin here, so only what is in sight is taken.
        offsets_mm = (np.ogrid[tuple(map(slice, differing.shape))][axis] - place_kji[axis] for axis in range(3))
        cores = differing & (
            sum((it * mm) ** 2 for it, mm in zip(offsets_mm, spacing_mm, strict=True)) < _IN_SIGHT_MM**2
        )
    pieces, _ = ndimage.label(cores)
    grown = ndimage.maximum_filter(pieces == pieces[nearest(cores)[1]], [3, *(2 * it - 1 for it in width[1:])])
    turned[2].voxels_kji[box] = grown & differing  # A view of the region.
    return region
