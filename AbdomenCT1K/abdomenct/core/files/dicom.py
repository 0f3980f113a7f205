"""A folder of DICOM slices as one volume. Messages quote no patient field."""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.misc import is_dicom

from abdomenct.core.files.limits import UnreadableError, check_voxel_count
from abdomenct.core.volume import RAS_TO_LPS, Array, Volume

# How far a slice may lie from its place in a regular stack, as a share of the step between slices.
_POSITION_TOLERANCE = 0.1


@dataclass(frozen=True)
class _Slice:
    path: Path
    modality: str
    series_uid: str
    series_number: str
    size_ji: tuple[int, int]
    axes_lps_mm: Array  # The steps along i and j, as rows.
    position_lps_mm: Array


def dicom_files(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and not path.name.startswith(".") and path.name.upper() != "DICOMDIR"
        if path.suffix.lower() == ".dcm" or is_dicom(path)
    ]


def slice_paths(folder: Path) -> list[Path]:
    """The file of each slice of the volume that ``read_series`` gives."""
    return [found.path for found in _sorted_slices(folder)]


def read_series(folder: Path) -> Volume:
    slices = _sorted_slices(folder)
    ijk_to_ras = RAS_TO_LPS @ _ijk_to_lps(slices)
    check_voxel_count(len(slices) * slices[0].size_ji[0] * slices[0].size_ji[1])
    return Volume(np.stack([_read_pixels(found) for found in slices]), ijk_to_ras)


def _sorted_slices(folder: Path) -> list[_Slice]:
    slices = _one_ct_series([found for path in dicom_files(folder) if (found := _read_header(path))])
    normal = np.cross(*slices[0].axes_lps_mm)
    return sorted(slices, key=lambda found: float(found.position_lps_mm @ normal))


def _read_header(path: Path) -> _Slice | None:
    """None for what is no slice of a stack: a scout, a dose report, a structure set."""
    try:
        with warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote the values of fields.
            header = pydicom.dcmread(path, defer_size="2 KB", force=True)
            if "PerFrameFunctionalGroupsSequence" in header and header.Modality == "CT":
                raise UnreadableError("it is enhanced multi-frame DICOM", "convert it to NIfTI")
            is_ct_image = header.SOPClassUID == pydicom.uid.CTImageStorage
            if is_ct_image and "PixelData" not in header:
                raise EOFError
            if "ImagePositionPatient" not in header or "LOCALIZER" in header.get("ImageType", ()):
                return None
            row_mm, column_mm = (float(step) for step in header.PixelSpacing)
            return _Slice(
                path,
                str(header.Modality),
                str(header.SeriesInstanceUID),
                str(header.get("SeriesNumber") or "?"),
                (int(header.Rows), int(header.Columns)),
                np.array(header.ImageOrientationPatient, float).reshape(2, 3) * [[column_mm], [row_mm]],
                np.array(header.ImagePositionPatient, float).reshape(3),
            )
    except (UnreadableError, PermissionError):
        raise
    except Exception as error:  # A damaged file can fail anywhere in the parser.
        raise UnreadableError(f"{path.name} is cut short or damaged", "export the series again") from error


def _one_ct_series(slices: list[_Slice]) -> list[_Slice]:
    series: dict[str, list[_Slice]] = defaultdict(list)
    for found in slices:
        if found.modality == "CT":
            series[found.series_uid].append(found)
    if slices and not series:
        raise UnreadableError(f"it holds {slices[0].modality} images, not CT", "choose a CT series")
    stacks = [stack for stack in series.values() if len(stack) > 1]
    if not stacks:
        raise UnreadableError("it holds no stack of DICOM slices", "choose the folder that holds the CT's slices")
    if len(stacks) > 1:
        listed = ", ".join(f"series {stack[0].series_number} with {len(stack)} slices" for stack in stacks)
        raise UnreadableError(f"it holds several CT series ({listed})", "put each in a folder of its own")
    return stacks[0]


def _ijk_to_lps(slices: list[_Slice]) -> Array:
    first = slices[0]
    for found in slices:
        if found.size_ji != first.size_ji or not np.allclose(found.axes_lps_mm, first.axes_lps_mm, atol=1e-3):
            raise UnreadableError("its slices differ in size or direction", "remove those that are not of the stack")
    positions = np.array([found.position_lps_mm for found in slices])
    gaps_mm = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps_mm.min() < 0.01:
        raise UnreadableError("several slices lie at one position", "keep one phase and one copy of each slice")
    step = (positions[-1] - positions[0]) / (len(slices) - 1)
    regular = positions[0] + np.outer(np.arange(len(slices)), step)
    if np.linalg.norm(positions - regular, axis=1).max() > _POSITION_TOLERANCE * np.linalg.norm(step):
        cause = f"slices are missing or unevenly spaced ({gaps_mm.min():.2f} to {gaps_mm.max():.2f} mm apart)"
        raise UnreadableError(cause, "export the whole series again")
    return np.vstack([np.column_stack([*first.axes_lps_mm, step, positions[0]]), (0, 0, 0, 1)])


def _read_pixels(found: _Slice) -> Array:
    # SimpleITK carries the JPEG codecs that pydicom would need plug-ins for, and it rescales to Hounsfield units.
    try:
        image = sitk.ReadImage(str(found.path), imageIO="GDCMImageIO")
        return np.asarray(sitk.GetArrayFromImage(image).reshape(found.size_ji))
    except (RuntimeError, ValueError) as error:
        raise UnreadableError(f"{found.path.name} is cut short or damaged", "export the series again") from error
