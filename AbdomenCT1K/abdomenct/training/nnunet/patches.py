"""Augmented training patches for the small network, cheap enough to make on the cores that train it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from abdomenct.core.volume import Array
from abdomenct.training.nnunet.generated import GeneratedPatch
from abdomenct.training.nnunet.warp import Pose, sampling_grid, spread

# nnU-Net's CT normalisation. It is wider than the organs' own range, so that fat, gas and bone still differ.
WINDOW_HU = {"percentile_00_5": -300, "percentile_99_5": 400, "mean": 50, "std": 120}
_LOW_HU, _HIGH_HU, _MEAN_HU, _STD_HU = WINDOW_HU.values()
_CACHED_CASES = 64
_SOFT_TISSUE_HU = 0


class PatchSampler:
    """An endless iterator of batches, as nnU-Net's trainer takes them. A patch of two sizes is one axial slice."""

    def __init__(self, dataset: Any, patch: list[int], batch_size: int, scale_count: int, organ_count: int) -> None:
        self._dataset = dataset
        self._is_slice = len(patch) == 2
        self._patch_kji = np.array([1, *patch][-3:])
        self._organ_count = organ_count  # The class after the organs' marks what is not annotated.
        self._batch_size = batch_size
        self._scale_count = scale_count
        self.generated_organs: Mapping[str, int] | None = None  # With their classes, patches get generated disease.
        self.organ_cases: list[list[str]] = []  # With the cases that annotate each organ, the organs take turns.
        self.lesion_hosts: Mapping[int, int] = {}  # By each lesion's class, its organ's.
        self._case = lru_cache(_CACHED_CASES)(self._load_case)
        self.reseed(0)

    def reseed(self, *seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._noise = torch.Generator().manual_seed(int(self._random.integers(2**31)))

    def __next__(self) -> dict[str, Any]:
        # The first patch always holds an organ. The others must also teach what the rest of a body looks like.
        names, chance = self._draw_cases(), 0.6 if self.organ_cases else 0.4
        patches = [self._patch(name, on_organ=index == 0 or self._chance(chance)) for index, name in enumerate(names)]
        scans, labels = (torch.cat(parts) for parts in zip(*patches, strict=True))
        steps = [2**scale for scale in range(self._scale_count)]
        if self._is_slice:
            scans, labels = scans[:, :, 0], labels[:, :, 0]
        targets = [labels[:, :, *[slice(step // 2, None, step)] * (labels.ndim - 2)].contiguous() for step in steps]
        return {"data": scans, "target": targets, "keys": names}

    def _draw_cases(self) -> list[str]:
        if not self.organ_cases:
            return [str(name) for name in self._random.choice(self._dataset.identifiers, self._batch_size)]
        turns = np.resize(self._random.permutation(len(self.organ_cases)), self._batch_size)
        return [str(self._random.choice(self.organ_cases[turn])) for turn in turns]

    def _load_case(self, name: str) -> tuple[Tensor, Tensor, list[Array], Array | None]:
        scan, labels, _, properties = self._dataset.load_case(name)
        scan_hu = torch.from_numpy(scan[:])[None] * _STD_HU + _MEAN_HU
        places = {classes: found[:, 1:] for classes, found in properties["class_locations"].items() if len(found)}
        organs_kji = [found for classes, found in places.items() if not isinstance(classes, tuple)]
        annotated_kji = next((found for classes, found in places.items() if isinstance(classes, tuple)), None)
        # Labels are sampled one up, so that 0 marks what lies outside the scan.
        return scan_hu, torch.from_numpy(labels[:])[None].clamp(min=0).float() + 1, organs_kji, annotated_kji

    def _patch(self, name: str, on_organ: bool) -> tuple[Tensor, Tensor]:
        scan_hu, labels, organs_kji, annotated_kji = self._case(name)
        shape_kji = np.array(scan_hu.shape[2:])
        if on_organ and organs_kji:
            places_kji = organs_kji[self._random.integers(len(organs_kji))]
            offset = self._random.uniform(-0.3, 0.3, 3)
            if self.generated_organs is not None and self._chance(0.45):
                # Schemes list the small organs last, and those take longest to learn.
                places_kji, offset = organs_kji[-1], offset / 2
            centre_kji = self._random.choice(places_kji) + offset * (self._patch_kji - 1)
        elif annotated_kji is not None:
            centre_kji = self._random.choice(annotated_kji)
        elif self.organ_cases:  # Only an organ's few cases can teach what it is not, so no patch is spent on air.
            tries_kji = self._random.uniform(0, shape_kji, (32, 3))
            centre_kji = tries_kji[np.argmax(scan_hu.numpy()[0, 0, *tries_kji.astype(int).T] > _SOFT_TISSUE_HU)]
        else:
            centre_kji = self._random.uniform(0, shape_kji)
        if self._is_slice:
            k = int(centre_kji[0])
            scan_hu, labels, shape_kji[0] = scan_hu[:, :, k : k + 1], labels[:, :, k : k + 1], 1
        inset_kji = np.minimum(0.35 * self._patch_kji, shape_kji / 2)
        grid = self._sampling_grid(np.clip(centre_kji, inset_kji, shape_kji - inset_kji), shape_kji)
        labels = functional.grid_sample(labels, grid, mode="nearest", align_corners=False).long()
        outside, labels = labels == 0, (labels - 1).clamp_(min=0)
        scan_hu = functional.grid_sample(scan_hu, grid, padding_mode="border", align_corners=False)
        if self.generated_organs is not None:
            generated = GeneratedPatch(scan_hu, labels, self.generated_organs, self._random)
            generated.vary()
            scan_hu, labels = generated.scan_hu, generated.classes.masked_fill(outside, 0)
        scan_hu = self._vary_scanner(self._vary_contrast(scan_hu, labels * (labels <= self._organ_count)))
        if self.generated_organs is not None and self._chance(0.12):  # Some archives keep only a window of HU.
            scan_hu.clamp_(-self._random.uniform(100, 250), self._random.uniform(200, 400))
        scan = (scan_hu.clamp_(_LOW_HU, _HIGH_HU) - _MEAN_HU) / _STD_HU
        return scan.masked_fill_(outside, 0), labels  # nnU-Net pads with 0 too.

    def _sampling_grid(self, centre_kji: Array, shape_kji: Array) -> Tensor:
        pose, knot_count = Pose.drawn(self._random, (10, 0, 0) if self._is_slice else (10, 6, 6), 0.09, 0.07), 6
        if self.generated_organs is not None:  # A long training soon knows its patients' shapes by heart.
            knot_count = int(self._random.integers(5, 10))
            pose = replace(pose, stretch_kji=pose.stretch_kji * np.exp(self._random.normal(-0.03, 0.07)))
        warp_sd = self._random.uniform(0, 2.5) * (6 / knot_count)
        knots_kji = pose.knots(self._random, centre_kji, self._patch_kji, knot_count, warp_sd)
        if self._is_slice:
            knots_kji[..., 0] = 0.5
        return sampling_grid(knots_kji, shape_kji, self._patch_kji.tolist())

    def _vary_contrast(self, scan_hu: Tensor, labels: Tensor) -> Tensor:
        """Another contrast phase, and organs that are fatty, enhanced or patchy."""
        if self._chance(0.6):
            enhancement_hu = (scan_hu - 40).clamp_(0, _HIGH_HU)
            scan_hu = scan_hu + enhancement_hu * self._random.uniform(-0.6, 0.6)
        if self._chance(0.5):
            shifts_hu = torch.tensor([0, *self._random.normal(0, 16, int(labels.max()))], dtype=torch.float32)
            for lesion, host in self.lesion_hosts.items():  # A shift of its own could erase a faint lesion.
                if lesion < len(shifts_hu):
                    shifts_hu[lesion] = shifts_hu[host] if host < len(shifts_hu) else 0
            scan_hu = scan_hu + shifts_hu[labels]
        if self._chance(0.3):
            patchiness = spread(torch.randn((1, 1, 8, 10, 10), generator=self._noise), self._patch_kji.tolist())
            scan_hu = scan_hu + patchiness * (labels > 0) * self._random.uniform(0, 25)
        return scan_hu * float(np.exp(self._random.normal(0, 0.08))) + self._random.normal(0, 10)

    def _vary_scanner(self, scan_hu: Tensor) -> Tensor:
        """Thick slices and noise. nnU-Net resamples without smoothing, so a thin-slice scan keeps all its noise."""
        if self._chance(0.3 if self.generated_organs is None else 0.12) and not self._is_slice:
            size_kji = scan_hu.shape[2:]
            slice_count = round(size_kji[0] * self._random.uniform(0.45, 0.8))
            thick = functional.interpolate(scan_hu, (slice_count, *size_kji[1:]), mode="trilinear")
            scan_hu = functional.interpolate(
                thick, size_kji, mode="nearest-exact" if self._chance(0.6) else "trilinear"
            )
        if self._chance(0.7):
            scan_hu = scan_hu + torch.randn(scan_hu.shape, generator=self._noise) * abs(self._random.normal(0, 18))
        return scan_hu

    def _chance(self, probability: float) -> bool:
        return bool(self._random.random() < probability)
