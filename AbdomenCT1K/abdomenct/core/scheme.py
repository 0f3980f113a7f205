"""The label scheme: which value, name, colour and code each organ has."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from abdomenct.core.colours import FORMER_ORGAN_RGB, Rgb, fractions
from abdomenct.core.errors import UsageError
from abdomenct.core.label_descriptions import LabelDescription, is_label_descriptions, read_label_descriptions
from abdomenct.core.resampling import bounding_box
from abdomenct.core.typed_json import from_json, parse_json
from abdomenct.core.volume import Array, Volume

DEFAULT_SCHEME = "abdomenct1k"
NOT_ANNOTATED = 255
SIDE_CODES = {"left": "7771000", "right": "24028007"}
_ABBREVIATIONS = {"l": "left", "lt": "left", "r": "right", "rt": "right", "lk": "left kidney", "rk": "right kidney"}
# In AbdomenCT-1K an organ's label includes its lesions.
_KINDS_OF_TUMOUR = {
    *("tumor", "cancer", "metastasis", "carcinoma", "neoplasm", "hcc", "rcc", "pdac"),
    *("adenocarcinoma", "cholangiocarcinoma", "hepatoma"),
}
_BENIGN_LESIONS = {"hemangioma", "haemangioma", "adenoma", "angiomyolipoma", "oncocytoma", "abscess", "fnh", "ipmn"}
_PLAIN_SPELLING = {"tumour": "tumor", "tumours": "tumor", "masses": "mass", "metastases": "metastasis"} | {
    f"{word}s": word for word in ("tumor", "cancer", "lesion", "cyst", "nodule")
}
_LESION_WORDS = {*_KINDS_OF_TUMOUR, *_BENIGN_LESIONS, *_PLAIN_SPELLING, "lesion", "cyst", "mass", "nodule"}
# They describe a lesion, and leave open where it lies.
_QUALIFIERS = {
    *("primary", "secondary", "benign", "malignant", "metastatic", "cystic", "solid", "focal", "target"),
    *("necrotic", "viable", "enhancing", "core", "whole", "gross", "volume", "hepatocellular"),
}
# Only of a lesion: a hepatic vein is no part of the liver.
_ORGAN_OF_ADJECTIVE = {"hepatic": "liver", "renal": "kidney", "splenic": "spleen", "pancreatic": "pancreas"}
_UNCERTAIN = "uncertain"
_LESION_FIELDS = ("lesion_of", "uncertain_of")
_SHIPPED = Path(__file__).parent / "schemes"


def is_sparse(labels_kji: Array) -> bool:
    """Whether any voxel is marked as not annotated."""
    return bool(labels_kji.max() == NOT_ANNOTATED)


@functools.lru_cache(4096)  # Every file and segment is looked up among all names and synonyms.
def name_key(name: str) -> frozenset[str]:
    """What ``kidney_left``, ``Left kidney`` and ``LeftKidney`` have in common."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z]|tumou?r|lesion)", " ", name).casefold())
    return frozenset(part for word in words for part in _ABBREVIATIONS.get(word, word).split())


def _lesion_site(name: str) -> frozenset[str] | None:
    """Where a lesion lies: ``liver`` of ``Liver tumour`` or ``hepatic cyst``. None for other names."""
    words = name_key(name)
    if words.isdisjoint(_LESION_WORDS):
        return None
    return frozenset(_ORGAN_OF_ADJECTIVE.get(word, word) for word in words - _LESION_WORDS - {_UNCERTAIN})


def _plainly_spelt(words: frozenset[str]) -> frozenset[str]:
    if words.isdisjoint(_LESION_WORDS):
        return words
    return frozenset(_ORGAN_OF_ADJECTIVE.get(word) or _PLAIN_SPELLING.get(word, word) for word in words)


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", " ", name)


def is_lesion(name: str) -> bool:
    return _lesion_site(name) is not None


def is_lesion_of_unknown_organ(name: str) -> bool:
    return (site := _lesion_site(_unnumbered(name))) is not None and site <= {*SIDE_CODES, *_QUALIFIERS}


@dataclass(frozen=True)
class Organ:
    value: int
    name: str
    colour_rgb: tuple[int, int, int]
    snomed_code: str = ""
    snomed_meaning: str = ""
    side: str = ""
    synonyms: tuple[str, ...] = ()
    nsd_tolerance_mm: float = 1.0
    paired: bool = False  # One label holds both a left and a right organ.
    smallest_ml: float = 0.0  # A whole organ is never smaller.
    lesion_of: str = ""  # The name of the organ that it is part of. A lesion may have any number of components.
    uncertain_of: str = ""  # The name of a lesion's label. This one holds those of its lesions that are in doubt.
    part_values: tuple[int, ...] = field(default=(), compare=False, repr=False)  # Its scheme sets them: see ``values``.

    def __post_init__(self) -> None:
        if not all(0 < value < NOT_ANNOTATED for value in self.values):
            raise ValueError(f"the value of {self.name} is not a whole number from 1 to 254")
        if not name_key(self.name) or not self.name.isprintable():
            raise ValueError(f"organ {self.value} has no usable name")
        if any(part not in range(256) for part in self.colour_rgb):
            raise ValueError(f"the colour of {self.name} is not three whole numbers from 0 to 255")
        if self.side and self.side not in SIDE_CODES:
            raise ValueError(f"the side of {self.name} is neither left nor right")
        if not (0 < self.nsd_tolerance_mm < 1e4 and 0 <= self.smallest_ml < 1e4):
            raise ValueError(f"the tolerance or smallest volume of {self.name} is not a number in range")

    @property
    def colour_fractions(self) -> tuple[float, float, float]:
        return fractions(self.colour_rgb)

    @property
    def values(self) -> tuple[int, ...]:
        """An organ's value and its lesions', or a lesion's and that of its uncertain ones."""
        return self.value, *self.part_values

    def mask_in(self, labels: Array) -> Array:
        """The whole organ, with its lesions."""
        mask: Array = labels == self.value
        for value in self.part_values:
            mask |= labels == value
        return mask

    @property
    def class_name(self) -> str:
        """The name under which it is annotated or not. Uncertain lesions go with the others of their kind."""
        return self.uncertain_of or self.name

    @property
    def count(self) -> int:
        return 2 if self.paired else 1

    @property
    def name_keys(self) -> set[frozenset[str]]:
        keys = {name_key(name) for name in (self.name, *self.synonyms)}
        return keys | {key | {side} for key in keys for side in SIDE_CODES if self.paired}


@dataclass(frozen=True)
class LabelScheme:
    """``organs`` has an entry for every label, lesions too. A voxel of a lesion has the lesion's value alone."""

    name: str
    organs: tuple[Organ, ...]

    def __post_init__(self) -> None:
        if not self.organs:
            raise ValueError("it has no organs")
        for index, organ in enumerate(self.organs):
            for earlier in self.organs[:index]:
                if organ.value == earlier.value or organ.name_keys & earlier.name_keys:
                    raise ValueError(f"{earlier.name} and {organ.name} share a value or a name")
        for completed in (self._linked, self._with_parts):
            object.__setattr__(self, "organs", tuple(map(completed, self.organs)))

    def _with_parts(self, organ: Organ) -> Organ:
        """In a scheme that is cut down, such as a model's, it still includes the lesions that were left out."""
        values = tuple(label.value for label in self.organs if organ.name in (label.lesion_of, label.uncertain_of))
        values += tuple(value for value in organ.part_values if all(value != label.value for label in self.organs))
        return organ if values == organ.part_values else replace(organ, part_values=values)

    def _linked(self, label: Organ) -> Organ:
        """With the scheme's own spelling in ``lesion_of`` and ``uncertain_of``. Its name stands in for either."""
        if label.uncertain_of:
            certain = self._named(name_key(label.uncertain_of))
        else:
            certain = self._named(name_key(label.name) - {_UNCERTAIN})
            certain = certain if certain and certain != label and self._host_name(certain) else None
        lesion_of = self._host_name(label) or (self._host_name(certain) if certain else "")
        uncertain_of = certain.name if certain else label.uncertain_of
        is_same = (lesion_of, uncertain_of) == (label.lesion_of, label.uncertain_of)
        return label if is_same else replace(label, lesion_of=lesion_of, uncertain_of=uncertain_of)

    def _host_name(self, label: Organ) -> str:
        host = self._named(name_key(label.lesion_of) if label.lesion_of else _lesion_site(label.name))
        return host.name if host else label.lesion_of

    def _named(self, key: frozenset[str] | None) -> Organ | None:
        return next((organ for organ in self.organs if key in organ.name_keys), None) if key else None

    def check_lesions(self) -> None:
        """For a scheme that a person wrote. One that is cut down to some labels may lack a lesion's organ."""
        by_name = {organ.name: organ for organ in self.organs}
        for label in self.organs:
            if label.uncertain_of:
                certain = by_name.get(label.uncertain_of)
                if not certain or not certain.lesion_of or certain.uncertain_of:
                    raise ValueError(f"'uncertain_of' of {label.name} names no lesion of the scheme")
                if label.lesion_of != certain.lesion_of:
                    raise ValueError(f"{label.name} and {certain.name} are lesions of different organs")
                if (first := self.uncertain_label(certain)) and first != label:
                    raise ValueError(f"{first.name} and {label.name} both hold the uncertain {certain.name}")
            if label.lesion_of and (label.lesion_of not in by_name or by_name[label.lesion_of].lesion_of):
                raise ValueError(f"'lesion_of' of {label.name} names no organ of the scheme")

    @property
    def lesions(self) -> tuple[Organ, ...]:
        """The kinds of lesion, without the labels that hold their uncertain ones."""
        return tuple(label for label in self.organs if label.lesion_of and not label.uncertain_of)

    @property
    def classes(self) -> tuple[Organ, ...]:
        """The organs and the kinds of lesion: what is annotated or not, trained, drafted and scored."""
        return tuple(label for label in self.organs if not label.uncertain_of)

    def uncertain_label(self, lesion: Organ) -> Organ | None:
        return next((label for label in self.organs if label.uncertain_of == lesion.name), None)

    def values_of(self, organ: Organ) -> tuple[int, ...]:
        return self._with_parts(organ).values

    def mask_of(self, organ: Organ, labels: Array) -> Array:
        return self._with_parts(organ).mask_in(labels)

    def without_lesions(self) -> "LabelScheme":
        organs = tuple(organ for organ in self.organs if not organ.lesion_of)
        return replace(self, organs=organs) if 0 < len(organs) < len(self.organs) else self

    def lesions_as_organs(self, labels: Array) -> Array:
        """The labels with each lesion given to its organ. The same array, if the scheme has no lesions."""
        if not any(organ.part_values for organ in self.organs):
            return labels
        table = np.arange(NOT_ANNOTATED + 1, dtype=np.uint8)
        for organ in self.organs:
            if not organ.lesion_of:
                table[list(organ.values)] = organ.value
        return np.asarray(table[labels])

    def find(self, name: str) -> Organ | None:
        """The organ that a segment or a model's class of this name belongs to."""
        return self._named(name_key(name)) or self._lesion_class(name) or self.host_of(name)

    def pair_of(self, name: str) -> tuple[Organ, Organ] | None:
        """The left and the right organ, for a name such as ``kidney`` in a scheme that keeps the two apart."""
        if self.find(name) or not name_key(name).isdisjoint(SIDE_CODES):
            return None
        for singular in (name, name.removesuffix("s")):
            left, right = (self.find(f"{side} {singular}") for side in SIDE_CODES)
            if left and right and left != right:
                return left, right
        return None

    def organs_of(self, name: str) -> tuple[Organ, ...]:
        """Those that a mask of this name adds to: one, both of a pair, or none."""
        return (organ,) if (organ := self.find(name)) else self.pair_of(name) or ()

    def _lesion_class(self, name: str) -> Organ | None:
        """In a scheme that keeps ``liver tumor`` apart, a ``hepatic tumour`` or ``liver metastasis`` is that."""
        if not is_lesion(name):
            return None
        words = _plainly_spelt(name_key(name))
        for key in (words, frozenset("tumor" if word in _KINDS_OF_TUMOUR else word for word in words)):
            for organ in self.organs:
                if key in map(_plainly_spelt, organ.name_keys):
                    return organ
        return None

    def host_of(self, lesion: str) -> Organ | None:
        """The organ that a lesion of this name lies in, whether or not the scheme has a label for the lesion."""
        label = self._named(name_key(lesion))
        return self._named(name_key(label.lesion_of) if label and label.lesion_of else _lesion_site(lesion))

    def is_unplaced_lesion(self, name: str) -> bool:
        """Whether ``find`` gives no organ for a lesion that may lie in one. As background, it would leave a hole."""
        site = _lesion_site(_unnumbered(name)) or frozenset()
        # Other words may stand beside the organ's, as in "cystic liver lesion"; or the side may be left out.
        names_an_organ = any(
            key.difference(SIDE_CODES) <= site for organ in self.organs for key in organ.name_keys if site
        )
        return not self.find(name) and (names_an_organ or is_lesion_of_unknown_organ(name))

    def covered_by(self, names: Iterable[str]) -> set[Organ]:
        """The organs that these names make up whole. The left kidney is not the kidneys, nor a tumour its liver."""
        keys = {_plainly_spelt(name_key(name)) for name in names}
        covered = set()
        for organ in self.organs:
            sides = {key.intersection(SIDE_CODES) for key in keys.intersection(map(_plainly_spelt, organ.name_keys))}
            if sides and (not organ.paired or frozenset() in sides or len(sides) == 2):
                covered.add(organ)
        return covered

    def whole_organs(self, names: Collection[str]) -> set[Organ]:
        """``covered_by``, once each mask that holds a pair has been split by side."""
        pairs = (self.pair_of(name) or () for name in names if not is_lesion(name))
        return self.covered_by(names).union(*pairs)

    def volumes_ml(self, labels: Volume) -> dict[str, float]:
        """An organ's includes its lesions'."""
        labelled = labels.voxels_kji[bounding_box(labels.voxels_kji) or slice(0)]
        values = {value for organ in self.organs for value in organ.values}
        counts = {value: int(np.count_nonzero(labelled == value)) for value in values}
        return {organ.name: sum(counts[value] for value in organ.values) * labels.voxel_ml for organ in self.organs}

    def to_json(self) -> dict[str, Any]:
        """A scheme without lesions keeps the form that earlier releases read and hash."""
        organs = tuple(map(asdict, self.organs))
        for organ in organs:
            for key in ("part_values", *(key for key in _LESION_FIELDS if not organ[key])):
                del organ[key]
        return {"name": self.name, "organs": organs}

    @classmethod
    def from_json(cls, content: Any) -> "LabelScheme":
        """People write these files, so remarks beside the organs and a SNOMED code without quotes both pass."""
        if isinstance(content, dict):
            content = {key: value for key, value in content.items() if key in ("name", "organs")}
            for organ in content["organs"] if isinstance(content.get("organs"), list) else ():
                if isinstance(organ, dict) and type(organ.get("snomed_code")) is int:
                    organ["snomed_code"] = str(organ["snomed_code"])
        return from_json(cls, content)


def load_scheme(name_or_file: str | Path = DEFAULT_SCHEME) -> LabelScheme:
    """A shipped scheme by name, or a user's from a JSON file or ITK-SNAP's label descriptions."""
    if shipped := _shipped().get(str(name_or_file).lower()):
        return shipped
    path = Path(name_or_file)
    if not path.is_file():
        names = ", ".join(shipped_scheme_names())
        raise UsageError(f"{name_or_file} is not a label scheme; name {names}, or a JSON or ITK-SNAP file.")
    try:
        if is_label_descriptions(path):
            described = [label for label in read_label_descriptions(path) if label.name.lower() != "not annotated"]
            return LabelScheme(path.stem, tuple(map(_described_organ, described)))
        scheme = LabelScheme.from_json(parse_json(path.read_bytes()))
        scheme.check_lesions()
        return with_current_colours(scheme)
    except ValueError as error:
        raise UsageError(f"{path} is not a valid label scheme: {error}; see docs/formats.md.") from error


def shipped_scheme_names() -> list[str]:
    """The default one first."""
    return sorted(_shipped(), key=lambda name: (name != DEFAULT_SCHEME, name))


def is_shipped(scheme: LabelScheme) -> bool:
    return scheme == _shipped().get(scheme.name)


def with_current_colours(scheme: LabelScheme) -> LabelScheme:
    """A stored copy of a shipped scheme gets today's colours. If the user changed any colour, all of them stay."""
    return _recoloured(scheme, FORMER_ORGAN_RGB, _shipped_colours(scheme.name))


def with_former_colours(scheme: LabelScheme) -> LabelScheme:
    """The reverse, for a hash that must stay what earlier releases made it."""
    return _recoloured(scheme, _shipped_colours(scheme.name), FORMER_ORGAN_RGB)


def _recoloured(scheme: LabelScheme, before: Mapping[str, Rgb], after: Mapping[str, Rgb]) -> LabelScheme:
    if any(organ.colour_rgb != before.get(organ.name) or organ.name not in after for organ in scheme.organs):
        return scheme
    return replace(scheme, organs=tuple(replace(organ, colour_rgb=after[organ.name]) for organ in scheme.organs))


def _shipped_colours(name: str) -> dict[str, Rgb]:
    return {organ.name: organ.colour_rgb for organ in _shipped()[name].organs} if name in _shipped() else {}


@functools.cache
def _shipped() -> dict[str, LabelScheme]:
    return {path.stem: LabelScheme.from_json(parse_json(path.read_bytes())) for path in sorted(_SHIPPED.glob("*.json"))}


def _described_organ(described: LabelDescription) -> Organ:
    """ITK-SNAP knows only names and colours. The rest, such as that kidneys are a pair, is the shipped organ's."""
    key = name_key(described.name)
    for organ in (*load_scheme("flare22").organs, *load_scheme().organs):
        if key in organ.name_keys:
            return replace(organ, **asdict(described))
    sides = key.intersection(SIDE_CODES)
    return Organ(**asdict(described), side=min(sides) if len(sides) == 1 else "")
