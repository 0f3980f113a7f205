"""The names of a data set's splits, as tables and folders spell them."""

import re

SPELLINGS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
    "tuning": ("tune", "tuning"),
    "dev": ("dev",),
    "holdout": ("holdout", "held-out", "held out"),
    "unlabelled": ("unlabelled", "unlabeled"),
}
_SPLIT_OF_SPELLING = {spelling: split for split, spellings in SPELLINGS.items() for spelling in spellings}
_SCAN_FOLDERS = {
    "train": r"(train(ing)?|labell?ed)[ _-]?(images?|img)|imagestr\d*",
    "validation": r"val(idation)?[ _-]?(images?|img)|imagesval?",
    "test": r"test(ing)?[ _-]?(images?|img)|imagests",
    "unlabelled": r"unlabell?ed[ _-]?(images?|tr\d*)?",
}


def split_name(cell: str) -> str:
    """The key of ``SPELLINGS`` that a cell of a cases table means, or else the cell in lower case."""
    return _SPLIT_OF_SPELLING.get(cell.lower(), cell.lower())


def split_of_folder(name: str) -> str:
    """The split of a folder of scans, such as ``imagesTr`` or ``TestImage``, or nothing."""
    return next((split for split, pattern in _SCAN_FOLDERS.items() if re.fullmatch(pattern, name.lower())), "")
