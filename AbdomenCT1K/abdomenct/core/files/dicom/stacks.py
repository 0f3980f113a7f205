"""Sorting a folder's slices into stacks: one for each series, direction and phase."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from abdomenct.core.files.dicom.grid import SAME_PLACE_MM, heights_mm, is_evenly_spaced
from abdomenct.core.files.dicom.headers import Slice, dicom_files, is_segmentation, read_header
from abdomenct.core.files.limits import UnreadableError

_AXIAL_COSINE = 0.8  # A gantry tilts by 30 degrees at most.
_MOST_LISTED = 8


@dataclass(frozen=True)
class Stack:
    slices: list[Slice]  # In order along their normal. A position can come twice.
    name: str  # Such as series3, or series3_2 for the second of several with that number.

    @property
    def paths(self) -> list[Path]:
        return sorted({found.path for found in self.slices})

    @property
    def is_axial(self) -> bool:
        return bool(abs(self.slices[0].normal[2]) > _AXIAL_COSINE)


def stack_at(path: Path) -> Stack:
    """The one stack of a folder, or the one that a file is part of."""
    if is_segmentation(path):
        raise UnreadableError("it is a DICOM-SEG, not a scan", "give the CT that it belongs to")
    if path.is_dir():
        headers = [read_header(file) for file in dicom_files(path)]
        stacks = without_reformats(stacks_of(found for header in headers for found in header.slices))
    else:
        headers = [read_header(path)]
        beside = map(read_header, dicom_files(path.parent)) if not headers[0].is_whole_scan else headers
        stacks = stacks_of(found for header in beside for found in header.slices)
        stacks = [stack for stack in stacks if path in stack.paths]
    if len(stacks) == 1:
        return stacks[0]
    if len({stack.paths[0] for stack in stacks}) == 1:
        raise UnreadableError(f"it holds {len(stacks)} phases or stacks in one file", "export one of them alone")
    if stacks:
        listed = "; ".join(map(_describe, stacks[:_MOST_LISTED])) + ("; and more" if len(stacks) > _MOST_LISTED else "")
        raise UnreadableError(
            f"it holds several CT series or phases ({listed})", "give a file of the one that you want"
        )
    if modality := max(header.other_modality for header in headers) if headers else "":
        raise UnreadableError(f"it holds {modality} images, not CT", "choose a CT series")
    cause = "it holds no stack of DICOM slices" if path.is_dir() else "it is a scout, a report or a lone slice"
    raise UnreadableError(cause, "choose the folder that holds the CT's slices")


def stacks_of(slices: Iterable[Slice]) -> list[Stack]:
    """Slices that have only one position, as from bolus tracking, make no stack."""
    alike: dict[tuple[str, tuple[int, int]], list[list[Slice]]] = defaultdict(list)
    for found in slices:
        groups = alike[found.series_key, found.size_ji]
        group = next((it for it in groups if np.abs(it[0].axes_lps_mm - found.axes_lps_mm).max() < 2e-3), None)
        if group is None:
            groups.append(group := [])
        group.append(found)
    in_order = [
        [group[index] for index in np.argsort(heights_mm(group), kind="stable")]
        for key in sorted(alike)
        for group in alike[key]
    ]
    phases = [phase for group in in_order if _has_depth(group) for phase in _phases(group)]
    phases.sort(key=lambda phase: int(phase[0].series_number or 0))
    totals, seen, stacks = Counter(phase[0].series_number for phase in phases), Counter[str](), []
    for phase in phases:
        number = phase[0].series_number
        seen[number] += 1
        stacks.append(Stack(phase, f"series{number}" + (f"_{seen[number]}" if totals[number] > 1 else "")))
    return stacks


def without_reformats(stacks: list[Stack]) -> list[Stack]:
    """Coronal and sagittal reformats show nothing that the axial slices beside them do not."""
    if not any(stack.is_axial for stack in stacks):
        return stacks
    return [stack for stack in stacks if stack.is_axial or not stack.slices[0].is_derived]


def _phases(slices: list[Slice]) -> list[list[Slice]]:
    """Acquisitions that cover the same anatomy are phases. Those that follow one another are one scan."""
    if is_evenly_spaced(heights_mm(slices)):
        return [slices]
    for marks in zip(*(found.phase_marks for found in slices), strict=True):
        by_mark = defaultdict(list)
        for mark, found in zip(marks, slices, strict=True):
            by_mark[mark].append(found)
        parts = [by_mark[mark] for mark in sorted(by_mark, key=lambda mark: (len(mark), mark))]
        ends_mm = np.array([[part[end].position_lps_mm @ slices[0].normal for end in (0, -1)] for part in parts])
        overlap = ends_mm[:, 0].max() < ends_mm[:, 1].min() + SAME_PLACE_MM
        if len(parts) > 1 and overlap and all(map(_has_depth, parts)):
            return parts
    return [slices]


def _has_depth(slices: list[Slice]) -> bool:
    return bool(np.ptp(heights_mm(slices)) >= SAME_PLACE_MM)


def _describe(stack: Stack) -> str:
    return (
        f"series {stack.slices[0].series_number or '?'} with {len(stack.slices)} slices, such as {stack.paths[0].name}"
    )
