"""The label scheme: which value, name, colour and code each organ has."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from abdomenct.core.errors import UsageError
from abdomenct.core.volume import Volume

DEFAULT_SCHEME = "abdomenct1k"
NOT_ANNOTATED = 255
SIDE_CODES = {"left": "7771000", "right": "24028007"}
_SHIPPED = Path(__file__).parent / "schemes"


def name_key(name: str) -> frozenset[str]:
    """What ``kidney_left``, ``Left kidney`` and ``LeftKidney`` have in common."""
    return frozenset(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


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

    def __post_init__(self) -> None:
        if type(self.value) is not int or not 0 < self.value < NOT_ANNOTATED:
            raise ValueError(f"the value of {self.name} is not a whole number from 1 to 254")
        if not name_key(self.name) or not self.name.isprintable():
            raise ValueError(f"organ {self.value} has no usable name")
        if len(self.colour_rgb) != 3 or any(part not in range(256) for part in self.colour_rgb):
            raise ValueError(f"the colour of {self.name} is not three whole numbers from 0 to 255")
        if self.side and self.side not in SIDE_CODES:
            raise ValueError(f"the side of {self.name} is neither left nor right")
        if isinstance(self.synonyms, str) or not isinstance(self.paired, bool):
            raise ValueError(f"for {self.name}, synonyms must be a list and paired true or false")
        if not (self.nsd_tolerance_mm > 0 and self.smallest_ml >= 0):
            raise ValueError(f"the tolerance or smallest volume of {self.name} is out of range")
        object.__setattr__(self, "colour_rgb", tuple(self.colour_rgb))
        object.__setattr__(self, "synonyms", tuple(self.synonyms))
        object.__setattr__(self, "snomed_code", str(self.snomed_code))

    @property
    def colour_fractions(self) -> tuple[float, float, float]:
        red, green, blue = self.colour_rgb
        return red / 255, green / 255, blue / 255

    @property
    def count(self) -> int:
        return 2 if self.paired else 1

    @property
    def name_keys(self) -> set[frozenset[str]]:
        keys = {name_key(name) for name in (self.name, *self.synonyms)}
        return keys | {key | {side} for key in keys for side in SIDE_CODES if self.paired}


@dataclass(frozen=True)
class LabelScheme:
    name: str
    organs: tuple[Organ, ...]

    def __post_init__(self) -> None:
        if not self.organs:
            raise ValueError("it has no organs")
        for index, organ in enumerate(self.organs):
            for earlier in self.organs[:index]:
                if organ.value == earlier.value or organ.name_keys & earlier.name_keys:
                    raise ValueError(f"{earlier.name} and {organ.name} share a value or a name")

    def find(self, name: str) -> Organ | None:
        """The organ that a segment or a model's class of this name belongs to."""
        return next((organ for organ in self.organs if name_key(name) in organ.name_keys), None)

    def volumes_ml(self, labels: Volume) -> dict[str, float]:
        return {
            organ.name: int(np.count_nonzero(labels.voxels_kji == organ.value)) * labels.voxel_ml
            for organ in self.organs
        }

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "LabelScheme":
        return cls(content["name"], tuple(Organ(**organ) for organ in content["organs"]))


def load_scheme(name_or_file: str | Path = DEFAULT_SCHEME) -> LabelScheme:
    """A shipped scheme by name, or a user's from a JSON file."""
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.json"))}
    path = shipped.get(str(name_or_file).lower(), Path(name_or_file))
    if not path.is_file():
        raise UsageError(f"{name_or_file} is not a label scheme; name {', '.join(shipped)} or a JSON file.")
    try:
        return LabelScheme.from_json(json.loads(path.read_bytes()))
    except (KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not a valid label scheme ({cause}); see docs/formats.md.") from error
