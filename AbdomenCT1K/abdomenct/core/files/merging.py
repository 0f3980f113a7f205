"""One label map from separate masks or segments, which may overlap or hold both organs of a pair."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from abdomenct.core.body_sides import Guide, split_by_side
from abdomenct.core.files.limits import UnreadableError
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.core.volume import Array, Volume
from abdomenct.core.wording import counted

Warn = Callable[[str], None]

_SMALL_OVERLAP = 0.1  # Of the smaller organ. Outlines that were drawn one at a time overlap where the organs touch.


@dataclass(frozen=True)
class Structure:
    name: str  # An organ's, a lesion's or a pair's.
    source: str  # What a message calls it.
    mask: Array


def ignore(_message: str) -> None:
    """A listener for whoever reads labels again that were reported on before."""


def with_structures(
    labels: Volume, structures: Iterable[Structure], scheme: LabelScheme, guide: Guide = None, warn: Warn | None = None
) -> Volume:
    """A small overlap goes to the smaller organ. Without a listener to ``warn``, any overlap is refused."""
    merged = labels.with_voxels(labels.voxels_kji.copy())
    pairs: dict[tuple[Organ, Organ], Structure] = {}
    for structure in structures:
        if organ := scheme.find(structure.name):
            _paint(merged, organ, structure, scheme, warn)
        elif pair := scheme.pair_of(structure.name):
            pairs[pair] = replace(structure, mask=structure.mask | pairs.get(pair, structure).mask)
    for pair, structure in pairs.items():  # Last, since the other organs show where the midline is.
        for organ, mask in zip(pair, split_by_side(structure.mask, merged, scheme, guide), strict=True):
            _paint(merged, organ, replace(structure, mask=mask), scheme, warn)
    return merged


def describe_overlap(shared: Array, other: Organ, grid: Volume) -> str:
    places_ijk = np.argwhere(shared)[:, ::-1]
    count, (i, j, k) = len(places_ijk), places_ijk[len(places_ijk) // 2]
    size = f"{counted(count, 'voxel')} ({round(count * grid.voxel_ml, 3):g} ml)"
    return f"overlaps another organ, the {other.name}, in {size} at voxel ({i}, {j}, {k})"


def is_small_overlap(shared: Array, *masks: Array) -> bool:
    return bool(np.count_nonzero(shared) <= _SMALL_OVERLAP * min(map(np.count_nonzero, masks)))


def _paint(labels: Volume, organ: Organ, structure: Structure, scheme: LabelScheme, warn: Warn | None) -> None:
    mask, labels_kji = structure.mask, labels.voxels_kji
    under = np.bincount(labels_kji[mask], minlength=256)
    for other in scheme.organs:
        # Where the scheme keeps a lesion apart from its organ, the lesion lies on top.
        if not under[other.value] or organ.value in other.values or other == scheme.host_of(structure.name):
            continue
        other_mask = labels_kji == other.value
        if other.value not in organ.part_values:
            shared = mask & other_mask
            cause = f"{structure.source} {describe_overlap(shared, other, labels)}"
            if not (warn and is_small_overlap(shared, structure.mask, other_mask)):
                raise UnreadableError(cause, "remove the overlap")
            smaller = organ if np.count_nonzero(structure.mask) < np.count_nonzero(other_mask) else other
            warn(f"{cause[0].upper()}{cause[1:]}; the overlap goes to the {smaller.name}, which is the smaller.")
            if smaller == organ:
                continue
        mask = mask & ~other_mask
    labels_kji[mask] = organ.value
