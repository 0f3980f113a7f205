"""What the names of files and folders say, and which names mean one case."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeVar

from abdomenct.core.files.names import folded
from abdomenct.core.progress import Progress
from abdomenct.core.splits import SPELLINGS, split_of_folder

Key = TypeVar("Key")

# In a folder for each case, the scan is named for what it is, and the folder for the case.
SCAN_NAMES = ("ct", "image", "imaging", "scan", "volume")
_SCAN_WORDS = {*SCAN_NAMES, "img", "orig", "dicom"}
_DRAFT_WORDS = {"pred", "prediction"}
_LABEL_WORDS = {"label", "labeled", "labelled", "mask", "seg", "segmentation", "gt", "truth", *_DRAFT_WORDS}
_QUALIFIERS = {"combined", "aggregated", "maj", "ground", "pseudo"}  # KiTS21's ground truth is its raters' majority.
_SPLIT_WORDS = {"tr", "ts", "va", *SPELLINGS["train"], *SPELLINGS["validation"], *SPELLINGS["test"]}


@functools.lru_cache(maxsize=2**12)
def _words(name: str) -> tuple[str, ...]:
    """``labelsTr01`` is ``label``, ``tr`` and ``1``."""
    words = re.findall(r"[^\W\d_]+|\d+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    singular = (word[:-1] if word[-1] == "s" and word[:-1] in _LABEL_WORDS | _SCAN_WORDS else word for word in words)
    return tuple(str(int(word)) if word.isdecimal() else word for word in singular)


def says_labels(name: str) -> bool:
    return not _LABEL_WORDS.isdisjoint(_words(name))


def says_scan(name: str) -> bool:
    return not _SCAN_WORDS.isdisjoint(_words(name))


def without_scan_word(name: str) -> str:
    """``case7`` of ``case7_ct``."""
    return re.sub(rf"(?i)[_.\- ](?:{'|'.join(_SCAN_WORDS)})$", "", name)


def says_draft(name: str) -> bool:
    return not _DRAFT_WORDS.isdisjoint(_words(name)) or ("pseudo" in _words(name) and says_labels(name))


def is_draft_root(root: Path) -> bool:
    """Such as ``pred_fold0`` or ``pseudo_labels/part1``, but not ``survival_prediction/labels``."""
    folder = (root if root.is_dir() else root.parent).absolute()
    return says_draft(folder.name) or (says_draft(folder.parent.name) and not own_words(folder.parent.name))


def own_words(name: str) -> tuple[str, ...]:
    """Without those that only say what kind of file it is: ``liver-orig001`` and ``liver-seg001`` have the same."""
    kinds = _SCAN_WORDS | _LABEL_WORDS | (_QUALIFIERS if says_labels(name) else set())
    return tuple(word for word in _words(name) if word not in kinds)


def is_label_folder(name: str) -> bool:
    """Such as ``Mask``, ``labelsTr`` or ``MASKS_DICOM``, which name no case."""
    name = re.sub(r"(?i)^(train|test)?(labels?|masks?)(tr|ts|va)?$", r"\2", name)
    return says_labels(name) and _SPLIT_WORDS.issuperset(own_words(name)) and not split_of_folder(name)


def is_draft_folder(folder: Path, root: Path) -> bool:
    """Whether labels lie where a tool keeps its unchecked output. MONAI Label keeps a person's in ``labels/final``."""
    *_, above, name = "", "", *(folder.relative_to(root).parts if folder.is_relative_to(root) else ())
    folder = folder.absolute()
    is_tagged = folder.parent.name == "labels" and folder.name != "final"
    if is_tagged and (folder.name == "original" or (folder.parent / "final").is_dir()):
        return True
    # Above a case's own folder, as in predictions/case7/liver.nii.gz.
    return any(
        says_draft(part) and not re.search(r"\d", part) for part in (name, "" if is_label_folder(name) else above)
    )


def paired_by_words(names: Collection[str], cases: Collection[str]) -> dict[str, str]:
    """The case of each name that differs from it only in leading zeros, punctuation and the kind of file."""
    return _paired({name: own_words(name) for name in names}, {case: own_words(case) for case in cases})


def paired_by_number(names: Collection[str], cases: Collection[str], progress: Progress) -> dict[str, str]:
    """For a side that is only numbered, as ``label0001`` is for ``PANCREAS_0001_…``. Call it if nothing else pairs."""
    if not any(side and all(len(own_words(name)) == 1 for name in side) for side in (names, cases)):
        return {}
    if pairs := _paired(_serial_numbers(names), _serial_numbers(cases)):
        name, case = next(iter(pairs.items()))
        progress.warn(f"The names have only their numbers in common, so {name} goes with {case}, and the rest alike.")
    return pairs


def _serial_numbers(names: Collection[str]) -> dict[str, str]:
    """The first word in which the names differ, or a lone name's first number."""
    for column in zip(*map(own_words, names), strict=False):
        if len(set(column)) > 1 or (len(names) == 1 and column[0].isdecimal()):
            return {name: word for name, word in zip(names, column, strict=True) if word.isdecimal()}
        if column[0] in _SPLIT_WORDS:  # Each split counts from the start, as LiTS's test-volume-1 does.
            break
    return {}


def _paired(first: Mapping[str, Key], second: Mapping[str, Key]) -> dict[str, str]:
    """Only a key that each side has once makes a pair."""
    counts = Counter(first.values()), Counter(second.values())
    by_key = {key: name for name, key in second.items()}
    return {name: by_key[key] for name, key in first.items() if counts[0][key] == counts[1][key] == 1}
