"""The lesions that each organ of one case seems to leave out."""

from collections.abc import Iterator

import numpy as np

from abdomenct.core.anatomy import anatomy_of
from abdomenct.core.connected_components import components_by_size
from abdomenct.core.scheme import LabelScheme, Organ
from abdomenct.screening.crops import CaseGrids, Crop
from abdomenct.screening.lesions.cut_lesions import cut_lesions
from abdomenct.screening.lesions.indentations import filled_indentations
from abdomenct.screening.lesions.lesion import Lesion


class LesionSearch:
    """Only for organs of known anatomy, since others, such as the bowel, have solid neighbours in every fold."""

    def __init__(self, grids: CaseGrids, scheme: LabelScheme) -> None:
        self._labels_kji = grids.coarse_labels_kji
        # A network that does not know a lesion often gives a part of it to another organ.
        self._is_stray = np.zeros(self._labels_kji.shape, bool)
        for organ in filter(anatomy_of, scheme.organs):
            if patch := grids.coarse_voxels_of(organ):
                components, order = components_by_size(patch.values, touching_at_corners=True)
                self._is_stray[patch.box] |= np.isin(components, order[organ.count :])

    def lesions(self, crop: Crop, organ: Organ) -> Iterator[Lesion]:
        """``crop`` is of the coarse scan, around the organ."""
        if anatomy_of(organ):
            labels_kji, is_stray = self._labels_kji[crop.box], self._is_stray[crop.box]
            mask = labels_kji == organ.value
            body, unlabelled = mask & ~is_stray, (labels_kji == 0) | (is_stray & ~mask)
            yield from filled_indentations(crop, body, unlabelled, organ.name)
            yield from cut_lesions(crop, body, unlabelled, organ.name)
