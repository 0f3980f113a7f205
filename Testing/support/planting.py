"""Label errors of known kind and place, to measure screening with."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from abdomenct.core.resampling import bounding_box

# For small, middling and large errors.
SHARES = (0.05, 0.12, 0.3)
SLABS_MM = (4, 8, 15)
SHIFTS_MM = (8, 12, 20)
RINDS_MM = (4, 6, 9)


@dataclass(frozen=True)
class Planted:
    case: str
    organ: str
    kind: str
    size: int
    wrong_kji: np.ndarray  # In the case's own voxel order.


class Planter:
    """Works on RAS voxels, so that k is the axial slice. Each kind returns the organ's wrong mask."""

    def __init__(self, scan, labels, value, size, random):
        self.hu, self.labels = scan.reoriented("RAS").voxels_kji, labels.reoriented("RAS").voxels_kji
        self.mm = scan.reoriented("RAS").spacing_kji_mm
        self.mask, self.size, self.random = self.labels == value, size, random
        self.free = (self.labels == 0) & (self.hu > -200)

    def nearest(self, candidates, seed_kji, share=None):
        """The voxels nearest to a seed, as many as make up the error's share of the organ."""
        places = np.argwhere(candidates)
        apart_mm = np.linalg.norm((places - seed_kji) * self.mm * self.random.uniform(0.75, 1.3, 3), axis=1)
        chosen = np.zeros_like(self.mask)
        chosen[tuple(places[np.argsort(apart_mm)[: int((share or SHARES[self.size]) * self.mask.sum())]].T)] = True
        return chosen

    def somewhere(self, mask):
        return self.random.choice(np.argwhere(mask))

    def depth_mm(self, mask):
        return ndimage.distance_transform_edt(mask, self.mm)

    def missing(self):
        pieces, _ = ndimage.label(self.mask)
        large = np.flatnonzero(np.bincount(pieces[self.mask]) > self.mask.sum() / 4)
        return self.mask & (pieces != self.random.choice(large))

    def skipped(self):
        span, count = bounding_box(self.mask)[0], max(1, round(SLABS_MM[self.size] / self.mm[0]))
        first = int(span.start + self.random.uniform(0.25, 0.7) * (span.stop - span.start - count))
        wrong = self.mask.copy()
        wrong[first : first + count] = False
        return wrong

    def hole(self):
        depth_mm = self.depth_mm(self.mask)
        inner = depth_mm > self.mm.max() * 1.01
        return self.mask & ~self.nearest(inner, self.somewhere(depth_mm >= 0.8 * depth_mm.max()), SHARES[self.size] / 2)

    def island(self):
        apart_mm = self.depth_mm(~self.mask)
        seed_kji = self.somewhere(self.free & (self.hu > 0) & (apart_mm > 50) & (apart_mm < 100))
        return self.mask | self.nearest(self.free & (apart_mm > 10), seed_kji, SHARES[self.size] / 3)

    def cut(self):
        order = slice(None, None, self.random.choice([1, -1]))
        wrong = self.mask.copy()
        done = np.cumsum(wrong[order].sum(axis=(1, 2))) / wrong.sum()
        wrong[order][: np.searchsorted(done, SHARES[self.size]) + 1] = False
        return wrong

    def mirrored(self):
        return self.mask[:, :, ::-1]

    def leak(self):
        beside = ndimage.binary_dilation(self.mask) & self.free & (self.hu > 0)
        return self.mask | self.nearest(self.free, self.somewhere(beside))

    def bite(self):
        return self.mask & ~self.nearest(self.mask, self.somewhere(self.mask & ~ndimage.binary_erosion(self.mask)))

    def spill(self):
        """Into whatever beside the organ looks most like it."""
        alike = self.free & (np.abs(ndimage.gaussian_filter(self.hu, 1) - np.median(self.hu[self.mask])) < 45)
        bulk = ndimage.uniform_filter(alike.astype(float), 5) * ndimage.binary_dilation(self.mask, iterations=4)
        return self.mask | self.nearest(alike, self.somewhere(bulk >= 0.9 * bulk.max()))

    def lesion(self):
        """Leaves out the part of the organ that looks least like it."""
        apart_hu = np.where(ndimage.binary_erosion(self.mask, iterations=2), self.hu - np.median(self.hu[self.mask]), 0)
        seed_kji = np.unravel_index(np.abs(ndimage.gaussian_filter(apart_hu, 3)).argmax(), self.mask.shape)
        return self.mask & ~self.nearest(self.mask, seed_kji)

    def shifted(self):
        direction = self.random.normal(size=3)
        steps = np.rint(direction / np.linalg.norm(direction) * SHIFTS_MM[self.size] / self.mm)
        return ndimage.shift(self.mask, steps, order=0)

    def swollen(self):
        return self.depth_mm(~self.mask) <= RINDS_MM[self.size]

    def shrunken(self):
        return self.depth_mm(self.mask) > RINDS_MM[self.size]


KINDS = ("missing", "skipped", "hole", "island", "cut", "mirrored", "leak", "bite", "shifted", "swollen", "shrunken")
KINDS += ("swapped",)
HARDER_KINDS = ("spill", "lesion")


def plant_one(name, scan, labels, organ, kind, size, random, scheme):
    """The wrong labels, and what is wrong for each organ that they change."""
    planter = Planter(scan, labels, organ.value, size, random)
    voxels = planter.labels.copy()
    if kind == "swapped":
        other = random.choice([it.value for it in scheme.organs if it != organ])
        voxels[planter.labels == other], voxels[planter.mask] = organ.value, other
    else:
        wrong = getattr(planter, kind)()
        voxels[planter.mask] = 0
        voxels[wrong & (voxels == 0)] = organ.value
    planted = labels.reoriented("RAS").with_voxels(voxels).aligned_to(labels)
    changes = {it.name: (planted.voxels_kji == it.value) != (labels.voxels_kji == it.value) for it in scheme.organs}
    return planted, [Planted(name, organ, kind, size, wrong) for organ, wrong in changes.items() if wrong.any()]


def plant(cases, scheme, seed, count=8, kinds=KINDS):
    """``cases`` maps names to a scan and its labels. Errors of ``count`` kinds go into as many cases."""
    random = np.random.default_rng(seed)
    labels, errors = {name: case[1] for name, case in cases.items()}, []
    names = random.permutation([name for name in sorted(cases) if name != "hcc_009"])  # It has a real error.
    organs = random.permutation(len(scheme.organs))
    for index, (name, kind) in enumerate(zip(names[:count].tolist(), random.permutation(kinds).tolist(), strict=False)):
        organ = scheme.organs[organs[index % len(organs)]]
        if (labels[name].voxels_kji == organ.value).any():
            labels[name], changed = plant_one(name, *cases[name], organ, kind, (index + seed) % 3, random, scheme)
            errors += changed
    return labels, errors


def points_into(error, labels, place_ras, within_mm=0):
    voxel_kji = np.rint(np.linalg.solve(labels.ijk_to_ras, [*place_ras, 1])[2::-1])
    return np.linalg.norm((np.argwhere(error.wrong_kji) - voxel_kji) * labels.spacing_kji_mm, axis=1).min() <= within_mm
