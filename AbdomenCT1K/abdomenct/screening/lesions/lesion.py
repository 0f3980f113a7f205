"""A region that may be a lesion which its organ's label leaves out."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from abdomenct.core.volume import Array
from abdomenct.screening.features import SUSPECT, CheckResult, PointRas

INDENTATION, CUT_LESION = "indentation", "cut lesion"
MOST_OF_A_KIND = 3
_SUSPECT_EXCESS = 1.5


@dataclass(frozen=True, eq=False)
class Lesion:
    kind: str
    excess: float  # The evidence, as a multiple of the most that normal anatomy gives. It is over 1.
    reason: str
    position_ras: PointRas
    region: Array  # In the organ's crop.
    core: Array | None = None  # The region's thick part, where all of that is sure to be the lesion.


def lesion_checks(lesions: Collection[Lesion]) -> Iterator[CheckResult]:
    """One of each kind. A large tumour is often cut in several places, and the largest suspect part is shown."""
    for kind in (INDENTATION, CUT_LESION):
        if own := [lesion for lesion in lesions if lesion.kind == kind]:
            strength = SUSPECT + 2.5 * math.log2(max(lesion.excess for lesion in own) / _SUSPECT_EXCESS)
            shown = max(own, key=lambda lesion: (min(lesion.excess, _SUSPECT_EXCESS), np.count_nonzero(lesion.region)))
            yield CheckResult(kind, strength, shown.reason, shown.position_ras)
