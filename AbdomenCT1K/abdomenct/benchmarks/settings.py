"""A benchmark's settings file: TOML that selects each split's cases by the columns of the cases table."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from abdomenct.benchmarks.catalogue import PAPER_SETTINGS, Benchmark
from abdomenct.core.errors import UsageError
from abdomenct.core.files.names import composed

_PAPER = Path(__file__).parent / "paper"
_LIMIT = "at_most"


@dataclass(frozen=True)
class Selection:
    """The cases that have one of the listed values in every listed column."""

    place: str  # Where it was written.
    columns: dict[str, list[str]]
    at_most: int | None = None


@dataclass
class Settings:
    splits: dict[str, dict[str, list[Selection]]] = field(default_factory=dict)  # By kind, then by name.
    rounds: int = 2
    percent_of_slices: list[float] = field(default_factory=lambda: [5, 15, 30])
    single_organs: dict[str, list[str]] | None = None  # The sources to learn each from. None: every one from each.
    texts: dict[str, str] = field(default_factory=dict)  # Of the files, for the run's record.


def read_settings(files: Sequence[Path | str], benchmark: Benchmark) -> Settings:
    """A later file replaces the splits and options that it names."""
    settings = Settings()
    for path in (_PAPER / f"{benchmark.name}.toml" if file == PAPER_SETTINGS else Path(file) for file in files):
        if not path.is_file():
            raise UsageError(f"{path} does not exist; name a settings file, or '{PAPER_SETTINGS}'.")
        try:
            text = settings.texts[str(path.resolve())] = path.read_text(encoding="utf-8-sig")
            content = tomllib.loads(text)
        except UnicodeDecodeError as error:
            raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8.") from error
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"{path} is not valid TOML: {error}; see docs/benchmarks.md.") from error
        if not content:
            raise UsageError(f"{path} sets nothing; fill it in, or leave out --settings.")
        entries = _by_plain_key(content, str(path))
        if str(stated := entries.pop("benchmark", benchmark.name)).strip().lower() != benchmark.name:
            raise UsageError(f"{path} is for the benchmark '{stated}'; give settings for {benchmark.name}.")
        for key, value in entries.items():
            if key in benchmark.splits:
                settings.splits[key] = _named_selections(value, key, path)
            elif key in benchmark.options:
                setattr(settings, key, _OPTIONS[key](value, f"{key} in {path}"))
            else:
                known = ", ".join((*benchmark.splits, *benchmark.options))
                raise UsageError(f"'{key}' in {path} means nothing to {benchmark.name}; choose from {known}.")
    return settings


def _by_plain_key(table: dict[str, Any], place: str) -> dict[str, Any]:
    plain = {composed(key).strip().lower(): value for key, value in table.items()}
    if len(plain) < len(table):
        raise UsageError(f"{place} has one name in two spellings; keep one.")
    return plain


def _are_tables(value: Any) -> bool:
    return bool(_listed(value)) and all(isinstance(item, dict) for item in _listed(value))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _named_selections(value: Any, kind: str, path: Path) -> dict[str, list[Selection]]:
    if not _are_tables(value):
        raise UsageError(f'{kind} in {path} is not a table; write [{kind}], and below it lines such as source = "A".')
    is_named = isinstance(value, dict) and value and all(map(_are_tables, value.values()))
    return {
        name.strip(): [_selection(table, f"[{kind}{name and '.'}{name}] in {path}") for table in _listed(tables)]
        for name, tables in (value if is_named else {"": value}).items()
    }


def _selection(table: dict[str, Any], place: str) -> Selection:
    columns = _by_plain_key(table, place)
    at_most = _count(columns.pop(_LIMIT), f"{_LIMIT} of {place}") if _LIMIT in columns else None
    return Selection(place, {name: _texts(value, f"'{name}' of {place}") for name, value in columns.items()}, at_most)


def _texts(value: Any, place: str) -> list[str]:
    if not _listed(value) or any(type(item) not in (str, int) for item in _listed(value)):
        raise UsageError(f"{place} is neither a text nor a list of texts; put each value in quotes.")
    return [str(item).strip() for item in _listed(value)]


def _count(value: Any, place: str) -> int:
    if type(value) is not int or value < 1:
        raise UsageError(f"{place} is {value!r}; give a whole number from 1 up, without quotes.")
    return value


def _percents(value: Any, place: str) -> list[float]:
    # Below 1, a share was most likely meant.
    if not _listed(value) or any(type(item) not in (int, float) or not 1 <= item <= 100 for item in _listed(value)):
        raise UsageError(f"{place} is {value!r}; give numbers from 1 to 100, such as [5, 15, 30].")
    return list(dict.fromkeys(_listed(value)))


def _sources_by_organ(value: Any, place: str) -> dict[str, list[str]]:
    if isinstance(value, dict):
        return {organ: _texts(sources, f"'{organ}' of {place}") for organ, sources in value.items()}
    return {} if value == [] else {organ: ["*"] for organ in _texts(value, place)}


_OPTIONS = {"rounds": _count, "percent_of_slices": _percents, "single_organs": _sources_by_organ}
