"""The paper's CRF through pydensecrf, with every voxel at its true position. The paper's code scrambles them."""

import importlib
from typing import Any

import numpy as np

from abdomenct.core.errors import UsageError
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.resampling import whole_box
from abdomenct.core.volume import Volume
from abdomenct.correction.completion.crf import paper_settings
from abdomenct.correction.completion.probabilities import CERTAIN, Probabilities

_GREY_LEVELS = 255
_BYTES_PER_VOXEL = 260


def load_pydensecrf() -> Any:
    try:
        return importlib.import_module("pydensecrf.densecrf")
    except ImportError as error:
        raise UsageError(
            "--crf paper needs pydensecrf; run 'pip install pydensecrf2', which needs a C++ compiler, or give "
            "--crf paper-fast."
        ) from error


def paper_crf(scan: Volume, probabilities: Probabilities, progress: Progress = NO_LISTENER) -> Volume:
    densecrf, shape = load_pydensecrf(), scan.voxels_kji.shape
    if not probabilities.log_odds:
        return probabilities.labels
    memory_gb = scan.voxels_kji.size * _BYTES_PER_VOXEL / 1e9
    progress.update(f"Running the paper's CRF, which needs about {memory_gb:.1f} GB of memory")
    settings = paper_settings(scan.spacing_kji_mm)
    values = np.array([0, *probabilities.log_odds], np.uint8)
    crf = densecrf.DenseCRF(scan.voxels_kji.size, len(values))

    # The negative log of the softmax, but for a term that is the same for all labels of a voxel.
    energies = np.zeros((len(values), *shape), np.float32)
    for energy, patch in zip(energies[1:], probabilities.log_odds.values(), strict=True):
        energy[...] = -patch.within(whole_box(shape), -CERTAIN)
    crf.setUnaryEnergy(energies.reshape(len(values), -1))
    del energies

    features = np.empty((4, *shape), np.float32)
    for weight, widths_mm, count in (
        (settings.smoothness_weight, settings.smoothness_mm, 3),
        (settings.bilateral_weight, settings.bilateral_mm, 4),
    ):
        for axis, step in enumerate(scan.spacing_kji_mm / widths_mm):
            np.moveaxis(features[axis], axis, -1)[...] = np.arange(shape[axis]) * step
        low, high = settings.window_hu
        level_hu = (high - low) / _GREY_LEVELS
        features[3] = ((scan.voxels_kji.clip(low, high) - low) / level_hu).astype(np.uint8)
        features[3] *= level_hu / settings.bilateral_hu
        crf.addPairwiseEnergy(features[:count].reshape(count, -1), compat=weight)
    del features
    return scan.with_voxels(values[np.asarray(crf.inference(settings.iterations)).argmax(axis=0)].reshape(shape))
