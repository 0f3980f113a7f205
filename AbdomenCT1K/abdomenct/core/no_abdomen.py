"""Telling a prediction in a scan without an abdomen. A network may call a brain or a bladder a liver."""

import numpy as np
from scipy import ndimage

from abdomenct.core.scheme import LabelScheme, load_scheme
from abdomenct.core.volume import Array, Volume

_EDGE_MM = 6.0  # A network is unsure at the scan's edge, so an organ that is cut by it may stop this short of it.
_LANDMARKS_ML = 15.0  # Of kidney and pancreas together. Less may be a rim of the bladder.
_FAT_HU = (-150, -50)
_LEAST_FAT_SHARE = 0.02  # Of the tissue. A quality phantom has none.


def clear_if_no_abdomen(labels: Volume, scan: Volume, scheme: LabelScheme) -> None:
    """Removes, in place, organs that cannot be any. ``scheme`` has the organs that the model knows.

    A scan that holds a whole liver or spleen holds kidney or pancreas too. Without those, only a part that the
    scan's edge cuts off can be real, such as the liver's dome in a chest CT.
    """
    known = load_scheme()
    name_of_value = {organ.value: found.name for organ in scheme.organs if (found := known.find(organ.name))}
    if not {"kidney", "pancreas"}.issubset(name_of_value.values()):
        return
    landmarks = [value for value, name in name_of_value.items() if name in ("kidney", "pancreas")]
    if sum(np.count_nonzero(labels.voxels_kji == value) for value in landmarks) * labels.voxel_ml >= _LANDMARKS_ML:
        return
    mask_kji = np.isin(labels.voxels_kji, list(name_of_value))
    if mask_kji.any() and not _may_be_cut_off(scan.with_voxels(mask_kji).reoriented("RAS"), scan.reoriented("RAS")):
        labels.voxels_kji[mask_kji] = 0


def _may_be_cut_off(mask: Volume, scan: Volume) -> bool:
    # Blank slices that pad a scan are beyond its edge.
    imaged = np.flatnonzero([axial.min() < axial.max() for axial in scan.voxels_kji])
    slices = slice(imaged[0], imaged[-1] + 1) if imaged.size else slice(0)
    mask_kji, scan_hu = mask.voxels_kji[slices], scan.voxels_kji[slices]
    if not mask_kji.any():
        return False
    pieces, _ = ndimage.label(mask_kji)  # The largest decides, so that a speck at the edge cannot vouch for it.
    box = ndimage.find_objects(pieces)[np.bincount(pieces[mask_kji]).argmax() - 1]
    gaps = np.array([min(part.start, size - part.stop) for part, size in zip(box, mask_kji.shape, strict=True)])
    return bool((gaps * scan.spacing_kji_mm).min() <= _EDGE_MM) and _has_fat(scan_hu[box[0]])


def _has_fat(scan_hu: Array) -> bool:
    tissue_hu = scan_hu[scan_hu > _FAT_HU[0]]
    return bool(np.count_nonzero(tissue_hu < _FAT_HU[1]) > _LEAST_FAT_SHARE * tissue_hu.size)
