"""Settling which way round a network is to see a scan."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.plausibility.orientation import true_turn
from abdomenct.core.plausibility.turns import (
    AUTO,
    HEADER,
    MIRRORED,
    UNTURNED,
    describe_turn,
    is_mirror,
    turn_to,
    turned,
)
from abdomenct.core.progress import Progress
from abdomenct.core.volume import Array, Volume
from abdomenct.inference.locator import Located

Locate = Callable[[Volume], Located]
_NARROWEST_MM = 120  # A narrower scan is a crop, in which an organ has no place to judge.


class WrongOrientationError(AbdomenCTError):
    def __init__(self, scan: Volume, turn: Array) -> None:
        remedy = f"give --orientation {turned(scan, turn).orientation} (or {AUTO}) if the header is wrong"
        if is_mirror(turn):
            remedy += f", or --orientation {HEADER} if the patient has situs inversus"
        else:
            remedy += f", or --orientation {HEADER} if it is right"
        super().__init__(
            f"The anatomy lies with {describe_turn(turn)} against the scan's orientation {scan.orientation}, so no "
            f"labels were made; {remedy}."
        )


@dataclass(frozen=True)
class Oriented:
    scan: Volume  # The stored voxels under their true directions.
    has_situs_inversus: bool = False
    located: Located | None = None  # The starter's labels of ``for_network``, where it has made them.

    @property
    def for_network(self) -> Volume:
        """Networks know the usual anatomy alone."""
        return turned(self.scan, MIRRORED) if self.has_situs_inversus else self.scan


def orient(
    scan: Volume, stated: str | None, locate: Locate, progress: Progress, locate_as_stated: Locate | None = None
) -> Oriented:
    """Refuses a scan whose anatomy contradicts a header that nobody confirmed.

    ``locate`` runs the starter model. ``locate_as_stated`` replaces it for the first look, at the scan as it is stated.
    """
    if stated and stated not in (HEADER, AUTO):
        scan = turned(scan, turn_to(scan, stated))
    if np.median(scan.spacing_kji_mm * scan.voxels_kji.shape) < _NARROWEST_MM:
        return Oriented(scan)
    located = (locate_as_stated or locate)(scan)
    grid = located.grid
    coarse = _on_starters_grid(located).with_voxels(grid.scan_at([np.arange(size) for size in grid.shape]))
    turn = true_turn(coarse, _on_starters_grid(located), lambda other: _on_starters_grid(locate(other)))
    if np.array_equal(turn, UNTURNED):
        return Oriented(scan, located=located)
    if stated is None:
        raise WrongOrientationError(scan, turn)
    if stated == AUTO:
        corrected = turned(scan, turn)
        doubt = "; with situs inversus, left and right are the other way round" if is_mirror(turn) else ""
        progress.warn(
            f"The anatomy lies with {describe_turn(turn)}, so the scan was segmented as {corrected.orientation} and "
            f"not {scan.orientation}{doubt}."
        )
        return Oriented(corrected)
    if is_mirror(turn):
        progress.warn("The anatomy is mirrored, so the scan was segmented as situs inversus.")
        return Oriented(scan, has_situs_inversus=True)
    progress.warn(f"The anatomy seems to lie with {describe_turn(turn)} against the stated orientation; check it.")
    return Oriented(scan, located=located)


def _on_starters_grid(located: Located) -> Volume:
    """The starter's arrays are in RAS order."""
    return Volume(located.labels, np.diag([*located.grid.spacing_mm[::-1], 1]))
