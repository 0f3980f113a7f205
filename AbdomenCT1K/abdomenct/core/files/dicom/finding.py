"""Which scans and segmentations a folder of DICOM files holds, and what they are called."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from abdomenct.core.deferred import pydicom
from abdomenct.core.files.dicom.choosing import stack_at
from abdomenct.core.files.dicom.folders import sort_folder
from abdomenct.core.files.dicom.grid import heights_mm
from abdomenct.core.files.dicom.headers import Slice, dicom_files, is_dicom_file, is_segmentation, read_header
from abdomenct.core.files.dicom.parsing import parsing, read_dataset
from abdomenct.core.files.dicom.stacks import Stack, may_belong_to, stacks_of, why_derived, without_reformats
from abdomenct.core.files.limits import UnreadableError
from abdomenct.core.files.names import folder_name
from abdomenct.core.files.zips import into_zips

DAMAGED = "it is empty or damaged, and of no series that is used"
_SAMPLED_FILES = 4
_NO_DEPTH = "a lone slice, or slices that make no stack, as from bolus tracking"


@dataclass
class DicomContents:
    """A scan is a folder, or a file of each stack where a folder has several or where one file is a whole scan."""

    scans: list[Path] = field(default_factory=list)
    segmentations: list[Path] = field(default_factory=list)
    left_out: dict[Path, str] = field(default_factory=dict)  # A file stands for its series.


@dataclass
class _Candidate:
    path: Path
    folder: Path
    study_uid: str
    stack: Stack | None = None  # Only its first slice: a data set has a million.
    doubt: str = ""  # Why it is left out if its study has a scan.


def sort_dicom(files_by_folder: Mapping[Path, list[Path]]) -> DicomContents:
    """A folder that cannot be read counts as a scan, so that reading it says why."""
    contents = DicomContents()
    candidates = [found for folder, files in files_by_folder.items() for found in _candidates(folder, files, contents)]
    # An archive gives each series a folder. An anonymiser may give all studies one UID.
    studies = defaultdict[tuple[Path, str], list[Stack]](list)
    for candidate in candidates:
        studies[candidate.folder.parent, candidate.study_uid] += [candidate.stack] if candidate.stack else []
    for candidate in candidates:
        study = studies[candidate.folder.parent, candidate.study_uid]
        if kind := why_derived(candidate.stack, study) if candidate.stack else candidate.doubt if study else "":
            contents.left_out[candidate.path] = f"it is {kind}"
        else:
            contents.scans.append(candidate.path)
    return contents


def _candidates(folder: Path, files: list[Path], contents: DicomContents) -> list[_Candidate]:
    """Whatever in the folder can be no scan goes straight into ``contents``."""

    def candidate(path: Path, first: Slice) -> _Candidate:
        return _Candidate(path, folder, read_header(first.path).study_uid, Stack([first], ""))

    if _is_plainly_one_stack(files):
        return [candidate(folder, read_header(files[0]).slices[0])]
    in_folder = sort_folder(folder, files)
    headers, faults, every_stack = in_folder.headers, in_folder.faults, in_folder.stacks
    stacks = {stack.paths[0]: stack for stack in without_reformats(every_stack)}
    reformats = (stack.paths[0] for stack in every_stack if stack.paths[0] not in stacks)
    contents.left_out |= dict.fromkeys(reformats, "it is a reformat of another series")
    stacked, images = {path for stack in every_stack for path in stack.paths}, {}
    others: dict[str, Path] = {}
    for path, header in ((path, header) for path, header in headers.items() if path not in stacked):
        if header.slices or header.other_modality:
            images[path] = f"{header.other_modality}, not CT" if header.other_modality else _NO_DEPTH
            others.setdefault(f"it is {images[path]}", path)
        elif is_segmentation(path):
            contents.segmentations.append(path)
        else:
            others.setdefault("it is a scout, a report or other DICOM without slices", path)
    if not stacks and (images or faults):
        if faults:
            return [_Candidate(folder, folder, "")]
        path, doubt = next(iter(images.items()))
        return [_Candidate(folder, folder, headers[path].study_uid, doubt=doubt)]
    contents.left_out |= {path: reason for reason, path in others.items()}
    blocked = set()
    for file, fault in faults.items():
        owners = {
            path for path, stack in stacks.items() if isinstance(fault, OSError) or may_belong_to(stack, file, headers)
        }
        blocked |= owners
        contents.left_out |= {} if owners else {file: DAMAGED}
    whole = {path for path in stacks if headers[path].is_whole_scan}
    found = [
        candidate(path if whole or len(stacks) > 1 else folder, stack.slices[0])
        for path, stack in stacks.items()
        if path in whole or path not in blocked
    ]
    return found + [_Candidate(folder, folder, "")] * bool(blocked)


def files_of_scan(path: Path) -> list[Path]:
    """The files whose change would change a scan of any format."""
    if (path := into_zips(path)).is_dir():
        return dicom_files(path)
    stack = _stack_of_several_files(path)
    return list(stack.paths) if stack else [path]


def name_in_folder(file: Path) -> str:
    """A slice stands for its stack, so it goes by the series' number."""
    stack = _stack_of_several_files(file)
    return stack.name if stack else file.stem if file.suffix.lower() == ".dcm" else file.name


def case_name(file: Path) -> str:
    folder = f"{folder_name(file.parent.resolve().name)}_" if _stack_of_several_files(file) else ""
    return folder + name_in_folder(file)


def scans_by_segmentation(labels: Sequence[Path], scans: Mapping[str, Path]) -> dict[Path, str]:
    """For each DICOM-SEG or structure set among the labels, the one scan that it refers to, if there is one."""
    drawn_on = defaultdict[str, list[Path]](list)
    for path in filter(is_segmentation, labels):
        with suppress(UnreadableError, OSError), parsing(path):
            for uid in source_uids(read_dataset(path)):
                drawn_on[uid].append(path)
    found = defaultdict[Path, list[str]](list)
    for name, scan in scans.items() if drawn_on else ():
        if into_zips(scan).is_dir() or is_dicom_file(scan):
            with suppress(UnreadableError, OSError):
                uids = {uid for each in stack_at(scan).slices for uid in each.uids}
                for path in {path for uid in uids for path in drawn_on.get(uid, ())}:
                    found[path].append(name)
    return {path: found[path][0] for path in labels if len(found[path]) == 1}


def source_uids(segmentation: pydicom.Dataset) -> set[str]:
    """Of the images that it was drawn on. A structure set may name only their series, or their frame of reference."""
    if not (images := listed_images(segmentation)):
        images = _items(_items(segmentation.get("ROIContourSequence", ()), "ContourSequence"), "ContourImageSequence")
    for items, keyword in (
        (images, "ReferencedSOPInstanceUID"),
        (_rt_series(segmentation), "SeriesInstanceUID"),
        ([*segmentation.get("ReferencedFrameOfReferenceSequence", ())], "FrameOfReferenceUID"),
        ([*segmentation.get("StructureSetROISequence", ())], "ReferencedFrameOfReferenceUID"),
    ):
        if uids := {str(item.get(keyword)) for item in items if item.get(keyword)}:
            return uids
    return set()


def listed_images(segmentation: pydicom.Dataset) -> list[pydicom.Dataset]:
    images = _items(segmentation.get("ReferencedSeriesSequence", ()), "ReferencedInstanceSequence")
    return images + _items(_rt_series(segmentation), "ContourImageSequence")


def _rt_series(structure_set: pydicom.Dataset) -> list[pydicom.Dataset]:
    studies = _items(structure_set.get("ReferencedFrameOfReferenceSequence", ()), "RTReferencedStudySequence")
    return _items(studies, "RTReferencedSeriesSequence")


def _items(holders: Iterable[pydicom.Dataset], keyword: str) -> list[pydicom.Dataset]:
    return [item for holder in holders for item in holder.get(keyword, ())]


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
