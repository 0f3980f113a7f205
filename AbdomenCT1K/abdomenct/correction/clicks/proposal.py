"""Which voxels a click should change: the network's answer, at a zoom that fits it, on the scan's own grid."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from abdomenct.core.resampling import Box, bounding_box, grown_box
from abdomenct.core.scheme import NOT_ANNOTATED
from abdomenct.core.volume import Array
from abdomenct.correction.clicks.inputs import PATCH, Patch
from abdomenct.correction.clicks.network import Network
from abdomenct.correction.clicks.separable import blur
from abdomenct.correction.clicks.window import Window

P = dict(first=2.0, zoom=1.5, most=7.0, finest=1.3, margin=0.0, face=12, refine=1, mirror=0, guide=1.0, budget=80**3, zin=1, thick=0.75, others=1, size=48)


@dataclass(frozen=True)
class Prompt:
    """Arrays are indexed [superior, anterior, right]. Points are rows of such indices."""

    hu: Array
    labels: Array
    spacing_mm: Array
    value: int
    inside: bool
    newest: Array
    said_inside: Array  # Earlier clicks and strokes on this structure.
    said_outside: Array


@dataclass(frozen=True)
class _Answer:
    window: Window
    patch: Patch
    logits: Array  # Positive where the click's direction wins.
    change: Array  # What of that is new and connected to the click.


def propose(network: Network, prompt: Prompt) -> tuple[Box, Array]:
    """A box of the scan that holds the click, and in it the voxels that belong on the click's side."""
    low, high = prompt.newest.min(axis=0), prompt.newest.max(axis=0)
    centre = (low + high) // 2
    first_mm = voxel_mm = max(P["first"], prompt.spacing_mm.min(), ((high - low) * prompt.spacing_mm).max() / (PATCH - 12))
    answer = _ask(network, prompt, _window(prompt, centre, voxel_mm))
    while _is_cut_off(answer) and voxel_mm * P["zoom"] < P["most"]:
        voxel_mm *= P["zoom"]
        answer = _ask(network, prompt, _window(prompt, centre, voxel_mm))
    extent = answer.window.scan_box(bounding_box(answer.change) or ())
    extent_mm = np.array([part.stop - part.start for part in extent]) * prompt.spacing_mm
    middle = np.array([(part.start + part.stop) // 2 for part in extent])
    if voxel_mm > P["first"] * 1.2 and voxel_mm > prompt.spacing_mm.min() * 1.2 and P["refine"]:
        finer_mm = max(P["first"], np.cbrt(np.prod(extent_mm + 30) / P["budget"]))
        answer = _ask(network, prompt, _window(prompt, middle, finer_mm, extent_mm + 30), answer)
    elif P["zin"] and prompt.spacing_mm.min() < 0.8 * voxel_mm and extent_mm.max() < P["finest"] * (PATCH - 12):
        answer = _ask(network, prompt, _window(prompt, centre, P["finest"]))
    return _on_scan_grid(prompt, answer)


def _window(prompt: Prompt, centre: Array, voxel_mm: float, extent_mm: Array | None = None) -> Window:
    step = voxel_mm / prompt.spacing_mm
    step[step < 1.25] = 1  # Resampling by so little would only blur.
    shape = np.full(3, P["size"])
    if extent_mm is not None:
        shape = np.maximum(32, 8 * np.ceil(extent_mm / (step * prompt.spacing_mm) / 8).astype(int))
    return Window(centre, step, shape, prompt.hu.shape)


def _ask(network: Network, prompt: Prompt, window: Window, coarse: _Answer | None = None) -> _Answer:
    """With ``coarse``, the network is shown that answer as the mask, and only redraws its border."""
    labels = np.ascontiguousarray(prompt.labels[window.box])
    mask = window.reduce(labels == prompt.value)
    others = window.reduce((labels != 0) & (labels != prompt.value) & (labels != NOT_ANNOTATED)) * P["others"]
    newest = window.marked(prompt.newest)
    marks = window.marked(prompt.said_inside).astype(np.int8) - window.marked(prompt.said_outside)
    marks[newest] = sign = 1 if prompt.inside else -1
    hu = window.reduce(prompt.hu[window.box].clip(-1000, 1500))
    patch = shown = Patch(hu, mask, others, window.step * prompt.spacing_mm, marks, newest, prompt.inside)
    room = 1 - mask if prompt.inside else mask
    if coarse:
        near = coarse.window.sample(_grown(coarse.change), window.positions) > 0.3
        taken = np.clip(0.5 + coarse.window.sample(coarse.logits, window.positions) / 4, 0, 1) * near
        drafted = np.maximum(mask, taken) if prompt.inside else np.minimum(mask, 1 - taken)
        shown = replace(patch, mask=drafted, others=others * (1 - drafted), newest=np.zeros_like(newest))
    logits = network(shown)
    if P["mirror"]:
        f = {n: getattr(shown, n)[..., ::-1] for n in ("hu", "mask", "others", "marks", "newest")}
        logits = (logits + network(replace(shown, **f))[..., ::-1]) / 2
    logits = sign * logits - P["margin"]
    candidates = (logits > 0) & (room > 0.4) & window.in_scan
    if coarse:
        candidates &= blur(near, 1.5) > 0.1
    return _Answer(window, patch, logits, connected_to(newest, candidates))


def connected_to(seeds: Array, mask: Array) -> Array:
    """The seeds, and the connected components of the mask that hold or touch one."""
    components, count = ndimage.label(mask | seeds)
    is_seeded = np.zeros(count + 1, bool)
    is_seeded[components[seeds]] = True
    return np.asarray(is_seeded[components])


def _grown(mask: Array) -> Array:
    """By one voxel, also diagonally."""
    return blur(mask, 0.5) > 5e-4


def _is_cut_off(answer: _Answer) -> bool:
    """Whether a thick part of the change reaches the window's edge. A thin rind along the border does not count."""
    thick = blur(answer.change, 1.0) > P["thick"]
    return bool(np.count_nonzero(thick) - np.count_nonzero(thick[2:-2, 2:-2, 2:-2]) > P["face"])


def _on_scan_grid(prompt: Prompt, answer: _Answer) -> tuple[Box, Array]:
    """Enlarges the answer with a guided filter (He and Sun 2015), so that its border follows the scan's own edges."""
    window, near = answer.window, _grown(answer.change)
    box = window.scan_box(grown_box(bounding_box(near) or (), np.ones(3), near.shape))
    positions = [np.arange(part.start, part.stop) for part in box]
    logits = answer.logits.clip(-6, 6)
    if (window.step == 1).all():
        return box, window.sample(np.where(near, logits, -1), positions) > 0
    hu = answer.patch.hu.clip(-150, 300)
    mean_hu = blur(hu, 1.0)
    covariance = blur(hu * logits, 1.0) - mean_hu * blur(logits, 1.0)
    slope = P["guide"] * covariance / (blur(hu * hu, 1.0) - mean_hu**2 + 25**2) * near
    fine_hu = blur(prompt.hu[box].clip(-150, 300), np.where(window.step > 1, 0.7 / prompt.spacing_mm, 0)) if P["guide"] else 0
    offset = np.where(near, logits, np.minimum(logits, -2)) - slope * hu
    return box, window.sample(offset, positions) + window.sample(slope, positions) * fine_hu > 0
