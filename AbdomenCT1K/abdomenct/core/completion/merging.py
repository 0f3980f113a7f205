"""From each organ's own log-odds to one label for each voxel."""

import numpy as np

from abdomenct.core.completion.probabilities import CERTAIN, Probabilities
from abdomenct.core.completion.request import Request
from abdomenct.core.patches import Patch, overlap, patch_of, relative, shape_of, union
from abdomenct.core.scheme import Organ
from abdomenct.core.volume import Array, Volume

_KEPT_LOG_ODDS = np.float32(6)  # What it takes to win a voxel from the draft of an organ that was not drawn.


def merged_labels(request: Request, solved: dict[Organ, list[Patch]]) -> Volume:
    labels_kji, kept_kji = np.zeros(request.labels.voxels_kji.shape, np.uint8), None
    for organ in request.slices:
        if organ not in solved and (mask := request.drafted_mask(organ)):
            kept_kji = np.zeros(labels_kji.shape, bool) if kept_kji is None else kept_kji
            kept_kji[mask.box] |= mask.values
            labels_kji[mask.box][mask.values] = organ.value
    earlier: list[Patch] = []
    for organ, patches in solved.items():
        for patch in patches:
            wins = patch.values > (0 if kept_kji is None else _KEPT_LOG_ODDS * kept_kji[patch.box])
            for rival in earlier:
                if shared := overlap(patch.box, rival.box):
                    here = relative(shared, patch.box)
                    wins[here] &= patch.values[here] > rival.values[relative(shared, rival.box)]
            labels_kji[patch.box][wins] = organ.value
        earlier += patches
    _restore_drawn(labels_kji, request)
    return request.labels.with_voxels(labels_kji)


def merged_probabilities(request: Request, solved: dict[Organ, list[Patch]]) -> Probabilities:
    labels, log_odds = merged_labels(request, solved), {}
    for organ in request.slices:
        patches, mask = solved.get(organ, []), patch_of(labels.voxels_kji == organ.value)
        if box := union(patch.box for patch in [*patches, mask] if patch):
            # Outside the slabs lie only drawn slices and kept drafts.
            inside = mask.within(box, False) if mask else np.zeros(shape_of(box), bool)
            values = np.where(inside, np.float32(CERTAIN), np.float32(-CERTAIN))
            for patch in patches:
                values[relative(patch.box, box)] = patch.values
            log_odds[organ.value] = Patch(box, values)
    return Probabilities(labels, log_odds)


def _restore_drawn(labels_kji: Array, request: Request) -> None:
    drawn_kji = request.labels.voxels_kji
    for organ, by_axis in request.slices.items():
        for axis, indices in enumerate(by_axis):
            for index in indices:
                plane = np.moveaxis(labels_kji, axis, 0)[index]
                if request.empty_means_absent and (strays := plane == organ.value).any():
                    plane[strays] = 0
                plane[np.moveaxis(drawn_kji, axis, 0)[index] == organ.value] = organ.value
    if scribbled := request.scribbled:
        labels_kji[scribbled.box][scribbled.values] = drawn_kji[scribbled.box][scribbled.values]
