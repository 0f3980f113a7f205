"""Small label files whose scores can be worked out by hand."""

import csv

import numpy as np

from abdomenct.core.files import write_volume
from abdomenct.core.volume import Volume

IJK_TO_RAS = np.diag([-1.0, -1.0, 2.5, 1.0])
ORGANS = ["liver", "kidney", "spleen", "pancreas"]


def boxes(shift=0, values=(1, 2, 3, 4)):
    """Four boxes of 10 x 4 x 4 voxels, 0.4 ml each. Shifted along i, each has a DSC of 1 - shift / 10."""
    labels_kji = np.zeros((8, 28, 24), np.uint8)
    for index, value in enumerate(values):
        labels_kji[1:5, 2 + 6 * index : 6 + 6 * index, 2 + shift : 12 + shift] = value
    return Volume(labels_kji, IJK_TO_RAS)


def write_cases(folder, **volumes):
    for name, volume in volumes.items():
        write_volume(folder / f"{name}.nii.gz", volume)
    return folder


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def column(output, heading="dsc"):
    """One column of scores.csv by case and organ, with None for an empty cell."""
    rows = read_rows(output / "scores.csv")
    return {(row["case"], row["organ"]): round(float(row[heading]), 9) if row[heading] else None for row in rows}


def each_organ(**value_of_case):
    return {(case, organ): value for case, value in value_of_case.items() for organ in ORGANS}
