"""Taking back a neighbouring structure that an earlier click ran into.

The network trusts a mask that looks like an organ, so a click outside removes only a speck of it. Asked what lies
under the click, it outlines the whole neighbour.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from abdomenct.core.resampling import Box, grown_box
from abdomenct.core.volume import Array
from abdomenct.correction.clicks.network import Network
from abdomenct.correction.clicks.proposal import Prompt, propose

_LEAST_DEPTH_MM, _FARTHEST_MM = 4, 24
_LEAST_BALLS = 2  # A wrong region usually holds this many of the largest ball round the click that fits in the mask.


def propose_overflow(network: Network, prompt: Prompt, removed_mm3: float) -> tuple[Box, Array] | None:
    """For a click outside. None if removing so much suits the click's depth in the mask."""
    depth_mm = _depth_mm(prompt)
    if depth_mm < _LEAST_DEPTH_MM or removed_mm3 > _LEAST_BALLS * 4 / 3 * np.pi * depth_mm**3:
        return None
    nothing, kept = np.broadcast_to(np.uint8(0), prompt.hu.shape), prompt.said_inside
    box, found = propose(network, replace(prompt, labels=nothing, inside=True, said_inside=kept[:0], said_outside=kept))
    # The outline may take in the wanted structure too, so what is nearer to a click inside stays.
    voxels = np.argwhere(found & (prompt.labels[box] == prompt.value))
    clicks = KDTree(np.vstack([prompt.newest, kept]) * prompt.spacing_mm)
    _, nearest = clicks.query((voxels + np.array([part.start for part in box])) * prompt.spacing_mm)
    found[tuple(voxels[nearest >= len(prompt.newest)].T)] = False
    return box, found


def _depth_mm(prompt: Prompt) -> float:
    """Of the click, or of the middle of a stroke."""
    point = prompt.newest[len(prompt.newest) // 2]
    box = grown_box(tuple(slice(at, at + 1) for at in point), _FARTHEST_MM / prompt.spacing_mm, prompt.hu.shape)
    mask = prompt.labels[box] == prompt.value
    border = np.argwhere(~mask & ndimage.binary_dilation(mask)) + np.array([part.start for part in box])
    distances_mm = np.linalg.norm((border - point) * prompt.spacing_mm, axis=1)
    return float(distances_mm.min(initial=_FARTHEST_MM))
