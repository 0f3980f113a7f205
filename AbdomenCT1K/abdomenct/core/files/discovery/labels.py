"""Which case each label file belongs to, and what it shows."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from abdomenct.core.errors import legible
from abdomenct.core.files import dicom
from abdomenct.core.files.discovery import words
from abdomenct.core.files.discovery.naming import case_name, name_folders, repeated
from abdomenct.core.files.names import CHANNEL, folded, spellings_of, volume_ending
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import LabelScheme, is_lesion

Kind = Literal["label map", "organ", "organ's lesion", "lesion", "other"]


class _Match(NamedTuple):
    case: str
    shows: str
    is_named_for_case: bool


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
        index = _ScanIndex(scans, scans_root)
        matches = {path: _Match(case, "", True) for path, case in dicom.scans_by_segmentation(paths, scans).items()}
        uncertain: dict[Path, _Match] = {}  # Near a scan, but named for nothing that is known.
        for path in (path for path in paths if path not in matches):
            if match := index.by_name(path):
                (uncertain if self._file(path, *match[1:]).kind == "other" else matches)[path] = match
            elif case := index.own_folders.get(_home(path)):
                is_known = self._kind_of(case_name(path))[0] != "other"
                (matches if is_known else uncertain)[path] = _Match(case, case_name(path), False)
        matches |= self._by_number([path for path in paths if path not in matches], matches.values(), index, progress)
        # A folder is a lone scan's own by chance, if that scan's labels carry its name.
        is_by_chance = len(scans) == 1 and any(match.is_named_for_case for match in matches.values())
        for path, match in uncertain.items():
            if not _has_segments(path) and (not is_by_chance or index.by_name(path)):
                matches.setdefault(path, match)
        files = defaultdict(list)
        for path in (path for path in paths if path in matches):
            files[matches[path].case].append(self._file(path, *matches[path][1:]))
        return files

    def _by_number(
        self, paths: list[Path], matched: Iterable[_Match], index: "_ScanIndex", progress: Progress
    ) -> dict[Path, _Match]:
        """Only for scans that have no labels yet."""
        claimed, root, own_names = {match.case for match in matched}, _absolute(self._root), {}
        for path in paths:
            name, home = case_name(path), _home(path)
            is_in_a_case = self._kind_of(name)[0] != "other" and home != root and CHANNEL not in path.name
            own_names[path] = (legible(home.name), name) if is_in_a_case else (name, "")
        names = {name for name, _ in own_names.values()}
        pairs = words.paired_by_words(names, index.scans)
        if not claimed and not pairs:
            pairs = words.paired_by_number(names, index.scans, progress)
        return {
            path: _Match(case, shows, False)
            for path, (name, shows) in own_names.items()
            # In one scan's folder, label_1 is not the first patient's.
            if (case := pairs.get(name)) and case not in claimed and index.own_folders.get(_home(path), case) == case
        }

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
        kind: Kind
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


class _ScanIndex:
    """The names and folders by which labels may refer to each scan."""

    def __init__(self, scans: Mapping[str, Path], root: Path) -> None:
        self.scans, self.own_folders, self._spellings = scans, _own_folders(scans, root), spellings_of(scans)
        self._cases = _unambiguous((folded(words.without_scan_word(name)), name) for name in scans)
        self._cases |= {folded(name): name for name in scans}
        files = ((path, name) for name, path in scans.items() if volume_ending(path))
        self._with_folder = _unambiguous((folded(_with_folder(path)), name) for path, name in files) | self._cases

    def by_name(self, path: Path) -> _Match | None:
        """By the file's name, or by that of a folder around it."""
        name = case_name(path)
        if named := _case_and_suffix(self._spellings.get(folded(name), name), self._cases):
            return _Match(*named, True)
        if named := _case_and_suffix(_with_folder(path), self._with_folder, len(_home(path).name)):
            return _Match(*named, False)
        above = self._cases.get(folded(legible(path.absolute().parent.parent.name)))
        return _Match(above, name, False) if above else None


def _with_folder(path: Path) -> str:
    return legible(f"{_home(path).name}_{case_name(path)}")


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
    return _unambiguous(
        (folder, name)
        for name, path in zip(scans, map(_absolute, scans.values()), strict=True)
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
