"""Patches for fine-tuning the small network, which has little left to learn but exactly where outlines run.

They are sampled from cases stored at a finer spacing than the network's, so that turning a patch neither blurs the
scan nor moves its labels. Nothing is painted along an outline, which would give the answer away.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from abdomenct.core.volume import Array
from abdomenct.training.nnunet.patches import WINDOW_HU
from abdomenct.training.nnunet.warp import Pose, sampling_grid
from abdomenct.training.steps import FINER_BY

_LOW_HU, _HIGH_HU, _MEAN_HU, _STD_HU = WINDOW_HU.values()
_OPEN_CASES = 32
_KNOTS = 5


class TuningSampler:
    """An endless iterator of batches, as nnU-Net's trainer takes them. Places are in the stored cases' voxels."""

    def __init__(self, dataset: Any, patch: list[int], batch_size: int) -> None:
        self._identifiers, self._case = dataset.identifiers, lru_cache(_OPEN_CASES)(dataset.load_case)
        self._patch, self._batch_size = patch, batch_size
        self._extent_kji = (np.array(patch) - 1) * FINER_BY
        self.reseed(0)

    def reseed(self, *seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def __next__(self) -> dict[str, Any]:
        names = [str(name) for name in self._random.choice(self._identifiers, self._batch_size)]
        scans, labels = (torch.cat(parts) for parts in zip(*map(self._sample, names), strict=True))
        return {"data": scans, "target": [labels], "keys": names}

    def _sample(self, name: str) -> tuple[Tensor, Tensor]:
        stored_scan, stored_labels, _, properties = self._case(name)
        shape_kji = np.array(stored_scan.shape[1:])
        knots_kji = self._knots(self._centre(properties["class_locations"], shape_kji))
        starts = np.floor(knots_kji.min((0, 1, 2)) - 1).clip(0, shape_kji - 1).astype(int)
        stops = np.ceil(knots_kji.max((0, 1, 2)) + 1).clip(starts + 1, shape_kji).astype(int)
        box = (slice(None), *map(slice, starts.tolist(), stops.tolist()))
        grid = sampling_grid(knots_kji - starts, stops - starts, self._patch)
        scan, labels = (
            functional.grid_sample(torch.from_numpy(stored[box])[None].float(), grid, mode, "border", False)
            for stored, mode in ((stored_scan, "bilinear"), (stored_labels, "nearest"))
        )
        outside = (grid.abs() > 1).any(-1)[:, None]
        scan = (self._vary(scan * _STD_HU + _MEAN_HU).clamp_(_LOW_HU, _HIGH_HU) - _MEAN_HU) / _STD_HU
        return scan.masked_fill_(outside, 0), labels.long().clamp_(min=0).masked_fill_(outside, 0)

    def _centre(self, locations: dict[Any, Array], shape_kji: Array) -> Array:
        """Mostly by an organ. The rest keeps false positives down elsewhere."""
        organs = [found for classes, found in locations.items() if len(found) and not isinstance(classes, tuple)]
        annotated = [found for classes, found in locations.items() if len(found) and isinstance(classes, tuple)]
        centre_kji = self._random.uniform(0, shape_kji)
        if choices := organs if organs and self._random.random() < 0.85 else annotated:
            place_kji = self._random.choice(choices[self._random.integers(len(choices))])[1:]
            centre_kji = place_kji + self._random.uniform(-0.3, 0.3, 3) * self._extent_kji
        inset_kji = np.minimum(0.45 * self._extent_kji, shape_kji / 2)
        return np.asarray(np.clip(centre_kji, inset_kji, shape_kji - inset_kji))

    def _knots(self, centre_kji: Array) -> Array:
        """A slight turn, stretch and warp."""
        pose = Pose.drawn(self._random, (8, 3, 3), 0.07, 0.05)
        return pose.knots(self._random, centre_kji, self._extent_kji, _KNOTS, self._random.uniform(0, 1.5) * FINER_BY)

    def _vary(self, scan_hu: Tensor) -> Tensor:
        """Other contrast phases and scanners, which a few cases would otherwise make the network forget."""
        if self._random.random() < 0.5:
            scan_hu = scan_hu + (scan_hu - 40).clamp_(0, _HIGH_HU) * self._random.uniform(-0.6, 0.4)
        if self._random.random() < 0.4:
            noise = torch.from_numpy(self._random.standard_normal(scan_hu.shape, np.float32))
            scan_hu = scan_hu + noise * abs(self._random.normal(0, 12))
        return scan_hu * float(np.exp(self._random.normal(0, 0.06))) + self._random.normal(0, 8)
