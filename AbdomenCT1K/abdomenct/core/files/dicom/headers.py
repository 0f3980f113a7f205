"""What each DICOM file is, and where its slices lie."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from abdomenct.core.deferred import pydicom
from abdomenct.core.files.dicom.parsing import damaged, frame_fields, parsing, read_dataset, stated_class
from abdomenct.core.files.dicom_signature import SIGNATURE_BYTES, looks_like_dicom
from abdomenct.core.files.limits import UnreadableError, check_voxel_count
from abdomenct.core.files.zips import into_zips, is_zip_folder
from abdomenct.core.volume import Array

MAX_SIDE_PIXELS = 4096
_STORAGE = "1.2.840.10008.5.1.4.1.1"
_CT_CLASSES = (f"{_STORAGE}.2", f"{_STORAGE}.2.1", f"{_STORAGE}.2.2")  # Classic, enhanced, and converted to enhanced.
_STRUCTURE_SET_CLASS = f"{_STORAGE}.481.3"
_LABEL_CLASSES = (f"{_STORAGE}.66.4", f"{_STORAGE}.66.7", _STRUCTURE_SET_CLASS)  # A DICOM-SEG of masks or a label map.
_PROJECTIONS = {"MIP", "MINIP", "MIN IP", "VRT", "PROJECTION IMAGE", "SCREEN SAVE"}
_REFORMATS = {"MPR", "REFORMATTED"}
_UNDEFINED_LENGTH = 0xFFFFFFFF
# What can tell the phases of one series apart, the surest first: a functional group and a field.
_PHASE_FIELDS = (
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("", "TemporalPositionIdentifier"),
    ("FrameContentSequence", "FrameAcquisitionNumber"),
    ("", "AcquisitionNumber"),
    ("FrameContentSequence", "StackID"),
    ("", "AcquisitionTime"),
    ("CTReconstructionSequence", "ConvolutionKernel"),
)


@dataclass(frozen=True, eq=False)
class Plane:
    """Where the pixels of a slice or frame lie."""

    size_ji: tuple[int, int]
    axes_lps_mm: Array  # The steps along i and j, as rows.
    position_lps_mm: Array

    @property
    def normal(self) -> Array:
        across = np.cross(*self.axes_lps_mm)
        return np.asarray(across / np.linalg.norm(across))


@dataclass(frozen=True, eq=False)
class Slice(Plane):
    path: Path
    frame: int | None  # In an enhanced file.
    instance_uid: str
    instance_number: int
    frame_of_reference_uid: str
    series_key: str
    series_number: str
    phase_marks: tuple[str, ...]
    thickness_mm: float
    is_derived: bool
    rendering: Literal["", "reformat", "projection"]  # What a derived image says that it is.
    acquisition: str
    is_shown_inverted: bool
    is_cut_short: bool

    @property
    def uids(self) -> tuple[str, ...]:
        """By which labels may refer to it."""
        return self.instance_uid, self.series_key, self.frame_of_reference_uid


@dataclass(frozen=True)
class Header:
    """A scout, a dose report or a structure set has neither slices nor another modality."""

    slices: tuple[Slice, ...] = ()
    other_modality: str = ""
    is_whole_scan: bool = False
    study_uid: str = ""


class Version(NamedTuple):
    """Changes with a file's content, or with a folder's names."""

    size_bytes: int
    place: tuple[int, int]
    modified_ns: int
    changed_ns: int


def version_of(path: Path) -> Version:
    status = path.stat()
    return Version(status.st_size, (status.st_dev, status.st_ino), status.st_mtime_ns, status.st_ctime_ns)


def is_dicom_file(path: Path) -> bool:
    """A file that cannot be opened goes by its name: a slice must fail its own scan, and any other file no scan."""
    path, ending = into_zips(path), path.suffix.lower()
    try:
        if (is_file := path.is_file()) and ending != ".dcm":
            with path.open("rb") as file:
                return looks_like_dicom(file.read(SIGNATURE_BYTES), ending)
        return is_file
    except OSError:
        return ending in (".dcm", ".dicom", ".ima") or not ending[1:].isalpha()


def dicom_files(folder: Path) -> list[Path]:
    """A zip with no slices at its top stands for all that lies in it, since nobody sees its folders."""
    folder = into_zips(folder)
    files = _own_dicom_files(folder)
    return _dicom_files_below(folder) if is_zip_folder(folder) and not any(map(_may_have_slices, files)) else files


def _own_dicom_files(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.iterdir())
        if not path.name.startswith(".") and path.name.upper() != "DICOMDIR" and is_dicom_file(path)
    ]


def _dicom_files_below(folder: Path) -> list[Path]:
    below = (file for inner in folder.iterdir() if inner.is_dir() for file in _dicom_files_below(inner))
    return [*_own_dicom_files(folder), *below]


def _may_have_slices(file: Path) -> bool:
    try:
        return bool(read_header(file).slices)
    except (UnreadableError, OSError):
        return True


def is_segmentation(path: Path) -> bool:
    """Whether a file is a DICOM-SEG or an RT structure set."""
    return _class_of(path) in _LABEL_CLASSES


def is_structure_set(path: Path) -> bool:
    return _class_of(path) == _STRUCTURE_SET_CLASS


def _class_of(path: Path) -> str:
    with suppress(UnreadableError, OSError):
        if is_dicom_file(path):
            with parsing(path):
                return stated_class(path)
    return ""


def read_header(path: Path) -> Header:
    """Remembered while the file stays as it is: finding, naming and reading a scan all need it."""
    path = into_zips(path)
    return _read_header(path, version_of(path))


def read_plane(dataset: pydicom.Dataset, frame: int) -> Plane:
    row_mm, column_mm = np.array(frame_fields(dataset, frame, "PixelMeasuresSequence").PixelSpacing, float)
    directions = np.array(frame_fields(dataset, frame, "PlaneOrientationSequence").ImageOrientationPatient, float)
    position = np.array(frame_fields(dataset, frame, "PlanePositionSequence").ImagePositionPatient, float).reshape(3)
    axes_lps_mm = directions.reshape(2, 3) * [[column_mm], [row_mm]]
    area_mm2_squared = np.linalg.det(axes_lps_mm @ axes_lps_mm.T)
    if not (np.isfinite(position).all() and 0 < area_mm2_squared < math.inf):
        raise ValueError
    return Plane((int(dataset.Rows), int(dataset.Columns)), axes_lps_mm, position)


def frame_count(dataset: pydicom.Dataset) -> int:
    """Of an enhanced file, once what it claims is found to be within the limits."""
    count = int(dataset.NumberOfFrames)
    check_size(count, (int(dataset.Rows), int(dataset.Columns)))
    if count != len(dataset.PerFrameFunctionalGroupsSequence):
        raise ValueError
    return count


def check_size(count: int, size_ji: tuple[int, int]) -> None:
    check_voxel_count(count * math.prod(size_ji))
    if max(size_ji) > MAX_SIDE_PIXELS:
        cause = f"it claims slices of {size_ji[1]} x {size_ji[0]} pixels, over the limit of {MAX_SIDE_PIXELS} a side"
        raise UnreadableError(cause, "export it again")


@functools.lru_cache(maxsize=2**15)
def _read_header(path: Path, version: Version) -> Header:
    if (real := path.parent.resolve() / path.name) != path:  # A search goes by the user's path, and a project by this.
        header = _read_header(real, version)
        return replace(header, slices=tuple(replace(found, path=path) for found in header.slices))
    try:
        with parsing(path):
            return _header_of(read_dataset(path), path, version.size_bytes)
    except UnreadableError:
        if is_segmentation(path):  # Damaged labels must not keep their scan from being read.
            return Header()
        raise


def _header_of(dataset: pydicom.FileDataset, path: Path, size_bytes: int) -> Header:
    if dataset.file_meta.get("MediaStorageSOPClassUID") == pydicom.uid.MediaStorageDirectoryStorage:
        return Header()  # An index under another name than DICOMDIR.
    kind, is_enhanced = dataset.SOPClassUID, "PerFrameFunctionalGroupsSequence" in dataset
    if "PixelData" not in dataset and (kind in _CT_CLASSES or "Modality" not in dataset):
        raise damaged(path)
    if kind in _LABEL_CLASSES or not (is_enhanced or "ImagePositionPatient" in dataset):
        return Header()
    if "LOCALIZER" in (dataset.get("ImageType") or ()):
        return Header()
    study_uid = str(dataset.get("StudyInstanceUID"))
    if (modality := dataset.get("Modality") or ("CT" if kind in _CT_CLASSES else "")) != "CT":
        return Header(other_modality=_if_like(r"[A-Z]{2,8}", modality) or "other", study_uid=study_uid)
    if not is_enhanced and _is_screen_capture(dataset):
        return Header()
    count = frame_count(dataset) if is_enhanced else 1
    is_whole_scan = count > 1 and not dataset.get("ConcatenationUID")
    is_cut_short = _lacks_pixels(dataset, count, size_bytes)
    slices = []
    for frame in range(count):
        kinds = frame_fields(dataset, frame, "CTImageFrameTypeSequence").get("FrameType") or dataset.get("ImageType")
        if "LOCALIZER" in (kinds or ()):
            continue
        thickness = frame_fields(dataset, frame, "PixelMeasuresSequence").get("SliceThickness")
        slices.append(
            Slice(
                **vars(read_plane(dataset, frame)),
                path=path,
                frame=frame if is_enhanced else None,
                instance_uid=_instance_uid(dataset),
                instance_number=int(_if_like(r"\d{1,12}", dataset.get("InstanceNumber")) or 0),
                frame_of_reference_uid=str(dataset.get("FrameOfReferenceUID") or ""),
                series_key=path.name if is_whole_scan else str(dataset.get("SeriesInstanceUID") or ""),
                series_number=_if_like(r"\d{1,12}", dataset.get("SeriesNumber")),
                phase_marks=tuple(
                    str((frame_fields(dataset, frame, group) if group else dataset).get(field))
                    for group, field in _PHASE_FIELDS
                ),
                thickness_mm=float(thickness) if isinstance(thickness, float) else 0,
                is_derived="DERIVED" in (kinds or ()),
                rendering=_rendering(kinds, dataset) if "DERIVED" in (kinds or ()) else "",
                acquisition=str(dataset.get("AcquisitionNumber")),
                is_shown_inverted=dataset.get("PhotometricInterpretation") == "MONOCHROME1",
                is_cut_short=is_cut_short,
            )
        )
    return Header(tuple(slices), is_whole_scan=is_whole_scan, study_uid=study_uid)


def _instance_uid(dataset: pydicom.FileDataset) -> str:
    """Labels must refer to something, even where an anonymiser has emptied the field."""
    for stated in (dataset.get("SOPInstanceUID"), dataset.file_meta.get("MediaStorageSOPInstanceUID")):
        if uid := _if_like(r"[!-Z^-~]{1,64}", stated or ""):
            return uid
    fields = ("SeriesInstanceUID", "InstanceNumber", "ImagePositionPatient")
    return pydicom.uid.generate_uid(entropy_srcs=[ascii(str(dataset.get(keyword))) for keyword in fields])


def _rendering(kinds: Iterable[str], dataset: pydicom.Dataset) -> Literal["", "reformat", "projection"]:
    """Makers put these terms in the image type, alone or after a word of their own, or only in the description."""
    terms = {*kinds, *re.findall("[A-Z]+", " ".join([*kinds, str(dataset.get("SeriesDescription"))]).upper())}
    return "projection" if terms & _PROJECTIONS else "reformat" if terms & _REFORMATS else ""


def _is_screen_capture(dataset: pydicom.Dataset) -> bool:
    """A dose page has a slice's fields, but no place in them. A slice that has none is damaged."""
    try:
        read_plane(dataset, 0)
    except (AttributeError, TypeError, ValueError):
        return dataset.SOPClassUID not in _CT_CLASSES or "SECONDARY" in (dataset.get("ImageType") or ())
    return False


def _lacks_pixels(dataset: pydicom.FileDataset, count: int, size_bytes: int) -> bool:
    """Compressed pixels that are cut short lack their end mark, and pydicom then leaves them out altogether."""
    pixels = dataset.get_item("PixelData", keep_deferred=True)
    assert isinstance(pixels, pydicom.dataelem.RawDataElement)
    if pixels.length == _UNDEFINED_LENGTH:
        return False
    is_deflated = dataset.file_meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian
    present_bytes = pixels.length if is_deflated else min(pixels.length, size_bytes - pixels.value_tell)
    return bool(present_bytes * 8 < count * dataset.Rows * dataset.Columns * dataset.BitsAllocated)


def _if_like(pattern: str, value: object) -> str:
    """Anonymisers and damage can leave anything in a field."""
    return str(value) if re.fullmatch(pattern, str(value)) else ""
