"""Labels with how sure they are."""

from dataclasses import dataclass

import numpy as np

from abdomenct.core.patches import Patch
from abdomenct.core.volume import Volume

CERTAIN = 30.0  # The log-odds of what a person drew.
SURE = 20.0  # The most that anything else gets.
HELD = np.float32(6)  # What it takes to win a voxel from another organ's draft.


@dataclass(frozen=True, eq=False)
class Probabilities:
    """``log_odds`` holds each organ's against the background, by its value. Outside its patch an organ is absent.

    The patches are float32, and in the voxel order of the scan.
    """

    labels: Volume
    log_odds: dict[int, Patch]
