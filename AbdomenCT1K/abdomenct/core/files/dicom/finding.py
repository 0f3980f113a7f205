"""Which scans and segmentations a folder of DICOM files holds, and what they are called."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom

from abdomenct.core.files.dicom.grid import heights_mm
from abdomenct.core.files.dicom.headers import dicom_files, is_dicom_file, is_segmentation, read_header
from abdomenct.core.files.dicom.parsing import parsing, read_dataset
from abdomenct.core.files.dicom.stacks import Stack, stack_at, stacks_of, without_reformats
from abdomenct.core.files.limits import UnreadableError

_SAMPLED_FILES = 4


def scans_in(folder: Path, is_only_folder: bool) -> list[Path]:
    """The folder itself, or a file of each stack if it has several or if one file is a whole scan.

    A folder that cannot be read counts as a scan, so that reading it says why. One of scouts or reports does so only
    if there is nowhere else to look.
    """
    files, headers, is_faulty = dicom_files(folder), {}, False
    if _is_plainly_one_stack(files):
        return [folder]
    for path in files:
        try:
            headers[path] = read_header(path)
        except (UnreadableError, OSError):
            is_faulty = True
    slices = [found for header in headers.values() for found in header.slices]
    stacks = without_reformats(stacks_of(slices))
    paths = list(dict.fromkeys(stack.paths[0] for stack in stacks))
    whole = [path for path in paths if headers[path].is_whole_scan]
    if is_faulty:
        return [*whole, folder]
    if whole or len(paths) > 1:
        return paths
    has_images = slices or any(header.other_modality for header in headers.values())
    return [folder] if has_images or (is_only_folder and not all(map(is_segmentation, headers))) else []


def segmentations_in(folder: Path) -> list[Path]:
    files = dicom_files(folder)
    return [] if _is_plainly_one_stack(files) else list(filter(is_segmentation, files))


def files_of_scan(path: Path) -> list[Path]:
    """The files whose change would change a scan of any format."""
    if path.is_dir():
        return dicom_files(path)
    stack = _stack_of_several_files(path)
    return stack.paths if stack else [path]


def name_in_folder(file: Path) -> str:
    """A slice stands for its stack, so it goes by the series' number."""
    stack = _stack_of_several_files(file)
    return stack.name if stack else file.stem if file.suffix.lower() == ".dcm" else file.name


def case_name(file: Path) -> str:
    folder = f"{file.parent.resolve().name}_" if _stack_of_several_files(file) else ""
    return folder + name_in_folder(file)


def scans_by_segmentation(labels: Sequence[Path], scans: Mapping[str, Path]) -> dict[Path, str]:
    """For each DICOM-SEG among the labels, the one scan whose slices it refers to, if there is one."""
    drawn_on: dict[Path, set[str]] = {}
    for path in filter(is_segmentation, labels):
        with suppress(UnreadableError, OSError), parsing(path):
            drawn_on[path] = source_uids(read_dataset(path))
    found: dict[Path, list[str]] = {path: [] for path in drawn_on}
    for name, scan in scans.items() if drawn_on else ():
        if scan.is_dir() or is_dicom_file(scan):
            with suppress(UnreadableError, OSError):
                uids = {it.instance_uid for it in stack_at(scan).slices}
                for path in (path for path, sources in drawn_on.items() if not uids.isdisjoint(sources)):
                    found[path].append(name)
    return {path: names[0] for path, names in found.items() if len(names) == 1}


def is_automatic_segmentation(path: Path) -> bool:
    """Whether a file is a DICOM-SEG with a segment that a program made unaided."""
    if not is_segmentation(path):
        return False
    with parsing(path):
        return any(it.get("SegmentAlgorithmType") == "AUTOMATIC" for it in read_dataset(path).SegmentSequence)


def source_uids(segmentation: pydicom.Dataset) -> set[str]:
    """Of the images that it was drawn on."""
    return {
        str(instance.ReferencedSOPInstanceUID)
        for series in segmentation.get("ReferencedSeriesSequence", ())
        for instance in series.get("ReferencedInstanceSequence", ())
    }


def _is_plainly_one_stack(files: list[Path]) -> bool:
    """Spares a data set's every header, where a few files' numbers and positions account for all files between."""
    if len(files) < _SAMPLED_FILES:
        return False
    places = np.union1d(np.linspace(0, len(files) - 1, _SAMPLED_FILES).astype(int), [1])
    try:
        sample = [found for place in places for found in read_header(files[place]).slices if found.frame is None]
    except (UnreadableError, OSError):
        return False
    if [len(stack.slices) for stack in stacks_of(sample)] != [len(places)]:
        return False
    for first, second, *later in zip(*(found.phase_marks for found in sample), strict=True):
        if first != second and {first, second} & set(later):  # Two phases may take turns.
            return False
    numbers, heights = np.array([found.instance_number for found in sample]), heights_mm(sample)
    steps = (heights - heights[0]) / np.ptp(heights) * (len(files) - 1)
    return np.array_equal(np.abs(numbers - numbers[0]), places) and np.allclose(np.abs(steps), places, atol=0.1)


def _stack_of_several_files(path: Path) -> Stack | None:
    with suppress(UnreadableError, OSError):
        if is_dicom_file(path) and not is_segmentation(path) and not read_header(path).is_whole_scan:
            return stack_at(path)
    return None
