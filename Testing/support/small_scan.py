"""A real scan that shows all four organs in few of the starter model's tiles."""

from abdomenct import Volume, load_scheme, read_labels, read_scan
from abdomenct.core.resampling import bounding_box


def organs_of_a_small_patient(data):
    scan = read_scan(data / "cohort/images/hcc_015_0000.nii.gz")
    box = bounding_box(read_labels(data / "cohort/labels/hcc_015.nii.gz", load_scheme()).voxels_kji)
    return Volume(scan.voxels_kji[box], scan.ijk_to_ras)
