"""One model's labels for a scan, with its network run only where the organs are."""

import numpy as np

from abdomenct.core.cleanup import count_whole_organs, remove_islands
from abdomenct.core.no_abdomen import clear_if_no_abdomen
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.resampling import Box, bounding_box, grown_box, whole_box
from abdomenct.core.volume import Array, Volume
from abdomenct.learning.inference.network_grid import NetworkGrid
from abdomenct.learning.inference.tiling import Mosaic, Network, tiles_over
from abdomenct.learning.model import Model

_WHOLE_SCAN_STEP = 0.5  # nnU-Net's own.
_REGION_STEP = 0.8  # TotalSegmentator's.
_REGION_MARGIN_MM = 20.0
_EDGE_MM = 6.0  # A network is unsure at a tile's edge, so an organ that stops this near it may go on.


class Predictor:
    """Loads its networks once, for any number of scans."""

    def __init__(self, model: Model, device: str, locator: Model | None = None) -> None:
        self.model = model
        self._device = device
        self._locator = Predictor(locator, device) if locator else None
        self._network: Network | None = None

    @property
    def fingerprints(self) -> list[str]:
        return [self.model.fingerprint, *(self._locator.fingerprints if self._locator else [])]

    def load(self, progress: Progress = SILENT) -> Network:
        if self._locator:
            self._locator.load(progress)
        if self._network is None:
            progress.update(f"Loading {self.model.name}")
            self._network = _open_network(self.model, self._device, progress)
        return self._network

    def predict(self, scan: Volume, progress: Progress = SILENT, step: float = _WHOLE_SCAN_STEP) -> Volume:
        """Labels in the scan's own grid and voxel order, with the values of the model's scheme."""
        return self.predict_with_margins(scan, progress, step)[0]

    def predict_with_margins(
        self, scan: Volume, progress: Progress = SILENT, step: float = _WHOLE_SCAN_STEP
    ) -> tuple[Volume, NetworkGrid, Array]:
        """The labels, the network's grid, and on that grid each organ's logit less the background's."""
        network = self.load(progress)
        grid = NetworkGrid(scan, self.model.record.orientation, self.model.plans)
        mosaic = Mosaic(grid, network, self.model.plans.patch, len(self.model.organs))
        if self._locator is None:
            _add_tiles(mosaic, _tiles(mosaic, whole_box(grid.shape), step), progress.part(0, 0.95), "Segmenting")
        else:
            located = self._locator.predict(scan, progress.part(0, 0.15, "Locating the organs. "), _REGION_STEP)
            self._predict_around(located, self._locator.model, mosaic, progress.part(0.15, 0.95))
        progress.update("Resampling to the scan", 0.95)
        margins = mosaic.finish()
        labels = grid.labels(margins, [organ.value for organ in self.model.organs])
        remove_islands(labels.voxels_kji, labels.spacing_kji_mm, self.model.record.scheme)
        clear_if_no_abdomen(labels, scan, self.model.scheme)
        return labels, grid, margins

    def _predict_around(self, located: Volume, locator: Model, mosaic: Mosaic, progress: Progress) -> None:
        grid = mosaic.grid
        everywhere = _tiles(mosaic, whole_box(grid.shape), _WHOLE_SCAN_STEP)
        region = grid.box_around(located)
        if region is None:
            _add_tiles(mosaic, everywhere, progress, "The locator found nothing, so segmenting the whole scan")
            return
        region = grown_box(region, _REGION_MARGIN_MM / grid.spacing_mm, grid.shape)
        _add_tiles(mosaic, _tiles(mosaic, region, _REGION_STEP), progress.part(0, 0.9), "Segmenting")
        labels = self._widen(mosaic, progress.part(0.9, 0.95))
        if self._may_lie_elsewhere(labels, grid.spacing_mm, located, locator):
            rest = [tile for tile in everywhere if not mosaic.covers(tile)]
            _add_tiles(mosaic, rest, progress.part(0.95, 1), "Searching the rest of the scan for a missing organ")

    def _widen(self, mosaic: Mosaic, progress: Progress) -> Array:
        """Adds tiles until no organ reaches the edge of what is covered. Returns the labels on the network's grid."""
        reach = np.ceil(_EDGE_MM / mosaic.grid.spacing_mm).astype(int)
        values = np.array([0, *(organ.value for organ in self.model.organs)], np.uint8)
        while True:
            labels = values[mosaic.classes()]
            edges = mosaic.open_edges(labels > 0, reach)
            box = bounding_box(edges)
            if box is None:
                return labels
            tiles = [tile for tile in _tiles(mosaic, box, _REGION_STEP) if edges[tile].any()]
            _add_tiles(mosaic, tiles, progress, "Widening the region")

    def _may_lie_elsewhere(self, labels: Array, spacing_mm: Array, located: Volume, locator: Model) -> bool:
        """Whether an organ, or one of a pair, is missing and the locator may be to blame."""
        found = [count_whole_organs(labels, spacing_mm, organ) for organ in self.model.organs]
        if any(found):
            return found != [organ.count for organ in self.model.organs]
        # A model that sees nothing in a complete abdomen would see nothing in the rest of the body either.
        return any(
            count_whole_organs(located.voxels_kji, located.spacing_kji_mm, organ) < organ.count
            for organ in locator.organs
        )


def _tiles(mosaic: Mosaic, box: Box, step: float) -> list[Box]:
    return tiles_over(box, mosaic.tile_shape, mosaic.grid.shape, step)


def _add_tiles(mosaic: Mosaic, tiles: list[Box], progress: Progress, message: str) -> None:
    for index, tile in enumerate(tiles):
        progress.update(f"{message} (tile {index + 1} of {len(tiles)})", index / len(tiles))
        mosaic.add(tile)


def _open_network(model: Model, device: str, progress: Progress) -> Network:
    # Each import takes seconds, and only one is needed.
    if device == "cpu":
        from abdomenct.learning.inference.openvino_network import OpenVinoNetwork

        return OpenVinoNetwork(model, progress)
    from abdomenct.learning.inference.torch_network import TorchNetwork

    return TorchNetwork(model, device)
