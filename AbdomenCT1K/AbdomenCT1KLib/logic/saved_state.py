"""Whether a case's segments differ from what was saved. An edit that was undone is no edit."""

import numpy as np

from abdomenct.core.drawing import Drawing
from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Array, Volume
from AbdomenCT1KLib.logic.case_scene import CaseScene
from AbdomenCT1KLib.logic.scene import as_shown
from AbdomenCT1KLib.logic.segments import edit_stamp, stamp_without_voxels

_NO_ORGAN = -1


class SavedState:
    """Make it while the segments show ``labels``. ``differs`` is cheap enough to poll."""

    def __init__(self, nodes: CaseScene, labels: Volume) -> None:
        self._nodes, self._labels_kji = nodes, as_shown(labels).voxels_kji
        self._segments = stamp_without_voxels(nodes.segmentation_node)
        self._stamp, self._differs = edit_stamp(nodes.segmentation_node), False
        self._edited_k = 0  # The slice that differed last. Mostly it still does, which ends the search at once.

    @property
    def differs(self) -> bool:
        node = self._nodes.segmentation_node
        if (stamp := edit_stamp(node)) != self._stamp:
            self._stamp, self._differs = stamp, stamp_without_voxels(node) != self._segments or self._voxels_differ()
        return self._differs

    def _voxels_differ(self) -> bool:
        if not self._nodes.is_in_scene:
            return True
        try:
            drawing = self._nodes.drawing(copy=False)
        except AbdomenCTError:
            return True
        tables, count = _organ_values(drawing, self._nodes.scheme), len(self._labels_kji)
        for k in (index % count for index in range(self._edited_k, self._edited_k + count)):
            if not _has_slice(drawing, tables, k, self._labels_kji[k]):
                self._edited_k = k
                return True
        return False


def _organ_values(drawing: Drawing, scheme: LabelScheme) -> list[Array | None]:
    """For each layer, the scheme's value for each of its own. None for a lone layer that has the scheme's."""
    values = [(segment, segment.value_in(scheme) or _NO_ORGAN) for segment in drawing.segments]
    if len(drawing.layers) == 1 and all(segment.style.value == value for segment, value in values):
        return [None]
    size = max((segment.style.value for segment in drawing.segments), default=0) + 2
    tables = np.zeros((len(drawing.layers), size), np.int16)
    for segment, value in values:
        tables[segment.layer, segment.style.value] = value
    return list(tables)


def _has_slice(drawing: Drawing, tables: list[Array | None], k: int, saved_ji: Array) -> bool:
    """No segment holds a voxel that was saved as another's, and together they hold all that were saved."""
    is_held_ji = saved_ji == 0
    for layer, table in zip(drawing.layers, tables, strict=True):
        if 0 <= (own_k := k - layer.corner_kji[0]) < len(layer.voxels_kji):
            stored_ji, box = layer.voxels_kji[own_k], layer.box[1:]
            values_ji = stored_ji if table is None else table.take(stored_ji.astype(np.intp), mode="clip")
            is_drawn_ji = values_ji != 0
            if (is_drawn_ji & (values_ji != saved_ji[box])).any():
                return False
            is_held_ji[box] |= is_drawn_ji
    return bool(is_held_ji.all())
