"""What a network said of a scan, and the labels that follow from it."""

import numpy as np

from abdomenct.core.cleanup import remove_islands
from abdomenct.core.memory import HOST
from abdomenct.core.no_abdomen import clear_if_no_abdomen
from abdomenct.core.patches import Patch
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.volume import Array, Volume
from abdomenct.learning.inference.mosaic import Mosaic
from abdomenct.learning.model import Model


class Prediction:
    """Needs no network, so it can be finished while the next scan has it."""

    def __init__(self, mosaic: Mosaic, model: Model, needs_abdomen: bool = True) -> None:
        self.grid = mosaic.grid
        self._model = model
        self._memory = mosaic.memory
        self._margins = mosaic.finish()
        self._needs_abdomen = needs_abdomen
        self._labels: Volume | None = None
        self._removal = ""

    def labels(self, progress: Progress = SILENT) -> Volume:
        """In the scan's own grid and voxel order, with the values of the model's scheme."""
        if self._labels is None:
            self._labels = self._resampled()
            remove_islands(self._labels.voxels_kji, self._labels.spacing_kji_mm, self._model.record.scheme)
            if self._needs_abdomen:
                self._removal = clear_if_no_abdomen(self._labels, self.grid.scan, self._model.scheme)
        if self._removal:
            progress.warn(self._removal)
        return self._labels

    def margins(self) -> Array:
        """Each organ's logit less the background's over the network's grid, and 0 where no tile was."""
        margins = np.zeros((len(self._model.organs), *self.grid.shape), np.float32)  # Allocated where written.
        margins[:, *self._margins.box] = self._memory.fetch(self._margins.values)
        return margins

    def _resampled(self) -> Volume:
        values = [organ.value for organ in self._model.organs]
        try:
            return self.grid.labels(self._margins, values, self._memory)
        except Exception as error:
            if not self._memory.ran_out(error):
                raise
        self._margins, self._memory = Patch(self._margins.box, self._memory.fetch(self._margins.values)), HOST
        return self.grid.labels(self._margins, values)
