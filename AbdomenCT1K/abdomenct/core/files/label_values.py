"""What the values of label maps and the names of masks mean, and reading a case's labels accordingly."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from abdomenct.core.anatomy import solid_organ
from abdomenct.core.enclosure import enclosing_organ, free_standing_values
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files import guide_of, has_segments, read_annotation, read_label_map, reading
from abdomenct.core.files.discovery.inventory import take_inventory
from abdomenct.core.files.discovery.labels import LabelSorter
from abdomenct.core.files.merging import Structure, Warn, ignore, with_structures
from abdomenct.core.label_descriptions import is_label_descriptions, read_label_descriptions
from abdomenct.core.patches import patch_of_value
from abdomenct.core.plausibility.sampling import sampled
from abdomenct.core.resampling import bounding_box, whole_box
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme, Organ, is_shipped, is_sparse, load_scheme, name_key
from abdomenct.core.slicewise import copy_of_labels
from abdomenct.core.volume import Array, Volume, explaining_geometry

NOT_ANNOTATED_NAME = "not annotated"
_BACKGROUND = "background"
_LARGE_VOXELS = 4_000_000
# Task "total" of TotalSegmentator 2. Its other classes are no organs of the shipped schemes.
_TOTALSEGMENTATOR = dict.fromkeys(range(1, 118), _BACKGROUND) | {
    1: "spleen", 2: "right kidney", 3: "left kidney", 4: "gallbladder", 5: "liver", 6: "stomach", 7: "pancreas",
    8: "right adrenal gland", 9: "left adrenal gland", 15: "esophagus", 19: "duodenum", 21: "urinary bladder",
    23: "left kidney cyst", 24: "right kidney cyst", 52: "aorta", 63: "inferior vena cava",
    64: "portal vein and splenic vein",
}  # fmt: skip


@dataclass(frozen=True)
class LabelValues:
    """What the values in some files mean. Without ``names`` they are the scheme's own."""

    name: str
    scheme: LabelScheme
    names: dict[int, str] | None = None
    is_listed: bool = False  # The user gave each value's meaning, which holds wherever the structure lies.
    mask_names: dict[str, str] = field(default_factory=dict)  # What the user says that masks of these names show.
    option: str = "--label-values"  # Where the user can say more.
    is_own: bool = False  # This program wrote the files, so a misplaced value is an error and has no other meaning.

    @property
    def organs(self) -> set[Organ]:
        """The organs that such a file can hold whole."""
        return set(self.scheme.organs) if self.names is None else self.scheme.whole_organs(self.names.values())

    @property
    def names_lesions(self) -> bool:
        """Whether the user said that such files keep lesions apart. Plain four-organ files fit a shipped scheme too."""
        return self.names is not None or not is_shipped(self.scheme)

    def hides_unannotated_organs(self, path: Path) -> bool:
        """Whether it is a plain label map, and not from a tool that looks for every organ."""
        return not (path.is_dir() or has_segments(path) or self.names == _TOTALSEGMENTATOR)

    def known_masks(self, masks: Mapping[Path, str]) -> dict[Path, str]:
        """Those that show an organ of the scheme or a part of one, with its name."""
        names = {path: self._meaning_of_mask(name) for path, name in masks.items()}
        return {path: name for path, name in names.items() if self.scheme.organs_of(name)}

    def read(
        self, path: Path, scan: Path | Volume | None = None, warn: Warn = ignore, trusted: Collection[Organ] = ()
    ) -> tuple[Volume, set[Organ]]:
        """Labels in the scheme's values, and the organs that the file, or the folder of masks, speaks of.

        A DICOM-SEG needs ``scan``. An organ that lies inside another is refused, unless it is ``trusted``.
        """
        if path.is_dir():
            found = LabelSorter(path, self.scheme).of_one_case(take_inventory(path, of_labels=True).labels)
            masks = {mask.path: mask.shows for mask in (*found.masks, *found.lesions, *found.others)}
            if not self.known_masks(masks):
                raise AbdomenCTError(f"{path} has no mask that is named for an organ; name each like liver.nii.gz.")
            return self.read_masks(masks, scan, warn)
        if has_segments(path):  # They go by name, never by value.
            return read_annotation(path, self.scheme, scan, warn)
        if self.names is None:
            stored = labels = read_annotation(path, self.scheme)[0]
        else:
            stored = read_label_map(path)
            labels = self._renumbered(path, stored, self.names, scan)
        if _is_white_mask(labels):
            raise AbdomenCTError(
                f"{path} cannot be used: it holds only 0 and {NOT_ANNOTATED} (not annotated); if it is an "
                f"organ's mask, give its label values, such as {NOT_ANNOTATED}={self.scheme.organs[0].name}."
            )
        if not self.is_own and self.names != _TOTALSEGMENTATOR:  # None of its classes lies inside an organ.
            sample = _coarse(labels)
            stored_kji = (sample if stored is labels else _coarse(stored)).voxels_kji
            self._check_values_inside(path, stored_kji, sample, warn, trusted)
        return labels, self.organs

    def read_masks(
        self, masks: Mapping[Path, str], scan: Path | Volume | None, warn: Warn, base: Volume | None = None
    ) -> tuple[Volume, set[Organ]]:
        """One label map from a file for each named structure, on top of ``base``, and the organs that are whole."""
        known = self.known_masks(masks)
        if base is None:
            grid = read_label_map(next(iter(known)))
            base = grid.with_voxels(np.zeros(grid.voxels_kji.shape, np.uint8))
        with reading(next(iter(known or masks)).parent):
            labels = with_structures(base, _structures(known, base), self.scheme, guide_of(scan), warn)
        sample = _coarse(labels)
        unused = [path for path in masks if path not in known and self._meaning_of_mask(masks[path]) != _BACKGROUND]
        for path in unused:
            self._check_mask_inside(path, masks[path], labels, sample)
        if unused:
            warn(unused_masks(masks[path] for path in unused))
        return labels, self.scheme.whole_organs(known.values())

    def _meaning_of_mask(self, name: str) -> str:
        """The most exact statement holds, so ``tumor`` also covers ``tumor_1``, but not ``liver_tumor``."""
        is_known, key = self.scheme.organs_of(name), name_key(name)
        stated = [text for text in self.mask_names if name_key(text) == key or (name_key(text) < key and not is_known)]
        if not stated:
            return name
        meaning = self.mask_names[max(stated, key=len)]
        return _BACKGROUND if meaning.lower() == _BACKGROUND else meaning

    def _renumbered(self, path: Path, stored: Volume, names: dict[int, str], scan: Path | Volume | None) -> Volume:
        box = bounding_box(stored.voxels_kji) or slice(0)
        filled = stored.voxels_kji[box] != 0
        values, places = np.unique(stored.voxels_kji[box][filled], return_inverse=True)
        new_value = {NOT_ANNOTATED: NOT_ANNOTATED}
        new_value |= {value: organ.value if (organ := self._organ(value)) else 0 for value in names}
        new_value |= {value: NOT_ANNOTATED for value, name in names.items() if name == NOT_ANNOTATED_NAME}
        if unknown := [value for value in values.tolist() if value not in new_value]:
            raise AbdomenCTError(
                f"{path} cannot be used: it holds the value {unknown[0]:g}, which is not among the labels "
                f"'{self.name}'; say what each of its values means."
            )
        labels_kji = np.zeros(stored.voxels_kji.shape, np.uint8)
        labels_kji[box][filled] = np.array([new_value[value] for value in values.tolist()], np.uint8)[places]
        pairs = (
            Structure(names[value], f"its value {value}", stored.voxels_kji == value)
            for value in values.tolist()
            if self.scheme.pair_of(names.get(value, ""))
        )
        return with_structures(stored.with_voxels(labels_kji), pairs, self.scheme, guide_of(scan))

    def _organ(self, value: int) -> Organ | None:
        return self.scheme.find(self.names[value]) if self.names else None

    def _check_values_inside(
        self, path: Path, stored_kji: Array, labels: Volume, warn: Warn, trusted: Collection[Organ]
    ) -> None:
        """As background or as another organ, a tumour would leave a hole in its own."""
        scheme = self.scheme
        names = self.names or {organ.value: organ.name for organ in scheme.organs}
        around = bounding_box(stored_kji) or whole_box(stored_kji.shape)
        free = set() if self.names else free_standing_values(labels, scheme)
        doubted = (value for value in names if value not in free)
        present = {value: patch for value in doubted if (patch := patch_of_value(stored_kji[around], value))}
        for value, patch in present.items():
            name, organs = names[value], scheme.organs_of(names[value])
            if name == NOT_ANNOTATED_NAME or (organs and not solid_organ(name)):
                continue
            mask, others = np.zeros(stored_kji.shape, bool), labels
            mask[around][patch.box] = patch.values
            if organs:
                others = labels.with_voxels(copy_of_labels(labels.voxels_kji))
                others.voxels_kji[around][patch.box] *= ~patch.values
            host = enclosing_organ(name, mask, others, scheme)
            if host is None or host in organs:
                continue
            found = f"value {value} ({name}) lies inside the {host.name}, as a tumour would"
            shown = {other: names[other] if scheme.organs_of(names[other]) else _BACKGROUND for other in names}
            listed = {other: shown[other] for other in names if self.names or other in present or other in free}
            as_part = f"{self.option} {_as_list(listed | {value: host.name})}"
            if self.is_listed or any(organ in trusted for organ in organs):
                warn(f"The {found}, and is not counted as {host.name}; if it is part of it, give {as_part}.")
            else:
                raise AbdomenCTError(
                    f"{path} cannot be used: its {found}; give {as_part} if it is part of the {host.name}, or the same "
                    f"with {value}={shown[value]} if it is not."
                )

    def _check_mask_inside(self, path: Path, name: str, labels: Volume, sample: Volume) -> None:
        """An organ's label includes its lesions, and a mask called just ``tumour`` does not say whose it is."""
        host = None
        if self.scheme.is_unplaced_lesion(name):
            if labels.voxels_kji[_read_on(labels, path).voxels_kji != 0].all():
                return
        else:
            with suppress(AbdomenCTError):  # What is no mask on this grid, such as a scan, leaves no hole in it.
                host = enclosing_organ(name, _coarse(_read_on(labels, path)).voxels_kji != 0, sample, self.scheme)
            if host is None:
                return
        found = (
            f"lies inside the {host.name}, whose label leaves it out"
            if host
            else "does not say which organ it is part of"
        )
        choices = f"{_as_list({name: host.name if host else 'ORGAN'})} to add it, or {_as_list({name: _BACKGROUND})}"
        raise AbdomenCTError(f"{path} {found}; give {self.option} {choices}.")


def unused_masks(names: Iterable[str]) -> str:
    return f"These masks name no organ of the scheme, and are left out: {', '.join(sorted(names))}."


def _coarse(volume: Volume) -> Volume:
    """2 mm are enough to see what lies inside what."""
    return volume if volume.voxels_kji.size < _LARGE_VOXELS else sampled(volume, 2.0)


def _structures(masks: Mapping[Path, str], grid: Volume) -> Iterator[Structure]:
    for path, name in masks.items():
        voxels_kji = _read_on(grid, path).voxels_kji
        values = voxels_kji[mask := voxels_kji != 0]
        if values.size and values.min() != values.max():
            raise AbdomenCTError(f"{path} has several values, so it is not one organ's mask; make it one of 0 and 1.")
        yield Structure(name, f"the mask {path.name}", mask)


def _read_on(grid: Volume, path: Path) -> Volume:
    with explaining_geometry(f"{path} is not on the grid of the case's other labels", "resample it"):
        return read_label_map(path).aligned_to(grid)


def _as_list(names: Mapping[int, str] | Mapping[str, str]) -> str:
    """As a shell takes it."""
    text = ",".join(f"{key}={name}" for key, name in names.items())
    return f'"{text}"' if " " in text else text


def _is_white_mask(labels: Volume) -> bool:
    """Image tools save a mask as 0 and 255. In sparse labels, 255 fills most of the scan or lies beside an organ."""
    labels_kji = labels.voxels_kji
    if not is_sparse(labels_kji):
        return False
    filled = np.count_nonzero(labels_kji)
    return bool(filled < labels_kji.size / 2 and np.count_nonzero(labels_kji == NOT_ANNOTATED) == filled)


def label_values(text: str | None, scheme: LabelScheme) -> LabelValues:
    """From ``totalsegmentator``, a scheme, ITK-SNAP's label descriptions, or a list: ``1=kidney,2=background``."""
    if text is None:
        return LabelValues(scheme.name, scheme)
    if text.lower() == "totalsegmentator":
        names = _TOTALSEGMENTATOR
    elif "=" in text and not os.path.isfile(text):  # noqa: PTH113 - pathlib raises for a list too long to be a name.
        return _listed_values(text, scheme)
    elif is_label_descriptions(Path(text)):
        names = _described_names(Path(text), scheme)
    else:
        names = _scheme_names(text)
    if doubtful := unplaced_lesions(names.values(), scheme):
        raise UsageError(f"{text} does not say which organ '{doubtful[0]}' is part of; name it like 'liver tumour'.")
    return LabelValues(text, scheme, names)


def unplaced_lesions(names: Collection[str], scheme: LabelScheme) -> list[str]:
    """These can be refused before any file is read."""
    return [name for name in names if scheme.is_unplaced_lesion(name) and not scheme.pair_of(name)]


def _described_names(path: Path, scheme: LabelScheme) -> dict[int, str]:
    names = {label.value: label.name for label in read_label_descriptions(path)}
    if not any(map(scheme.organs_of, names.values())):
        listed = ", ".join(organ.name for organ in scheme.organs)
        raise UsageError(f"{path} names no organ of the scheme {scheme.name}; call its labels {listed}.")
    return {
        value: name for value, name in names.items() if (value, name.lower()) != (NOT_ANNOTATED, NOT_ANNOTATED_NAME)
    }


def _scheme_names(text: str) -> dict[int, str]:
    try:
        return {organ.value: organ.name for organ in load_scheme(text).organs}
    except UsageError as error:
        if Path(text).is_file():
            raise
        raise UsageError(
            f"'{text}' does not say what label values mean; give totalsegmentator, a scheme such as flare22, a "
            "scheme's JSON file, ITK-SNAP's label descriptions, or a list such as 1=liver,2=background."
        ) from error


def _listed_values(text: str, scheme: LabelScheme) -> LabelValues:
    """Before each ``=`` stands a value, or the name of a mask."""
    meanings: dict[str, str] = {}
    for item in text.split(","):
        match = re.fullmatch(r"\s*([1-9][0-9]*|[^=]*?[^\W\d_][^=]*?)\s*=\s*(.+?)\s*", item)
        if not match or match[1] in meanings:
            raise UsageError(f"'{item}' in '{text}' is not a new VALUE=ORGAN; give each value from 1 up only once.")
        if match[2].lower() != _BACKGROUND and not scheme.organs_of(match[2]):
            raise UsageError(f"'{match[2]}' is no organ of the scheme {scheme.name}; name one, or {_BACKGROUND}.")
        meanings[match[1]] = match[2]
    names = {int(key): name for key, name in meanings.items() if key.isdecimal()}
    mask_names = {key: name for key, name in meanings.items() if not key.isdecimal()}
    return LabelValues(text, scheme, names or None, bool(names), mask_names)
