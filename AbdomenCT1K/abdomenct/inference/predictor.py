"""One model's labels for a scan, with its network run only where the organs are."""

from collections.abc import Callable
from typing import TypeVar

from abdomenct.core.devices import thread_limit
from abdomenct.core.hounsfield import with_air_for_padding
from abdomenct.core.memory import HOST, Memory
from abdomenct.core.plausibility.voxel_size import placeholder_spacing
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.resampling import whole_box
from abdomenct.core.volume import Array, Volume
from abdomenct.inference.locator import Located, locate, located_in, segment_around
from abdomenct.inference.network_grid import NetworkGrid
from abdomenct.inference.options import DEFAULT_OPTIONS, DraftOptions
from abdomenct.inference.orientation import Locate, Oriented, orient
from abdomenct.inference.precision import BFLOAT16, chosen_precision
from abdomenct.inference.prediction import Prediction
from abdomenct.inference.sliding_window import Network, SlidingWindowAccumulator
from abdomenct.inference.tiling import tiles_over
from abdomenct.models.model import Model

_WHOLE_SCAN_STEP = 0.5  # nnU-Net's own.
_Result = TypeVar("_Result")


class Predictor:
    """Loads its networks once, for any number of scans. ``device`` is ``cpu`` for OpenVINO, or else torch's name.

    Given the ``starter`` model, it makes drafts: the scan's orientation and the labels pass the plausibility check.
    Leave that out for a model that is scored or that makes pseudo-labels, where what the model said must be seen.
    ``networks`` holds loaded ones by ``network_key``, to share them with other predictors.
    """

    def __init__(
        self,
        model: Model,
        device: str,
        locator: Model | None = None,
        *,
        starter: Model | None = None,
        options: DraftOptions = DEFAULT_OPTIONS,
        networks: dict[object, Network] | None = None,
    ) -> None:
        self.model = model
        self.options = options
        self._device = device
        self._networks = {} if networks is None else networks
        self._network: Network | None = None
        self._locator = locator and Predictor(locator, device, networks=self._networks)
        self._starter = self._locator if starter and starter is locator else None
        if starter and not self._starter:
            self._starter = self if starter is model else Predictor(starter, device, networks=self._networks)

    @property
    def fingerprints(self) -> list[str]:
        """Of the models, and of each choice that changes their labels."""
        models = [self.model, *([self._locator.model] if self._locator else [])]
        choices = {BFLOAT16: chosen_precision() == BFLOAT16, "no post-processing": not self.options.postprocessing}
        return [model.fingerprint for model in models] + [name for name, is_made in choices.items() if is_made]

    @property
    def uses_bfloat16(self) -> bool:
        return getattr(self.load(), "precision", "") == BFLOAT16

    def load(self, progress: Progress = NO_LISTENER) -> Network:
        for helper in (self._locator, self._starter):
            if helper and helper is not self:
                helper.load(progress)
        if self._network is None:
            key = network_key(self.model, self._device)
            if (network := self._networks.get(key)) is None:
                progress.update(f"Loading {self.model.name}")
                network = self._networks[key] = _open_network(self.model, self._device, progress)
            self._network = network
        return self._network

    def predict(self, scan: Volume, progress: Progress = NO_LISTENER, step: float = _WHOLE_SCAN_STEP) -> Volume:
        """Labels in the scan's own grid and voxel order, with the values of the model's scheme."""
        return self.run_network(scan, progress, step).labels(progress)

    def predict_with_margins(
        self, scan: Volume, progress: Progress = NO_LISTENER, step: float = _WHOLE_SCAN_STEP
    ) -> tuple[Volume, NetworkGrid, Array]:
        """The labels, the network's grid, and on that grid each organ's logit less the background's."""
        prediction = self.run_network(scan, progress, step)
        return prediction.labels(progress), prediction.grid, prediction.margins()

    def run_network(
        self,
        scan: Volume,
        progress: Progress = NO_LISTENER,
        step: float = _WHOLE_SCAN_STEP,
        orientation: str | None = None,
    ) -> Prediction:
        """The part of ``predict`` that needs the network. ``orientation`` replaces the options' for this scan."""
        self.load(progress)
        segmenting = progress.part(0.15, 0.95)
        early: list[Prediction] = []

        def fill(windows: SlidingWindowAccumulator, oriented: Oriented, located: Located | None) -> Prediction:
            if located:
                segment_around(located, windows, self.model, segmenting)
            else:
                tiles = tiles_over(whole_box(windows.grid.shape), windows.tile_shape, windows.grid.shape, step)
                windows.add(tiles, segmenting, "Segmenting")
            return Prediction(windows, self.model, scan, oriented, bool(self._starter), self.options)

        def locate_by_drafting(stated: Volume) -> Located:
            """The starter's own draft shows the orientation too, and stands unless that turns out wrong."""

            def draft(windows: SlidingWindowAccumulator) -> Located:
                early[:] = [fill(windows, Oriented(stated), None)]
                return located_in(windows, self.model)

            return self._with_sliding_window(self._grid(stated), draft, segmenting)

        is_own_check = self._starter is self and not self._locator
        oriented = self._orient(
            with_air_for_padding(scan),
            orientation or self.options.orientation,
            progress.part(0.95, 0.95) if is_own_check else progress.part(0, 0.1),
            locate_by_drafting if is_own_check else None,
        )
        seen, located = oriented.for_network, oriented.located if self._starter is self._locator else None
        if self._locator and not located:
            located = self._locator.locate(seen, progress.part(0.1, 0.15, "Locating the organs. "))
        if early and oriented.located:
            prediction = early[0]
        else:
            early.clear()
            prediction = self._with_sliding_window(
                self._grid(seen), lambda windows: fill(windows, oriented, located), segmenting
            )
        progress.update("Resampling to the scan", 0.95)
        return prediction

    def locate(self, scan: Volume, progress: Progress = NO_LISTENER) -> Located:
        """Rough labels, for placing another model's tiles."""
        return self._with_sliding_window(
            self._grid(scan), lambda windows: locate(windows, self.model, progress), progress
        )

    def _orient(self, scan: Volume, stated: str | None, progress: Progress, as_stated: Locate | None) -> Oriented:
        if not (starter := self._starter):
            return Oriented(scan)
        if doubt := placeholder_spacing(scan):
            progress.warn(doubt)
        checking = progress.part(0, 0, "Checking the orientation. ")
        return orient(scan, stated, lambda turned: starter.locate(turned, checking), progress, as_stated)

    def _grid(self, scan: Volume) -> NetworkGrid:
        return NetworkGrid(scan, self.model.record.orientation, self.model.plans)

    def _with_sliding_window(
        self, grid: NetworkGrid, fill: Callable[[SlidingWindowAccumulator], _Result], progress: Progress
    ) -> _Result:
        """When a GPU's memory runs out, this scan's arrays leave it. If that is too little, the network leaves too."""

        def attempt(memory: Memory) -> _Result:
            network, patch, organ_count = self.load(progress), self.model.plans.patch, len(self.model.organs)
            return fill(SlidingWindowAccumulator(grid, network, patch, organ_count, memory))

        if self._device != "cpu":
            from abdomenct.inference.torch_network import TorchMemory

            gpu = TorchMemory(self._device)
            for memory in (gpu, HOST):
                try:
                    return attempt(memory)
                except Exception as error:  # Its traceback holds the arrays, so the next attempt starts outside.
                    if not gpu.ran_out(error):
                        raise
            progress.warn(f"The GPU has too little free memory for {self.model.name}, so it runs on the CPU.")
            self._networks.pop(network_key(self.model, self._device), None)
            self._device, self._network = "cpu", None
        return attempt(HOST)


def network_key(model: Model, device: str) -> object:
    """All that a loaded network depends on. The fingerprint covers the content of the model's files."""
    return model.fingerprint, device, chosen_precision(), thread_limit()


def _open_network(model: Model, device: str, progress: Progress) -> Network:
    # Each import takes seconds, and only one is needed.
    if device == "cpu":
        from abdomenct.inference.openvino_network import OpenVinoNetwork

        return OpenVinoNetwork(model, progress)
    from abdomenct.inference.torch_network import TorchNetwork

    return TorchNetwork(model, device)
