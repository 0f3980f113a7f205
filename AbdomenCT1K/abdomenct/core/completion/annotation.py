"""What a file of sparse labels says: which of its voxels a person drew."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from abdomenct.core.completion.drawn import AXES, Drawn, annotated_slices, painted_slices
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.scheme import NOT_ANNOTATED, Organ
from abdomenct.core.volume import Array, Volume

_SCRIBBLE_SHARE = 0.3  # Paint that covers less of the draft on its slices is no outline of the organ.


@dataclass(frozen=True, eq=False)
class Annotation:
    """The arguments of ``Completer.complete``."""

    labels: Volume
    drawn: Drawn
    scribbles_kji: Array | None = None
    empty_means_absent: bool = True


def interpret(labels: Volume, organs: Sequence[Organ], draft: Volume | None, progress: Progress = SILENT) -> Annotation:
    """``organs`` are those that were annotated. ``draft`` is in the voxel order of ``labels``."""
    if labels.voxels_kji.max() == NOT_ANNOTATED:
        drawn, scribbles_kji = annotated_slices(labels, organs)
        return Annotation(labels, drawn, scribbles_kji)
    painted, scribbled = dict(painted_slices(labels, organs)), []
    for organ in organs:
        if draft and organ.name in painted and _is_scribbled(labels, organ, painted, draft):
            progress.warn(f"The {organ.name} covers little of the draft on its slices, so it is taken as scribbles.")
            del painted[organ.name]
            scribbled.append(organ.value)
    return Annotation(labels, painted, np.isin(labels.voxels_kji, scribbled) if scribbled else None, False)


def count_on_slices(labels: Volume, organ: Organ, drawn: Drawn) -> list[int]:
    """The organ's voxels on each of its drawn slices."""
    return [
        int(np.count_nonzero(np.moveaxis(labels.voxels_kji, AXES.index(axis), 0)[index] == organ.value))
        for axis, indices in drawn.get(organ.name, {}).items()
        for index in indices
    ]


def _is_scribbled(labels: Volume, organ: Organ, drawn: Drawn, draft: Volume) -> bool:
    # One of a pair may be drawn without the other.
    drafted = sum(count_on_slices(draft, organ, drawn)) / organ.count
    return sum(count_on_slices(labels, organ, drawn)) < _SCRIBBLE_SHARE * drafted
