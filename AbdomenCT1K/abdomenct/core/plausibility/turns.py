"""The 48 ways in which a header can misname a scan's directions. A turn is a matrix that swaps and flips R, A and S."""

import itertools

import numpy as np

from abdomenct.core.volume import Array, Volume, directions_of

HEADER, AUTO = "header", "auto"  # What a user may state in place of an orientation's code.
UNTURNED, MIRRORED = np.eye(3), np.diag([-1.0, 1, 1])
# The commonest errors come first.
FLIPS = [*map(np.diag, sorted(itertools.product((1.0, -1.0), repeat=3), key=lambda signs: (-sum(signs), signs)))]
TURNS = [flip @ np.eye(3)[list(order)] for order in itertools.permutations(range(3)) for flip in FLIPS]
_SIDES = ("left and right", "front and back", "head and feet")


def turned(volume: Volume, turn: Array) -> Volume:
    """The same array under a header whose directions are turned."""
    return Volume(volume.voxels_kji, np.vstack([turn @ volume.ijk_to_ras[:3], (0, 0, 0, 1)]))


def turn_to(volume: Volume, orientation: str) -> Array:
    """The turn after which the volume's axes run towards the sides that a code such as ``LPS`` names."""
    return np.asarray(directions_of(orientation) @ directions_of(volume.orientation).T)


def is_mirror(turn: Array) -> bool:
    return np.array_equal(turn, MIRRORED)


def describe_turn(turn: Array) -> str:
    """Such as ``front and back swapped``."""
    if not np.diag(turn).all():
        return "the axes exchanged"
    return " and ".join(f"{sides} swapped" for sides, sign in zip(_SIDES, np.diag(turn), strict=True) if sign < 0)
