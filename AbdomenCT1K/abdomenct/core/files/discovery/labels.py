"""Which case each label file belongs to, and what it shows."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from abdomenct.core.files import dicom
from abdomenct.core.files.discovery import words
from abdomenct.core.files.discovery.naming import case_name, name_folders, repeated
from abdomenct.core.files.names import CHANNEL, folded, legible, spellings_of, volume_ending
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme, is_lesion

Kind = Literal["label map", "organ", "organ's lesion", "lesion", "other"]


@dataclass(frozen=True)
class LabelFile:
    path: Path
    kind: Kind
    shows: str  # Its name without the case's.
    is_named_for_case: bool
    is_draft: bool


@dataclass
class CaseLabels:
    """What is chosen of a case's files. A label map may come with the masks of lesions."""

    label_map: LabelFile | None = None
    masks: list[LabelFile] = field(default_factory=list)  # Of organs and their lesions.
    lesions: list[LabelFile] = field(default_factory=list)  # That name no organ.
    others: list[LabelFile] = field(default_factory=list)
    rivals: list[Path] = field(default_factory=list)  # Label maps, of which nothing says which is right.
    left_out: dict[Path, str] = field(default_factory=dict)

    @property
    def has_organ_masks(self) -> bool:
        return any(mask.kind == "organ" for mask in self.masks)

    @property
    def is_draft(self) -> bool:
        return any(file.is_draft for file in (self.label_map, *self.masks) if file)

    @property
    def paths(self) -> list[Path]:
        files = (self.label_map, *self.masks, *self.lesions, *self.others)
        return [*(file.path for file in files if file), *self.rivals, *self.left_out]


def choose_labels(files: list[LabelFile]) -> CaseLabels:
    chosen = CaseLabels()
    if any(file.kind in ("label map", "organ") and not file.is_draft for file in files):
        chosen.left_out = {file.path: "it is a draft, and its case has other labels" for file in files if file.is_draft}
        files = [file for file in files if not file.is_draft]
    chosen.masks = [file for file in files if file.kind in ("organ", "organ's lesion")]
    chosen.lesions = [file for file in files if file.kind == "lesion"]
    chosen.others = [file for file in files if file.kind == "other"]
    maps = [file for file in files if file.kind == "label map"]
    if chosen.has_organ_masks:  # They say by their names what a label map's values leave open.
        for file in maps:
            if file.is_named_for_case or _has_segments(file.path):
                chosen.rivals.append(file.path)
            else:
                chosen.left_out[file.path] = "its case has a mask for each organ, and those are used"
        return chosen
    best = maps
    for is_better in (
        # An archive holds every reader's DICOM-SEG, and a case_mask beside its scan may show anything.
        lambda file: not dicom.is_segmentation(file.path),
        lambda file: _has_segments(file.path) or not file.shows or words.is_label_folder(file.path.parent.name),
        lambda file: words.is_label_folder(file.path.parent.name),
    ):
        best = list(filter(is_better, best)) or best
    chosen.label_map = best[0] if len(best) == 1 else None
    chosen.rivals = [file.path for file in maps if file != chosen.label_map]
    return chosen


class LabelSorter:
    """Sorts the label files under ``root`` by case."""

    def __init__(self, root: Path, scheme: LabelScheme) -> None:
        self._root, self._scheme = root, scheme
        self._kind_of = functools.cache(self._kind_and_structure)
        self._is_draft_folder = functools.cache(lambda folder: words.is_draft_folder(folder, root))

    def with_scans(
        self, paths: list[Path], scans: Mapping[str, Path], scans_root: Path, progress: Progress
    ) -> dict[str, list[LabelFile]]:
        """The files of each scan that has any, from the surest sign of belonging to the least sure."""
        places = {path: (case, "", True) for path, case in dicom.scans_by_segmentation(paths, scans).items()}
        cases = _unambiguous((folded(words.without_scan_word(name)), name) for name in scans)
        cases, spellings = cases | {folded(name): name for name in scans}, spellings_of(scans)
        by_folder_and_name = _unambiguous(
            (folded(legible(f"{_home(path).name}_{case_name(path)}")), name)
            for name, path in scans.items()
            if volume_ending(path)
        )
        by_folder_and_name |= cases
        own_folders = _own_folders(scans, scans_root)
        numbered, uncertain = {}, {}
        for path in (path for path in paths if path not in places):
            name, home = case_name(path), _home(path)
            name, is_generic = spellings.get(folded(name), name), self._kind_of(name)[0] != "other"
            above = cases.get(folded(legible(path.absolute().parent.parent.name)))
            if named := _case_and_suffix(name, cases):
                place = (*named, True)
            elif named := _case_and_suffix(legible(f"{home.name}_{name}"), by_folder_and_name, len(home.name)):
                place = (*named, False)
            elif above or (is_generic and home in own_folders):
                place = (above or own_folders[home], name, False)
            else:
                place = None
            if place and self._file(path, *place[1:]).kind != "other":
                places[path] = place
                continue
            if place or home in own_folders:
                uncertain[path] = place or (own_folders[home], name, False)
            in_folder = place is None and is_generic and home != _absolute(self._root)
            numbered[path] = (legible(home.name), name) if in_folder and CHANNEL not in path.name else (name, "")

        names = {name for name, _ in numbered.values()}
        pairs = words.paired_by_words(names, scans)
        if not places and not pairs:
            pairs = words.paired_by_number(names, scans, progress)
        claimed = {case for case, *_ in places.values()}
        for path, (name, shows) in numbered.items():
            # In one scan's folder, Segmentation_1 is not the first patient's.
            if (case := pairs.get(name)) and case not in claimed and own_folders.get(_home(path), case) == case:
                places[path] = (case, shows, False)
        masked = {case for case, shows, _ in places.values() if self._kind_of(shows)[0] == "organ"}
        # A folder is a lone scan's own by chance, if that scan's labels carry its name.
        by_name = {case for case, _, is_named in places.values() if is_named and len(scans) == 1}
        for path, place in uncertain.items():
            if place[0] in by_name and not place[2] and folded(_home(path).name) not in cases:
                continue
            is_segmented = _has_segments(path) and words.says_labels(place[1])
            if path not in places and (place[0] in masked or is_segmented or not _has_segments(path)):
                places[path] = place
        files = defaultdict(list)
        for path in filter(places.__contains__, paths):
            files[places[path][0]].append(self._file(path, *places[path][1:]))
        return files

    def without_scans(self, paths: list[Path]) -> dict[str, list[LabelFile]]:
        """Each file is a case of its own name, unless it lies in a case's folder."""
        root, by_home = _absolute(self._root), defaultdict(list)
        for path in paths:
            by_home[_home(path)].append(path)
        alone = repeated(group[0] for group in by_home.values() if len(group) == 1)

        def is_case_folder(home: Path) -> bool:
            kinds = [self._kind_of(case_name(path))[0] for path in by_home[home] if CHANNEL not in path.name]
            if root.is_relative_to(home):
                return kinds.count("organ") > 1
            return "organ" in kinds or "label map" in kinds or by_home[home][0] in alone

        folders, files = name_folders(root, list(filter(is_case_folder, by_home))), defaultdict(list)
        for home, group in by_home.items():
            case = folders.get(home) or (None if home.parent == root else folders.get(home.parent))
            for path in group:
                if case is None:
                    files[case_name(path)].append(self._file(path, "", True))
                else:
                    files[case].append(self._file(path, "" if path in alone else case_name(path), False))
        return files

    def of_one_case(self, paths: list[Path]) -> CaseLabels:
        """For a folder that is known to be one case's."""
        return choose_labels([self._file(path, case_name(path), False) for path in paths])

    def _file(self, path: Path, shows: str, is_named_for_case: bool) -> LabelFile:
        kind, structure = ("label map", shows) if _has_segments(path) else self._kind_of(shows)
        is_draft = self._is_draft_folder(path.parent) or words.says_draft(shows)
        return LabelFile(path, kind, structure, is_named_for_case, is_draft)

    def _kind_and_structure(self, name: str) -> tuple[Kind, str]:
        own = " ".join(words.own_words(name))
        if not own:
            return "label map", name
        for spelling in (name, re.sub(r"^(left|right)(?=\w)", r"\1 ", own)):  # As in 3D-IRCADb's leftkidney.
            if self._scheme.organs_of(spelling):
                return ("organ's lesion" if is_lesion(spelling) else "organ"), spelling
        return ("lesion" if self._scheme.is_unplaced_lesion(own) else "other"), name


def _has_segments(path: Path) -> bool:
    return volume_ending(path) == ".seg.nrrd" or (not volume_ending(path) and dicom.is_segmentation(path))


def _absolute(path: Path) -> Path:
    """Without following links: a linked file belongs where its link lies."""
    return Path(os.path.normpath(path.absolute()))


def _home(path: Path) -> Path:
    """The nearest folder around a file that is not just named for holding labels."""
    return _home_of_folder(_absolute(path).parent)


@functools.lru_cache(maxsize=2**12)
def _home_of_folder(folder: Path) -> Path:
    return next(around for around in (folder, *folder.parents) if not words.is_label_folder(around.name))


def _own_folders(scans: Mapping[str, Path], root: Path) -> dict[Path, str]:
    """The folders, up to the root, that hold one scan and no other."""
    top = _absolute(root)
    top = top.parent if root in scans.values() else top
    places = {name: _absolute(path) for name, path in scans.items()}
    return _unambiguous(
        (folder, name)
        for name, path in places.items()
        for folder in (path, *path.parents)
        if folder.is_relative_to(top)
    )


def _unambiguous(pairs: Iterable[tuple[words.Key, str]]) -> dict[words.Key, str]:
    cases = defaultdict(list)
    for key, case in pairs:
        cases[key].append(case)
    return {key: found[0] for key, found in cases.items() if len(found) == 1}


def _case_and_suffix(name: str, cases: Mapping[str, str], shortest: int = 0) -> tuple[str, str] | None:
    """Splits ``case_7_liver`` after the longest name of a case. ``cases`` is by folded name."""
    for separator in reversed(list(re.finditer(r"[_.\- ]|$", name))):
        if separator.start() >= shortest and (case := cases.get(folded(name[: separator.start()]))):
            return case, name[separator.end() :]
    return None
