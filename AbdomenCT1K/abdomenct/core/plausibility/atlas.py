"""How far labelled structures are from the usual size, shape and place of organs.

A misfit is a sum of squared standard scores with heavy tails, less what a usual organ would score. It is about 0 for
an ordinary body, and one very odd figure, such as a huge spleen's volume, adds about 10.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from abdomenct.core.anatomy import Anatomy
from abdomenct.core.volume import Array, Volume

_LEAST_VOXELS = 12  # Of the lattice: about 1.5 ml.
_PAIRS_OF_AXES = ([0, 0, 1], [1, 2, 2])
# Of the log volume, the centre in mm, the log deviations and the correlations.
_SPREADS = np.array([0.45, 14, 14, 22, 0.2, 0.2, 0.25, 0.25, 0.25, 0.25])
_CENTRE = slice(1, 4)
_SCALES = np.array([0.4, 0.5, 0.62, 0.75, 0.88, 1, 1.12])  # From a newborn to a large adult.


@dataclass(frozen=True)
class Moments:
    """Of one structure, along R, A and S."""

    volume_ml: float
    centre_mm: Array
    covariance_mm2: Array
    is_cut: Array  # For each axis, whether it reaches the scan's edge.

    @classmethod
    def of(cls, labels: Volume, value: int) -> "Moments | None":
        """``labels`` are sampled. None for too little to judge."""
        places_ijk = np.argwhere(labels.voxels_kji == value)[:, ::-1]
        if len(places_ijk) < _LEAST_VOXELS:
            return None
        is_cut = (places_ijk.min(axis=0) == 0) | (places_ijk.max(axis=0) + 1 == labels.voxels_kji.shape[::-1])
        places_mm = places_ijk * labels.spacing_ijk_mm
        covariance_mm2 = np.cov(places_mm.T) + np.diag(labels.spacing_ijk_mm**2 / 12)
        return cls(len(places_mm) * labels.voxel_ml, places_mm.mean(axis=0), covariance_mm2, is_cut)

    @classmethod
    def usual(cls, anatomy: Anatomy) -> "Moments":
        correlations = np.eye(3)
        correlations[_PAIRS_OF_AXES] = correlations.T[_PAIRS_OF_AXES] = anatomy.correlations
        centre_mm = np.array([anatomy.right_mm, anatomy.anterior_mm, (anatomy.top_mm + anatomy.bottom_mm) / 2])
        covariance_mm2 = correlations * np.outer(anatomy.deviations_mm, anatomy.deviations_mm)
        return cls(anatomy.volume_ml, centre_mm, covariance_mm2, np.zeros(3, bool))

    def joined(self, other: "Moments") -> "Moments":
        volume_ml = self.volume_ml + other.volume_ml
        share, apart_mm = other.volume_ml / volume_ml, other.centre_mm - self.centre_mm
        within_mm2 = (1 - share) * self.covariance_mm2 + share * other.covariance_mm2
        between_mm2 = share * (1 - share) * np.outer(apart_mm, apart_mm)
        return Moments(
            volume_ml, self.centre_mm + share * apart_mm, within_mm2 + between_mm2, self.is_cut | other.is_cut
        )

    def turned(self, turn: Array) -> "Moments":
        """``turn`` swaps and flips the axes."""
        covariance_mm2, is_cut = turn @ self.covariance_mm2 @ turn.T, np.abs(turn) @ self.is_cut > 0
        return replace(self, centre_mm=turn @ self.centre_mm, covariance_mm2=covariance_mm2, is_cut=is_cut)

    @cached_property
    def features(self) -> Array:
        deviations_mm = np.sqrt(np.diag(self.covariance_mm2))
        correlations = (self.covariance_mm2 / np.outer(deviations_mm, deviations_mm))[_PAIRS_OF_AXES]
        return np.concatenate([[np.log(self.volume_ml)], self.centre_mm, np.log(deviations_mm), correlations])


def misfits(structures: Sequence[Moments], organs: Sequence[Moments], body_centre_mm: Array) -> Array:
    """Each structure's, taken for the usual organ beside it, in a body of the size and place that suit them best."""
    seen, usual = (np.array([moments.features for moments in group]) for group in (structures, organs))
    scales = _SCALES[:, None, None]
    errors = seen - usual - np.log(scales) * (3, 0, 0, 0, 1, 1, 1, 0, 0, 0)  # [scale, structure, feature]
    offsets_mm = seen[:, _CENTRE] - scales * usual[:, _CENTRE]
    is_known = np.isfinite(body_centre_mm) & (True, True, False)
    origins_mm = np.median(offsets_mm, axis=1, keepdims=True)
    origins_mm = np.where(is_known, body_centre_mm, origins_mm)
    errors[..., _CENTRE] = (offsets_mm - origins_mm) / scales
    terms = 5 * np.log1p((errors / _SPREADS) ** 2 / 4) - 0.9

    # What the scan's edge cuts may be smaller than usual, and its centre and shape along that axis say less.
    is_cut = np.array([moments.is_cut for moments in structures])
    is_size = np.array([1, 0, 0, 0, 1, 1, 1, 0, 0, 0], bool)
    is_affected = np.column_stack([is_cut.any(axis=1), is_cut, is_cut, is_cut[:, [0, 0, 1]] | is_cut[:, [1, 2, 2]]])
    trust = np.where(is_size, errors > 0, 0.3)
    terms *= np.where(is_affected, trust, 1)
    if len(structures) == 1:
        terms[..., _CENTRE] *= is_known
    totals = terms.sum(axis=2) + (6 * np.abs(np.log(_SCALES)) / len(structures))[:, None]  # Most patients are adults.
    return np.asarray(totals[totals.sum(axis=1).argmin()])
