"""The starter's own drafts of a training scan, whose errors follow the image as no generated error does."""

from contextlib import suppress

import numpy as np

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.progress import MUTED
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Volume
from abdomenct.inference.predict import predict
from abdomenct.models.catalogue import STARTER

# The starter knows its training scans too well to err on them, so it is also shown a patient of another build and
# contrast: the scale along the three axes, the share of enhancement over muscle that is left, and added noise in HU.
_DISGUISES = (((1, 1, 1), 1, 0), ((0.8, 0.9, 1.15), 0.6, 15), ((1.2, 1.25, 0.85), 1.35, 25))
_MUSCLE_HU = 50


def starters_drafts(scan: Volume, scheme: LabelScheme, device: str) -> list[Volume]:
    drafts, rng = [], np.random.default_rng(0)
    for scale, enhancement, noise_hu in _DISGUISES:
        hu = rng.standard_normal(scan.voxels_kji.shape, np.float32) * noise_hu + scan.voxels_kji
        hu += (scan.voxels_kji.clip(_MUSCLE_HU, 300) - _MUSCLE_HU) * np.float32(enhancement - 1)
        disguised = Volume(hu, scan.ijk_to_ras @ np.diag([*scale, 1]))
        with suppress(AbdomenCTError):  # Where the starter cannot draft, generated errors are enough.
            draft = predict(disguised, STARTER, device=device, scheme=scheme, progress=MUTED)
            drafts.append(scan.with_voxels(draft.voxels_kji))
    return drafts
