"""What a small data set lacks, painted into a training patch: no contrast, fat, atrophy, tumours and odd scans.

A patch is ``[1, 1, k, j, i]`` at about 3 mm, so lengths are in voxels of that size.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_FAT_HU = -100.0
_UNENHANCED_HU = {"liver": 55, "kidney": 31, "spleen": 46}
# From a scan with contrast to one without. Fat and gas stay, and whatever took up contrast falls to muscle's HU.
_ENHANCED_KNOTS_HU, _UNENHANCED_KNOTS_HU = (-100, 0, 55, 110, 250), (-100, -12, 33, 43, 55)
_BONE_HU = 280
_GRAZED_SHARE = 0.22  # Of a thick slice. So little pancreas still shows against fat, and people outline it.
_LESION_RADII = {"liver": (3, 20), "kidney": (2, 8), "spleen": (2, 6), "pancreas": (2, 5)}


class GeneratedPatch:
    """Changes a patch and its classes together. ``organs`` gives the class of each organ that is annotated in it."""

    def __init__(
        self, scan_hu: Tensor, classes: Tensor, organs: Mapping[str, int], random: np.random.Generator
    ) -> None:
        self.scan_hu, self.classes, self._random = scan_hu, classes, random
        self._noise = torch.Generator().manual_seed(int(random.integers(2**31)))
        counts = torch.bincount(classes.flatten(), minlength=max(organs.values(), default=0) + 1)
        self._organs = {name: value for name, value in organs.items() if counts[value] > 30}

    def vary(self) -> None:
        if self._chance(0.4):  # Sampling the patch blurred it.
            self.scan_hu += (self.scan_hu - _blurred(self.scan_hu)) * self._between(0.2, 0.9)
        if is_atrophic := "pancreas" in self._organs and self._chance(0.28):
            self.shrink_pancreas()  # While contrast still tells its vessels from it.
        if self._chance(0.7 if is_atrophic else 0.15):  # The hardest pancreas has all three: thin, plain and fatty.
            self.remove_contrast()
        if "liver" in self._organs and self._chance(0.15):
            self.make_liver_fatty()
        if "pancreas" in self._organs and self._chance(0.7 if is_atrophic else 0.1):
            self.make_pancreas_fatty()
        if self._chance(0.15):
            self.add_oedema()
        hosts = [name for name in ("liver", "liver", "liver", *_LESION_RADII, "kidney") if name in self._organs]
        if hosts and self._chance(0.3):
            self.add_lesion(str(self._random.choice(hosts)))
        if self._chance(0.15):
            self.add_bowel()
        if not is_atrophic and self._chance(0.45):
            self.thicken_slices()
        # One organ can look right either way round, and the network must never learn to doubt a true scan.
        if is_flipped := len(self._organs.keys() - {"background", "ignore"}) > 1 and self._chance(0.11):
            self.flip()
        if self._chance(0.45 if is_flipped else 0.12):
            self.shorten()

    def remove_contrast(self) -> None:
        scan_hu = self.scan_hu
        plain_hu = scan_hu.clamp(max=_ENHANCED_KNOTS_HU[0])
        slopes = np.diff(_UNENHANCED_KNOTS_HU) / np.diff(_ENHANCED_KNOTS_HU)
        for low_hu, high_hu, slope in zip(_ENHANCED_KNOTS_HU, _ENHANCED_KNOTS_HU[1:], slopes, strict=False):
            plain_hu += (scan_hu - low_hu).clamp_(0, high_hu - low_hu) * slope
        bone = (_blurred(((scan_hu > _BONE_HU) & (self.classes == 0)).float()) * 5).clamp_(max=1)
        self.scan_hu = plain_hu.lerp(scan_hu, bone.clamp_(min=self._between(-0.1, 0.2)))
        for name, usual_hu in _UNENHANCED_HU.items():
            if name in self._organs:
                shift_hu = self._random.normal(usual_hu, 5) - self._median_hu(name)
                self.scan_hu += _blurred(self._mask(name).float()) * shift_hu
        self.scan_hu += self._field(1) * self._between(3, 13)  # The curve flattened the scan's own noise.

    def make_liver_fatty(self) -> None:
        """The vessels keep their HU, and so stand out."""
        usual_hu = self._median_hu("liver")
        parenchyma = _blurred(self._mask("liver").float()) * ((usual_hu + 60 - self.scan_hu) / 40).clamp_(0, 1)
        self.scan_hu -= parenchyma * (1 + 0.12 * self._field(14)) * self._between(20, min(95, usual_hu + 20))

    def shrink_pancreas(self) -> None:
        """Fat replaces its outer part. The neck and the tail thin in proportion, and do not vanish."""
        pancreas, usual_hu = self._mask("pancreas"), self._median_hu("pancreas")
        depth = _blurred(pancreas.float(), 3)
        deepest = _spread(functional.max_pool3d(functional.max_pool3d(depth, 2), 3, 1, 1), depth)
        height = depth / deepest.clamp_(min=0.05) + 0.07 * self._field(2) + 0.06 * self._field(9)
        kept = ((height - self._between(0.58, 0.92)) / 0.2 + 0.5).clamp_(0, 1) * pancreas
        # The rim outside the label holds some pancreas too. Vessels there, which are denser, stay.
        rim = (depth / 0.22).clamp_(max=1) * ((usual_hu + 45 - self.scan_hu) / 30).clamp_(0, 1)
        rim *= (self.classes == 0) & (self.scan_hu > _FAT_HU)
        strands = (self._field(1.3) * 0.1 + self._between(-0.1, 0.22)).clamp_(0, 0.4)  # They stay in the fat.
        self.scan_hu.lerp_(self._fat_hu(), torch.where(pancreas, (1 - kept) * (1 - strands), rim))
        self.classes = self.classes.masked_fill(pancreas & (kept < 0.5), 0)
        if not self._mask("pancreas").any():  # The patch held only a sliver.
            del self._organs["pancreas"]

    def make_pancreas_fatty(self) -> None:
        """Marbled with fat. Other tissue is marbled in places too, or the texture alone would give the organ away."""
        reach = (_blurred(self._mask("pancreas").float()) * 1.6).clamp_(max=1)
        elsewhere = (self._field(10) - 1.3).clamp_(0, 0.3) / 0.3 * ((self.classes == 0) & (self.scan_hu.abs() < 90))
        share = self._between(0.12, 0.52) * (1 + 0.25 * self._field(12)) + self._field(1.4) * self._between(0.04, 0.2)
        self.scan_hu.lerp_(torch.tensor(_FAT_HU), share.clamp_(0, 0.95) * reach.maximum(elsewhere))

    def add_oedema(self) -> None:
        """Fat turns towards water, as with ascites or in a wasted patient, so that organs lose their dark outline."""
        fat = ((10 - self.scan_hu) / 110).clamp_(0, 1) * (self.scan_hu > -170)
        self.scan_hu += fat * (self._field(16) + self._between(-0.3, 1.5)).clamp_(0, 1) * self._between(30, 105)

    def add_lesion(self, host: str) -> None:
        """Part of its organ, also where it bulges. It may be a cyst, necrotic, or full of embolic material."""
        organ, usual_hu = self._mask(host), self._median_hu(host)
        radius = float(np.exp(self._between(*np.log(_LESION_RADII[host]))))
        lesion = self._blob(organ, radius)
        near = _blurred(organ.float())
        if self._chance(0.35):
            near += (_blurred(near, 4) > 0.02) & (self.classes == 0) & (self.scan_hu.abs() < 130)
        inside = (lesion + 0.5).clamp(0, 1) * near.clamp_(max=1)
        is_cyst = self._chance(0.6 if host == "kidney" else 0.1)
        mean_hu = self._between(5, 25) if is_cyst else max(usual_hu + self._random.normal(-25, 30), 25)
        tissue_hu = mean_hu + self._field(1) * 7 + self._field(self._between(2, 5)) * (not is_cyst) * usual_hu / 8
        if not is_cyst and self._chance(0.35):
            tissue_hu.lerp_(torch.tensor(20.0), (lesion - 0.35 * radius + self._field(3)).clamp_(0, 1))
        if host == "liver" and self._chance(0.3):
            tissue_hu += (self._field(2) + 0.6 * self._field(8) - self._between(0.5, 1.6)).clamp_(0, 1.5) * 300
        self.scan_hu.lerp_(tissue_hu, inside)
        self.classes = self.classes.masked_fill((inside > 0.5) & (self.classes == 0), self._organs[host])

    def add_bowel(self) -> None:
        """A distended loop beside the organs, with gas on its fluid."""
        free = (self.classes == 0) & (self.scan_hu.abs() < 130)
        if not free.any():
            return
        loop = self._blob(free, self._between(4, 14), elongation=0.4)
        rows = torch.arange(loop.shape[3]).view(-1, 1)  # They run towards the front.
        level = float(rows.expand_as(loop)[loop > -1].float().mean()) + self._random.normal(0, 5)
        fluid_hu = self._between(0, 40) if self._chance(0.6) else self._between(100, 450)
        contents_hu = torch.where(rows > level, -900.0, fluid_hu) + self._field(1) * 8
        wall_hu = torch.tensor(self._between(30, 100))
        room = (1 - 3 * _blurred((self.classes > 0).float())).clamp_(min=0)
        self.scan_hu.lerp_(wall_hu.lerp(contents_hu, (loop - 0.8).clamp(0, 1)), (loop + 0.5).clamp(0, 1) * room)

    def thicken_slices(self) -> None:
        """Averages the patch into slices of 4 to 6.5 mm, and resamples them as a scan of such slices would be."""
        count, thickness = self.scan_hu.shape[2], self._between(1.3, 2.2)
        centres = torch.arange(-self._between(0, thickness), count + thickness, thickness)
        offsets = (centres[:, None] - torch.arange(count)).abs()
        inward = ((thickness + 1) / 2 - offsets).clamp_(1e-6, 1)
        inward /= inward.sum(1, keepdim=True)
        outward = (1 - offsets.T / thickness).clamp_(min=0)
        self.scan_hu = _along_k(outward @ inward, self.scan_hu)
        if "pancreas" in self._organs:
            outlined = _along_k(inward, self._mask("pancreas").float()) > _GRAZED_SHARE
            grazed = (_along_k(outward, outlined.float()) > 0.5) & (self.classes == 0)
            self.classes = self.classes.masked_fill(grazed, self._organs["pancreas"])

    def flip(self) -> None:
        """A wrong header's scan holds no organs, which is how the orientation check tells it from a true one."""
        self.scan_hu = self.scan_hu.flip(int(self._random.choice([2, 2, 2, 3, 4, 4])))
        self.classes = torch.zeros_like(self.classes)

    def shorten(self) -> None:
        """A scan of a few slices. Inference fills its tile by repeating the end slices, and so does this."""
        count = self.scan_hu.shape[2]
        kept = int(self._between(0.2, 0.9) * count)
        first = (count - kept) // 2
        slices = torch.arange(count).clamp_(first, first + kept - 1)
        self.scan_hu, self.classes = self.scan_hu[:, :, slices], self.classes[:, :, slices]

    def _blob(self, around: Tensor, radius: float, elongation: float = 0.15) -> Tensor:
        """About the distance to its surface, positive inside."""
        places = around[0, 0].nonzero()
        centre = places[self._random.integers(len(places))]
        axes = torch.meshgrid(*map(torch.arange, around.shape[2:]), indexing="ij")
        stretches = np.exp(self._random.normal(0, elongation, 3))
        squares = [((axis - mid) / stretch) ** 2 for axis, mid, stretch in zip(axes, centre, stretches, strict=True)]
        return radius * (1 + 0.1 * self._field(max(2, radius * 0.7))) - torch.stack(squares).sum(0).sqrt()

    def _fat_hu(self) -> Tensor:
        fat_hu = self.scan_hu[(self.scan_hu - _FAT_HU).abs() < 50]
        usual_hu = float(fat_hu.median()) if len(fat_hu) else _FAT_HU
        return usual_hu + self._between(0, 15) + self._field(1.3) * self._between(5, 14)

    def _field(self, grain: float) -> Tensor:
        """Noise with a standard deviation of about 1, smooth over ``grain`` voxels."""
        if grain == 1:
            return torch.randn(self.scan_hu.shape, generator=self._noise)
        shape = [int(size / grain) + 2 for size in self.scan_hu.shape[2:]]
        return _spread(1.8 * torch.randn((1, 1, *shape), generator=self._noise), self.scan_hu)

    def _mask(self, name: str) -> Tensor:
        return self.classes == self._organs[name]

    def _median_hu(self, name: str) -> float:
        return float(self.scan_hu[self._mask(name)].median())

    def _between(self, low: float, high: float) -> float:
        return float(low + (high - low) * self._random.random())

    def _chance(self, probability: float) -> bool:
        return bool(self._random.random() < probability)


def _blurred(values: Tensor, times: int = 1) -> Tensor:
    """By 1, 2, 1 along each axis, which is many times faster than a convolution of one channel."""
    values = functional.pad(values, (times,) * 6, mode="replicate")
    for axis in (2, 3, 4):
        for _ in range(2 * times):
            length = values.shape[axis] - 1
            values = values.narrow(axis, 0, length) + values.narrow(axis, 1, length)
    return values / 64.0**times


def _along_k(weights: Tensor, values: Tensor) -> Tensor:
    return torch.einsum("mk,bckji->bcmji", weights, values).contiguous()


def _spread(knots: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(knots, like.shape[2:], mode="trilinear")
