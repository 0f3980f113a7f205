"""From each organ's own log-odds to one label for each voxel."""

import numpy as np

from abdomenct.core.patches import Patch, overlap, patch_of_value, relative, shape_of, union
from abdomenct.core.resampling import bounding_box, grown_box
from abdomenct.core.scheme import Organ
from abdomenct.core.slicewise import copy_of_labels
from abdomenct.core.volume import Array, Volume
from abdomenct.correction.completion.drawn import slice_of
from abdomenct.correction.completion.inputs import Inputs
from abdomenct.correction.completion.probabilities import CERTAIN, HELD, Probabilities
from abdomenct.correction.erased_lesions import left_to_organ


def merged_labels(inputs: Inputs, solved: dict[Organ, list[Patch]]) -> Volume:
    """A lesion lies on its organ, which neither swallows it nor keeps a gap round it."""
    if not inputs.layers:
        return _merged_layer(inputs, solved)
    labels_kji, lesions_kji = (
        _merged_layer(layer, {organ: solved[organ] for organ in solved if inputs.layer_of(organ) is layer}).voxels_kji
        for layer in inputs.layers
    )
    if inputs.draft and (box := bounding_box(inputs.draft.labels.voxels_kji)):
        box = grown_box(box, np.ones(3), labels_kji.shape)
        draft, merged = inputs.draft.labels.voxels_kji[box], labels_kji[box]
        for organ in (organ for organ in inputs.scheme.organs if organ.part_values and not organ.lesion_of):
            drafted = organ.mask_in(draft) & (draft != organ.value)
            erased = drafted & (lesions_kji[box] == 0) & (merged == organ.value)
            erased &= inputs.labels.voxels_kji[box] != organ.value
            if erased.any():
                merged[erased & ~left_to_organ(erased, drafted, draft == organ.value)] = 0
    if box := bounding_box(lesions_kji):
        np.copyto(labels_kji[box], lesions_kji[box], where=lesions_kji[box] > 0)
    return inputs.labels.with_voxels(labels_kji)


def _merged_layer(inputs: Inputs, solved: dict[Organ, list[Patch]]) -> Volume:
    """The draft stays wherever no patch has a number."""
    shape_kji = inputs.labels.voxels_kji.shape
    labels_kji = copy_of_labels(inputs.draft.labels.voxels_kji) if inputs.draft else np.zeros(shape_kji, np.uint8)
    for organ, patches in solved.items() if inputs.draft else ():
        for patch in patches:
            labels_kji[patch.box][(labels_kji[patch.box] == organ.value) & (patch.values <= 0)] = 0
    is_held = {patch: labels_kji[patch.box] > 0 for patches in solved.values() for patch in patches if inputs.draft}
    earlier: list[Patch] = []
    for organ, patches in solved.items():
        for patch in patches:
            wins = patch.values > (HELD * is_held[patch] if inputs.draft else 0)
            for rival in earlier:
                if shared := overlap(patch.box, rival.box):
                    here = relative(shared, patch.box)
                    wins[here] &= ~(patch.values[here] <= rival.values[relative(shared, rival.box)])
            labels_kji[patch.box][wins] = organ.value
        earlier += patches
    _restore_drawn(labels_kji, inputs)
    return inputs.labels.with_voxels(labels_kji)


def merged_probabilities(inputs: Inputs, solved: dict[Organ, list[Patch]]) -> Probabilities:
    labels, log_odds = merged_labels(inputs, solved), {}
    for organ in inputs.slices:
        patches, mask = solved.get(organ, []), patch_of_value(labels.voxels_kji, organ.value)
        if box := union(patch.box for patch in [*patches, mask] if patch):
            # Outside the slabs lie only drawn slices and kept drafts.
            inside = mask.within(box, False) if mask else np.zeros(shape_of(box), bool)
            values = np.where(inside, np.float32(CERTAIN), np.float32(-CERTAIN))
            for patch in patches:
                # Only where the odds won out: a CRF must not undo what merging kept.
                agrees = np.where(inside[relative(patch.box, box)], patch.values > 0, patch.values <= 0)
                np.copyto(values[relative(patch.box, box)], patch.values, where=agrees | (inputs.draft is None))
            if organ.part_values:
                values[np.isin(labels.voxels_kji[box], organ.part_values)] = -CERTAIN
            log_odds[organ.value] = Patch(box, values)
    return Probabilities(labels, log_odds)


def _restore_drawn(labels_kji: Array, inputs: Inputs) -> None:
    drawn_kji = inputs.labels.voxels_kji
    for organ, by_axis in inputs.slices.items():
        for axis, indices in enumerate(by_axis):
            for index in indices:
                plane, drawn = slice_of(labels_kji, axis, index), slice_of(drawn_kji, axis, index) == organ.value
                if inputs.is_whole(organ, axis, index):
                    plane[plane == organ.value] = 0
                elif inputs.draft and index in inputs.stroked[organ][axis]:
                    drafted = slice_of(inputs.draft.labels.voxels_kji, axis, index) == organ.value
                    plane[(plane == organ.value) & drafted & ~drawn] = 0
                    drawn &= ~drafted
                plane[drawn] = organ.value
    if scribbled := inputs.scribbled:
        labels_kji[scribbled.box][scribbled.values] = drawn_kji[scribbled.box][scribbled.values]
