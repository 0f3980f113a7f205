"""Opening a model for inference with its locator, and keeping their networks loaded for the next call."""

from pathlib import Path

from abdomenct.core.devices import installed_gpu
from abdomenct.core.errors import NEEDS_FULL_ENGINE
from abdomenct.core.full_engine import has_full_engine
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme, load_scheme
from abdomenct.inference.options import DEFAULT_OPTIONS, DraftOptions
from abdomenct.inference.predictor import Predictor, network_key
from abdomenct.inference.sliding_window import Network
from abdomenct.jobs.gpu import choose_device
from abdomenct.models.catalogue import CATALOGUE, NO_LOCATOR, STARTER
from abdomenct.models.loading import load_model
from abdomenct.models.model import Model

_COARSE_SPACING_MM = 3.0

_networks: dict[object, Network] = {}


def open_predictor(
    model: Path | str,
    locator: Path | str | None,
    device: str,
    scheme: LabelScheme | None,
    progress: Progress,
    *,
    for_drafts: bool = True,
    options: DraftOptions = DEFAULT_OPTIONS,
) -> Predictor:
    """Downloads the model and its locator if need be. Networks that the last call loaded are used again."""
    wants_gpu, device = device == "auto", choose_device(device, progress)
    chosen = load_model(model, progress.part(0, 0.8))
    chosen = chosen.in_scheme(scheme) if scheme else chosen
    if wants_gpu and chosen.name != STARTER and not has_full_engine() and installed_gpu():
        progress.warn(f"Running on the CPU. This computer's GPU {NEEDS_FULL_ENGINE}")
    locator = locator or _usual_locator(chosen)
    coarse = None if locator == NO_LOCATOR else load_model(locator, progress.part(0.8, 1))
    starter = None
    if for_drafts:
        starter = coarse if locator == STARTER else chosen if model == STARTER and not scheme else load_model(STARTER)
    # The others go before anything is loaded, so that two large models never share the memory.
    for key in set(_networks) - {network_key(needed, device) for needed in (chosen, coarse, starter) if needed}:
        _networks.pop(key, None)
    return Predictor(chosen, device, coarse, starter=starter, options=options, networks=_networks)


def unload_models() -> None:
    """Frees the networks that the last call left loaded."""
    _networks.clear()


def _usual_locator(model: Model) -> str:
    if model.name in CATALOGUE:
        return CATALOGUE[model.name].locator
    if min(model.plans.spacing_mm) >= _COARSE_SPACING_MM:  # As coarse as a locator itself.
        return NO_LOCATOR
    known = load_scheme()
    return STARTER if all(known.find(organ.name) for organ in model.organs) else NO_LOCATOR
