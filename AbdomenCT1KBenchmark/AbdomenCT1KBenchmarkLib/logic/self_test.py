"""Two folders for the module's self-test, which needs no data, engine or network."""

from pathlib import Path

import numpy as np

from abdomenct.core.files import write_volume
from abdomenct.core.volume import Volume
from abdomenct.reports.requests import EvaluateRequest


def half_overlapping_livers(folder: Path) -> EvaluateRequest:
    labels_kji = np.zeros((24, 16, 16), np.uint8)
    labels_kji[4:12, 4:12, 4:12] = 1
    for name, voxels_kji in (("reference", labels_kji), ("prediction", np.roll(labels_kji, 4, axis=0))):
        write_volume(folder / name / "cube.nii", Volume(voxels_kji, np.eye(4)))
    return EvaluateRequest(folder / "reference", [folder / "prediction"], folder / "scores", organs=["liver"])
