"""The demo's sample has no labels, but TotalSegmentator's own output covers 30 of its slices."""

import numpy as np

from abdomenct.core.files import read_label_map, read_scan

_THEIR_VALUES = ([5], [2, 3], [1], [7])


def labelled_part_of_sample(data, labels):
    """That output with the default scheme's values, and the same slices of ``labels``."""
    part, whole = (
        read_scan(data / name).reoriented("RAS").voxels_kji.astype(float)
        for name in ("formats/totalsegmentator_ct.nii.gz", "sample/example_ct.nii.gz")
    )
    count = len(part)
    first = min(range(len(whole) - count + 1), key=lambda k: np.abs(whole[k : k + count] - part).mean())
    theirs = read_label_map(data / "formats/totalsegmentator_seg.nii.gz").reoriented("RAS")
    values = np.select([np.isin(theirs.voxels_kji, values) for values in _THEIR_VALUES], [1, 2, 3, 4])
    ours_kji = labels.reoriented("RAS").voxels_kji[first : first + count]
    return theirs.with_voxels(values.astype(np.uint8)), theirs.with_voxels(ours_kji)
