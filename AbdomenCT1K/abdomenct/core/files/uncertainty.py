"""How sure a model was around each organ of its draft. It is coarse, and so quick to keep."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.atomic import atomic_file
from abdomenct.core.files.names import UNCERTAINTY_ENDING, volume_ending
from abdomenct.core.files.records import NewerFormatError
from abdomenct.core.patches import shape_of
from abdomenct.core.resampling import Box
from abdomenct.core.volume import Array, Volume

FORMAT_VERSION = 1
CERTAIN_LOG_ODDS = 8.0  # Nothing beyond it is kept.
_STEPS_PER_UNIT = 4


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """By organ name: its log-odds against the likeliest other class. Outside its volume, it is absent."""

    log_odds: dict[str, Volume]
    source: str = ""  # In a project, the revision and the scan that it belongs to.

    def transformed(self, matrix: Array) -> "Uncertainty":
        """For the same scan in other coordinates."""
        return Uncertainty(
            {name: Volume(own.voxels_kji, matrix @ own.ijk_to_ras) for name, own in self.log_odds.items()}
        )

    def on(self, grid: Volume, box: Box, organ: str) -> Array | None:
        """The organ's log-odds in a box of any grid of the same scan."""
        if (own := self.log_odds.get(organ)) is None:
            return None
        to_own = np.linalg.solve(own.ijk_to_ras, grid.ijk_to_ras)
        matrix_kji = to_own[2::-1, 2::-1]
        offset_kji = to_own[2::-1, 3] + matrix_kji @ [part.start for part in box]
        # The scan's end slices lie up to half a voxel beyond this grid's.
        padded = np.pad(own.voxels_kji, 1, "edge")
        return np.asarray(
            ndimage.affine_transform(padded, matrix_kji, offset_kji + 1, shape_of(box), order=1, cval=-CERTAIN_LOG_ODDS)
        )


def uncertainty_beside(labels_path: Path) -> Path:
    return labels_path.with_name(labels_path.name[: -len(volume_ending(labels_path)) or None] + UNCERTAINTY_ENDING)


def write_uncertainty(path: Path, uncertainty: Uncertainty) -> None:
    arrays = {"format_version": np.array(FORMAT_VERSION), "organs": np.array(list(uncertainty.log_odds), str)}
    arrays["source"] = np.array(uncertainty.source)
    for index, volume in enumerate(uncertainty.log_odds.values()):
        arrays[f"steps_{index}"] = np.rint(volume.voxels_kji * _STEPS_PER_UNIT).astype(np.int8)
        arrays[f"ijk_to_ras_{index}"] = volume.ijk_to_ras
    with atomic_file(path) as partial:
        np.savez_compressed(partial, allow_pickle=False, **arrays)


def read_uncertainty(path: Path) -> Uncertainty | None:
    """None if there is no such file."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            if (version := int(arrays["format_version"])) > FORMAT_VERSION:
                raise NewerFormatError(
                    f"{path} was written in format {version} by a newer release; update AbdomenCT-1K."
                )
            return Uncertainty(
                {
                    str(name): Volume(arrays[f"steps_{n}"] / np.float32(_STEPS_PER_UNIT), arrays[f"ijk_to_ras_{n}"])
                    for n, name in enumerate(arrays["organs"])
                },
                str(arrays.get("source", "")),
            )
    except FileNotFoundError:
        return None
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise AbdomenCTError(f"{path} is damaged; delete it, since the labels do not depend on it.") from error
