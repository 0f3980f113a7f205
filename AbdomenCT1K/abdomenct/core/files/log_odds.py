"""How sure a model was of each organ, stored compactly beside its labels and in their voxel order."""

from pathlib import Path

import numpy as np

from abdomenct.core.files.atomic import atomic_file
from abdomenct.core.patches import Patch

_STEPS_PER_UNIT = 4


def write_log_odds(path: Path, log_odds: dict[int, Patch]) -> None:
    arrays = {}
    for value, patch in log_odds.items():
        arrays[f"corner_{value}"] = np.array([part.start for part in patch.box])
        arrays[f"steps_{value}"] = np.rint(patch.values * _STEPS_PER_UNIT).clip(-127, 127).astype(np.int8)
    with atomic_file(path) as partial:
        np.savez_compressed(partial, allow_pickle=False, **arrays)


def read_log_odds(path: Path) -> dict[int, Patch]:
    log_odds = {}
    with np.load(path) as arrays:
        for value in (int(name.removeprefix("steps_")) for name in arrays if name.startswith("steps_")):
            steps, corner = arrays[f"steps_{value}"], arrays[f"corner_{value}"].tolist()
            box = tuple(slice(start, start + size) for start, size in zip(corner, steps.shape, strict=True))
            log_odds[value] = Patch(box, steps.astype(np.float32) / _STEPS_PER_UNIT)
    return log_odds
