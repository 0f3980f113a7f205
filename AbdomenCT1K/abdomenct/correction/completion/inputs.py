"""What one completion is given, checked and turned to the scan's voxel order."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from abdomenct.core.images import AnyImage, as_labels
from abdomenct.core.patches import Patch, patch_of, patch_of_value
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme, Organ
from abdomenct.core.slicewise import by_slice, looked_up
from abdomenct.core.volume import Array, Volume
from abdomenct.correction.completion.drawn import Drawn, SliceIndices, slice_of, slices_by_organ
from abdomenct.correction.completion.probabilities import Probabilities


@dataclass(frozen=True, eq=False)
class Inputs:
    labels: Volume
    slices: dict[Organ, SliceIndices]
    stroked: dict[Organ, SliceIndices]  # Those of the slices that speak only for what was changed on them.
    draft: Probabilities | None
    scribbled: Patch | None
    empty_means_absent: bool
    scheme: LabelScheme

    @classmethod
    def make(
        cls,
        scan: Volume,
        scheme: LabelScheme,
        labels: AnyImage,
        drawn: Drawn,
        draft: AnyImage | Probabilities | None,
        scribbles_kji: Array | None,
        empty_means_absent: bool,
        stroked: Drawn | None,
    ) -> "Inputs":
        # A Volume comes checked from a file or a panel, and checking it again would slow each stroke down.
        if not isinstance(labels, Volume):
            labels = as_labels(labels, scheme, "The label map")
        if not isinstance(draft, Volume | Probabilities | None):
            draft = as_labels(draft, scheme, "The draft")
        if isinstance(draft, Volume):
            draft = Probabilities(draft.aligned_to(scan), {})
        scribbled = None
        if scribbles_kji is not None:
            mask_kji = by_slice(
                lambda marks, values: np.logical_and(marks, values != NOT_ANNOTATED), scribbles_kji, labels.voxels_kji
            )
            scribbled = patch_of(labels.with_voxels(mask_kji).aligned_to(scan).voxels_kji)
        slices, partly = (slices_by_organ(given, scheme, scan.voxels_kji.shape) for given in (drawn, stroked or {}))
        for organ, whole in slices.items():
            partly[organ] = tuple(tuple(sorted({*partly[organ][axis]} - {*whole[axis]})) for axis in range(3))
            slices[organ] = tuple(tuple(sorted(whole[axis] + partly[organ][axis])) for axis in range(3))
        return cls(labels.aligned_to(scan), slices, partly, draft, scribbled, empty_means_absent, scheme)

    @cached_property
    def layers(self) -> tuple["Inputs", "Inputs"] | None:
        """The organs with their lesions in them, and the lesions alone. None if the scheme has no lesions."""
        if not self.scheme.lesions:
            return None
        lesions = [organ.value for organ in self.scheme.organs if organ.lesion_of]
        as_organs = self.scheme.lesions_as_organs(np.arange(NOT_ANNOTATED + 1, dtype=np.uint8))
        as_organs[np.isin(as_organs, lesions)] = 0
        alone = np.zeros_like(as_organs)
        alone[[*lesions, NOT_ANNOTATED]] = *lesions, NOT_ANNOTATED
        return self._relabelled(as_organs), self._relabelled(alone)

    def layer_of(self, organ: Organ) -> "Inputs":
        return self.layers[bool(organ.lesion_of)] if self.layers else self

    def _relabelled(self, values: Array) -> "Inputs":
        def relabelled(labels: Volume) -> Volume:
            return labels.with_voxels(looked_up(values, labels.voxels_kji))

        draft = self.draft and Probabilities(relabelled(self.draft.labels), self.draft.log_odds)
        return replace(self, labels=relabelled(self.labels), draft=draft)

    @property
    def has_input(self) -> bool:
        return self.scribbled is not None or any(any(indices) for indices in self.slices.values())

    def is_whole(self, organ: Organ, axis: int, index: int) -> bool:
        """Whether the organ is absent wherever this drawn slice lacks it."""
        return self.empty_means_absent and index not in self.stroked[organ][axis]

    def concerns(self, organ: Organ) -> bool:
        """Whether anything was drawn for the organ, or of no organ at all: a draft alone is fitted to the scan."""
        if any(self.slices[organ]):
            return True
        if scribbled := self.scribbled:
            sources = [self.labels.voxels_kji, *([self.draft.labels.voxels_kji] if self.draft else [])]
            return any((source[scribbled.box][scribbled.values] == organ.value).any() for source in sources)
        return not self.has_input

    def drawn_mask(self, organ: Organ, axis: int, index: int) -> Patch | None:
        return patch_of(slice_of(self.labels.voxels_kji, axis, index) == organ.value)

    def drafted_mask(self, organ: Organ) -> Patch | None:
        return patch_of_value(self.draft.labels.voxels_kji, organ.value) if self.draft else None

    def strokes(self, organ: Organ) -> Patch | None:
        """1 where the organ was scribbled, and -1 where anything else was."""
        if (scribbled := self.scribbled) is None:
            return None
        signs = np.where(self.labels.voxels_kji[scribbled.box] == organ.value, np.int8(1), np.int8(-1))
        return Patch(scribbled.box, signs * scribbled.values)
