"""Where a network runs when a locator has looked first. A locator's mistake may cost time, but no organ."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from abdomenct.core.patches import Patch
from abdomenct.core.progress import Progress
from abdomenct.core.resampling import Box, grown_box, whole_box
from abdomenct.core.scheme import Organ, load_scheme
from abdomenct.core.thickness import is_thin
from abdomenct.core.volume import Array
from abdomenct.inference.network_grid import BODY_HU, NetworkGrid
from abdomenct.inference.postprocessing import count_whole_organs, remove_small_components
from abdomenct.inference.sliding_window import SlidingWindowAccumulator
from abdomenct.inference.tiling import nearly_coincide, rim_of, tiles_covering
from abdomenct.models.model import Model

_LATTICE_MM = 6.0  # Tiles are placed by a sample of the grid.
_EDGE_MM = 6.0  # A network is unsure at a tile's edge, so an organ that stops this near it may go on.
_SKIN_MM = 12.0  # What is thinner than twice this is a table, a blanket or a tube.
# How far from the other organs a displaced one is sought: a kidney or spleen in the pelvis, or a kidney in the chest.
_BELOW_MM, _ABOVE_MM = 250.0, 100.0
# With few tiles, nnU-Net's narrower weighting leaves most voxels to one tile, and so averages no error away.
_SIGMA = 1 / 6
_ABDOMINAL_SCHEME = "flare22"


@dataclass(frozen=True)
class Located:
    """A locator's labels, on its own grid."""

    grid: NetworkGrid
    labels: Array
    organs: list[Organ]


def locate(windows: SlidingWindowAccumulator, locator: Model, progress: Progress) -> Located:
    _cover(windows, _body(windows), progress, "Segmenting")
    return located_in(windows, locator)


def located_in(windows: SlidingWindowAccumulator, locator: Model) -> Located:
    grid = windows.grid
    labels = windows.labels([organ.value for organ in locator.organs]).within(whole_box(grid.shape), 0)
    remove_small_components(labels, grid.spacing_mm, locator.record.scheme)
    return Located(grid, labels, locator.organs)


def segment_around(located: Located, windows: SlidingWindowAccumulator, model: Model, progress: Progress) -> None:
    windows.weigh_tiles(_SIGMA)
    grid, lattice = windows.grid, _lattice(windows)
    rough = grid.carried_over(located.labels, located.grid, lattice)
    if rough.any():
        tiles = tiles_covering(_points(rough, lattice), windows.tile_shape, grid.shape)
        thin = _thin_organs(located.labels, located.grid.spacing_mm, located.organs)
        tiles += _centred_on([_points(organ.mask_in(rough), lattice) for organ in thin], windows, tiles)
        windows.add(sorted(tiles, key=lambda tile: tile[0].start), progress.part(0, 0.9), "Segmenting")
    else:
        _cover(
            windows, _body(windows), progress.part(0, 0.9), "The locator found nothing, so segmenting the whole scan"
        )
    labels = _widen(windows, model, progress.part(0.9, 0.95))
    if rough.any() and len(rest := _where_else(labels, located, windows, model)):
        _cover(windows, rest, progress.part(0.95, 1), "Searching for a missing organ")
        labels = _widen(windows, model, progress.part(1, 1))
    _refine_thin_organs(labels, windows, model, progress.part(1, 1))


def _refine_thin_organs(labels: Patch, windows: SlidingWindowAccumulator, model: Model, progress: Progress) -> None:
    """For those that the locator missed, misplaced or does not know."""
    # A false positive would draw the tile away.
    remove_small_components(labels.values, windows.grid.spacing_mm, model.record.scheme)
    corner = np.array([part.start for part in labels.box])
    thin = _thin_organs(labels.values, windows.grid.spacing_mm, model.organs)
    organs = [np.argwhere(organ.mask_in(labels.values)) + corner for organ in thin]
    if tiles := _centred_on(organs, windows, windows.tiles):
        windows.add(tiles, progress, "Refining small organs")
        _widen(windows, model, progress)


def _thin_organs(labels: Array, spacing_mm: Array, organs: list[Organ]) -> list[Organ]:
    return [organ for organ in organs if not organ.lesion_of and is_thin(organ.mask_in(labels), spacing_mm)]


def _centred_on(organs: list[Array], windows: SlidingWindowAccumulator, placed: list[Box]) -> list[Box]:
    """The further tiles that put each organ, given as points, in a tile's middle.

    A thin organ is mostly boundary, so it gains the most from another prediction to average. The pancreas lies among
    the other organs, where the fewest tiles that cover them all have only their edges.
    """
    tiles: list[Box] = []
    for points in organs:
        others, wanted = [*placed, *tiles], tiles_covering(points, windows.tile_shape, windows.grid.shape)
        tiles += [tile for tile in wanted if not any(nearly_coincide(tile, other) for other in others)]
    return tiles


def _widen(windows: SlidingWindowAccumulator, model: Model, progress: Progress) -> Patch:
    """Adds tiles until no organ reaches the edge of what is covered. Returns the labels on the network's grid."""
    reach = np.ceil(_EDGE_MM / windows.grid.spacing_mm).astype(int)
    while True:
        labels = windows.labels([organ.value for organ in model.organs])
        organs = labels.trimmed()
        if organs is None:
            return labels
        box = grown_box(organs.box, reach, windows.grid.shape)
        edges = ndimage.maximum_filter(organs.within(box, 0) > 0, 2 * reach + 1) & ~windows.covered[box]
        if not edges.any():
            return labels
        _cover(windows, np.argwhere(edges) + np.array([part.start for part in box]), progress, "Widening the region")


def _where_else(labels: Patch, located: Located, windows: SlidingWindowAccumulator, model: Model) -> Array:
    """The uncovered points at which a missing organ, or one of a pair, could lie."""
    grid = windows.grid
    expected = [organ for organ in model.organs if not organ.lesion_of] or model.organs  # Most patients have no lesion.
    found = {organ: count_whole_organs(labels.values, grid.spacing_mm, organ) for organ in expected}
    missing = [organ for organ, count in found.items() if count < organ.count]
    is_abdomen = all(
        count_whole_organs(located.labels, located.grid.spacing_mm, organ) >= organ.count
        for organ in located.organs
        if not organ.lesion_of
    )
    # A model that sees nothing in a complete abdomen would see nothing in the rest of the body either.
    if not missing or (is_abdomen and not any(found.values())):
        return np.empty((0, 3), int)
    points = _body(windows)
    points = np.asarray(points[~windows.covered[*points.T]])
    # One organ alone may be a mistake, and then says nothing of where the abdomen is.
    anchored = np.count_nonzero(list(found.values())) >= (1 if is_abdomen else 2)
    abdominal = load_scheme(_ABDOMINAL_SCHEME)
    if anchored and all(abdominal.find(organ.name) or load_scheme().find(organ.name) for organ in missing):
        axis, towards_head = grid.body_axis
        reach = np.array([_BELOW_MM, _ABOVE_MM] if towards_head else [_ABOVE_MM, _BELOW_MM]) / grid.spacing_mm[axis]
        span = (labels.trimmed() or labels).box[axis]
        points = points[(points[:, axis] >= span.start - reach[0]) & (points[:, axis] < span.stop + reach[1])]
    return points


def _body(windows: SlidingWindowAccumulator) -> Array:
    """Points inside the patient, or everywhere if the scan shows none."""
    lattice = _lattice(windows)
    skin = np.round(_SKIN_MM / (_strides(windows) * windows.grid.spacing_mm)).astype(int)
    inside = ndimage.minimum_filter(windows.grid.scan_at(lattice) > BODY_HU, 2 * skin + 1)
    return _points(inside if inside.any() else ~inside, lattice)


def _strides(windows: SlidingWindowAccumulator) -> Array:
    """Never more than a tile's rim, so that the tiles cover what lies between the points too."""
    return np.asarray(np.minimum(_LATTICE_MM // windows.grid.spacing_mm, rim_of(windows.tile_shape)).clip(1), int)


def _lattice(windows: SlidingWindowAccumulator) -> list[Array]:
    sizes = zip(windows.grid.shape, _strides(windows), strict=True)
    return [np.arange((size - 1) % stride // 2, size, stride) for size, stride in sizes]


def _points(mask: Array, lattice: list[Array]) -> Array:
    return np.stack([along[chosen] for along, chosen in zip(lattice, np.nonzero(mask), strict=True)], axis=1)


def _cover(windows: SlidingWindowAccumulator, points: Array, progress: Progress, message: str) -> None:
    windows.add(tiles_covering(points, windows.tile_shape, windows.grid.shape), progress, message)
