"""The one place that reads scans and labels, and the one that writes them."""

import locale
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import numpy as np

from abdomenct.core.body_sides import Guide
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files import dicom, itk, nifti, seg_nrrd
from abdomenct.core.files.atomic import atomic_file
from abdomenct.core.files.cases import volume_ending
from abdomenct.core.files.dicom.folders import sort_folder
from abdomenct.core.files.dicom.rt_reading import open_structure_set
from abdomenct.core.files.dicom.seg_reading import grid_around, open_segmentation
from abdomenct.core.files.limits import LFS_POINTER, UnreadableError, is_lfs_pointer
from abdomenct.core.files.merging import Warn
from abdomenct.core.files.names import ZIP_ENDING
from abdomenct.core.files.zips import into_zips, is_in_zip, why_no_folder
from abdomenct.core.formats import FORMATS
from abdomenct.core.hounsfield import checked_ct, with_air_for_nan
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme, Organ
from abdomenct.core.volume import GeometryError, Volume

WRITABLE_ENDINGS = tuple(known.ending for known in FORMATS.values() if known.is_volume)
_STAMP_FIELD = "AbdomenCT_Stamp"
_ROUNDING_ERROR = 0.05  # Labels that were scaled to fill an integer type come back as 1.9999.

if sys.platform == "win32":  # Or ITK finds no file under a folder named Müller. SimpleITK's FAQ gives this remedy.
    locale.setlocale(locale.LC_CTYPE, "en_US.UTF-8")


def read_scan(path: Path | str) -> Volume:
    """A CT in Hounsfield units, from a volume file, or a folder or zip of DICOM. Anything else is refused."""
    return checked_ct(read_placed_volume(Path(path)), str(path))


def read_placed_volume(path: Path) -> Volume:
    """``read_volume``, unless the header leaves the voxels' size or direction to a guess."""
    volume = read_volume(path)
    check_voxel_size(path)
    if _format_of(path) == "itk":
        with reading(path):
            itk.check_directions(path)
    return volume


def check_voxel_size(path: Path) -> None:
    """For whoever measures in millimetres: a NIfTI header can state two sizes."""
    if _format_of(path) == "nifti":
        with reading(path):
            nifti.check_voxel_size(path)


def read_labelled_scan(path: Path) -> Volume:
    """The same voxels as ``read_scan``, but also of a scan that no network may have: its labels must stay usable."""
    with reading(path := into_zips(path)):
        return with_air_for_nan(dicom.open_labelled_series(path).read() if path.is_dir() else read_volume(path))


def read_volume(path: Path | str) -> Volume:
    """The voxels as stored, with no check on what they mean."""
    with reading(Path(path)):
        return only_layer(_read(Path(path))[0])


def read_grid(path: Path) -> Volume:
    """Where a scan's voxels lie. Of a DICOM series, only the headers are read."""
    with reading(path):
        return dicom.open_series(path).grid.blank if _format_of(path) == "dicom" else read_volume(path)


def has_segments(path: Path) -> bool:
    """Whether a file names its own labels. A script may save a plain label map as .seg.nrrd."""
    is_seg_nrrd = volume_ending(path) == ".seg.nrrd" and path.is_file()
    return dicom.is_segmentation(path) or (is_seg_nrrd and seg_nrrd.FIRST_SEGMENT.lower() in itk.read_header(path)[0])


def read_label_map(path: Path) -> Volume:
    """Whole numbers, whatever type they were stored in, with no check on what they mean."""
    with reading(path):
        return _whole_numbers(only_layer(_read(path)[0]))


def read_labels(path: Path | str, scheme: LabelScheme) -> Volume:
    """Labels as uint8 in the scheme's values. Those of a .seg.nrrd are found by each segment's organ."""
    return read_annotation(Path(path), scheme)[0]


def read_stamped_labels(path: Path, scheme: LabelScheme) -> tuple[Volume, str]:
    """Labels, and the stamp that ``write_labels`` left in their header."""
    labels, fields = _read_labels(path, scheme)
    return labels, fields.get(_STAMP_FIELD, "")


def read_annotation(
    path: Path, scheme: LabelScheme, scan: Path | Volume | None = None, warn: Warn | None = None
) -> tuple[Volume, set[Organ]]:
    """Labels, and the organs that the file speaks of: in a .seg.nrrd those with a segment, even an empty one.

    DICOM labels have no grid of their own, and come on that of ``scan``. With ``warn``, organs may overlap a little.
    """
    if dicom.is_segmentation(path):
        return _read_dicom_labels(path, scheme, scan, warn)
    labels, fields = _read_labels(path, scheme, guide_of(scan), warn)
    return labels, seg_nrrd.segment_organs(fields, scheme) if seg_nrrd.is_segmentation(fields) else set(scheme.organs)


def guide_of(scan: Path | Volume | None) -> Callable[[], Volume | None]:
    """What shows the body's midline. A scan is read only if it is needed, and may be unreadable."""

    def read() -> Volume | None:
        with suppress(AbdomenCTError, OSError):
            return read_labelled_scan(scan) if isinstance(scan, Path) else scan
        return None

    return read


def scan_under(labels: Volume, source: Path | Volume | None) -> Volume | None:
    """The scan in the labels' voxel order, if it can be read and has their grid."""
    with suppress(GeometryError):
        return (scan := guide_of(source)()) and scan.aligned_to(labels)
    return None


def grid_around_dicom_segs(paths: Sequence[Path]) -> Volume:
    """The smallest that holds the first and all others that can be read. Structure sets have only their series'."""
    for path in filter(dicom.is_structure_set, paths):
        if scan := series_beside(path):
            return read_grid(scan)
        raise AbdomenCTError(f"{path} is an RT structure set, which has no grid of its own; give its scan too.")
    others = []
    for path in paths[1:]:
        with suppress(UnreadableError):
            others.append(open_segmentation(path))
    with reading(paths[0]):
        return grid_around([open_segmentation(paths[0]), *others])


def series_beside(path: Path) -> Path | None:
    """The scan that a DICOM-SEG or a structure set refers to, if it lies in the same folder."""
    stacks = sort_folder(into_zips(path).parent).stacks
    scans = {str(stack.paths[0]): stack.paths[0] for stack in stacks}
    return scans.get(dicom.scans_by_segmentation([path], scans).get(path, ""))


def _read_dicom_labels(
    path: Path, scheme: LabelScheme, scan: Path | Volume | None, warn: Warn | None
) -> tuple[Volume, set[Organ]]:
    is_structure_set = dicom.is_structure_set(path)
    scan = scan or (series_beside(path) if is_structure_set else None) or grid_around_dicom_segs([path])
    grid: dicom.Series | Volume
    if isinstance(scan, Volume):
        grid = scan
    else:
        with reading(scan):
            grid = dicom.open_series(scan) if _format_of(scan) == "dicom" else read_volume(scan)
    with reading(path):
        return (open_structure_set if is_structure_set else open_segmentation)(path).labels_on(grid, scheme, warn)


def _read_labels(
    path: Path, scheme: LabelScheme, guide: Guide = None, warn: Warn | None = None
) -> tuple[Volume, dict[str, str]]:
    with reading(path):
        layers, fields = _read(path)
        if seg_nrrd.is_segmentation(fields):
            labels = seg_nrrd.labels_from_segments([*map(_whole_numbers, layers)], fields, scheme, guide, warn)
        else:
            labels = checked_labels(only_layer(layers), scheme)
    return labels, fields


def write_labels(path: Path | str, labels: Volume, scheme: LabelScheme, stamp: str = "") -> None:
    """``stamp`` is up to 79 ASCII characters that travel in the header."""
    path = Path(path)
    fields = seg_nrrd.segment_fields(labels, scheme) if volume_ending(path) == ".seg.nrrd" else {}
    _write(path, labels, fields | ({_STAMP_FIELD: stamp} if stamp else {}))


def write_volume(path: Path | str, volume: Volume) -> None:
    _write(Path(path), volume, {})


def _write(path: Path, volume: Volume, fields: dict[str, str]) -> None:
    ending = volume_ending(path)
    if ending not in WRITABLE_ENDINGS:
        raise UsageError(f"{path} is of no format that can be written; end it in {', '.join(WRITABLE_ENDINGS)}.")
    with atomic_file(path) as partial:
        if ending.startswith(".nii"):
            nifti.write_nifti(partial, volume, fields.get(_STAMP_FIELD, ""))
        else:
            itk.write_image(partial, volume, fields)


def _read(path: Path) -> tuple[list[Volume], dict[str, str]]:
    if not (path := into_zips(path)).exists():
        raise UnreadableError("it does not exist", "check the path")
    match _format_of(path):
        case "dicom":
            return [dicom.open_series(path).read()], {}
        case "nifti":
            volume, description = nifti.read_nifti(path)
            return [volume], {_STAMP_FIELD: description}
        case "itk":
            return itk.read_layers(path)
    if path.suffix.lower() == ZIP_ENDING:
        raise AbdomenCTError(f"{path} cannot be used: {why_no_folder(path)}.")
    if is_in_zip(path):
        raise UnreadableError("only DICOM is read from a zip", "unpack it first")
    raise UnreadableError("it is not a NIfTI, NRRD, MHA or DICOM file", "give one, or a folder of DICOM slices")


def _format_of(path: Path) -> Literal["dicom", "nifti", "itk"] | None:
    if into_zips(path).is_dir() or dicom.is_dicom_file(path):
        return "dicom"
    if (ending := volume_ending(path)) and not is_in_zip(path):
        return "nifti" if ending.startswith(".nii") else "itk"
    return None


def only_layer(layers: list[Volume]) -> Volume:
    if len(layers) > 1:
        raise UnreadableError("it has several values in each voxel (colours, phases or layers)", "export one volume")
    return layers[0]


def _whole_numbers(labels: Volume) -> Volume:
    if labels.voxels_kji.dtype.kind != "f":
        return labels
    whole_kji = np.empty(labels.voxels_kji.shape, np.int32)
    for whole, stored in zip(whole_kji, labels.voxels_kji, strict=True):  # By slice, to spare memory.
        values = np.nan_to_num(stored).clip(-(2**30), 2**30)
        whole[:] = np.rint(values)
        if (fractions := values[np.abs(values - whole) > _ROUNDING_ERROR]).size:
            cause = f"it holds fractions, such as {fractions[0]:.2f}, like probabilities or interpolated labels"
            raise UnreadableError(cause, "give a label map, resampled by nearest neighbour if at all")
    return labels.with_voxels(whole_kji)


def checked_labels(labels: Volume, scheme: LabelScheme | None) -> Volume:
    """As uint8, if they are whole numbers and all of the scheme."""
    labels = _whole_numbers(labels)
    known = {NOT_ANNOTATED, *((organ.value for organ in scheme.organs) if scheme else range(NOT_ANNOTATED))}
    if unknown := _values_outside({0, *known}, labels):
        listed = ", ".join(f"{value:g}" for value in unknown[:5]) + (" and more" if len(unknown) > 5 else "")
        cause = (
            f"it holds values ({listed}) that are no organs of {f'the scheme {scheme.name}' if scheme else 'a scheme'}"
        )
        raise UnreadableError(cause, "check that it is a label map of that scheme")
    return labels.with_voxels(labels.voxels_kji.astype(np.uint8, copy=False))


def _values_outside(known: set[int], labels: Volume) -> list[int]:
    """Listing a slice's values takes longer than reading it, and its lowest and highest usually make that needless."""
    found: set[int] = set()
    for plane in labels.voxels_kji:
        lowest, highest = int(plane.min()), int(plane.max())
        if highest - lowest > NOT_ANNOTATED or not known.issuperset(range(lowest, highest + 1)):
            found.update(np.unique(plane[(plane != 0) & (plane != NOT_ANNOTATED)]).tolist())
    return sorted(found - known)


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turns a reader's clause into a sentence that names the file."""
    try:
        yield
    except UnreadableError as error:
        cause = LFS_POINTER if is_lfs_pointer(Path(path)) else error
        raise AbdomenCTError(f"{path} cannot be used: {cause}.") from error
    except GeometryError as error:
        raise AbdomenCTError(f"{path} cannot be used: {error}; resample it onto a regular 3D grid.") from error
