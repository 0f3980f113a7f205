"""Making typed values of what a JSON file holds, and saying in the file's own terms what is wrong with it."""

import functools
import json
from collections.abc import Iterable
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

_Value = TypeVar("_Value")
_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


class FieldError(ValueError):
    """The message is a clause, such as ``'value' of entry 2 of 'organs' is missing``."""

    def __init__(self, problem: str, *places: str) -> None:
        super().__init__(f"{' of '.join(places) or 'it'} {problem}")
        self.problem, self.places = problem, places


def from_json(kind: type[_Value], stored: Any, **given: Any) -> _Value:
    """A dataclass, or a type such as ``dict[str, list[int]]``. ``given`` are fields that the file does not hold.

    It raises ``FieldError``, or the ValueError of a dataclass's own checks.
    """
    value: _Value = _instance(kind, stored, given) if given else _converted(kind, stored)
    return value


def parse_json(content: bytes) -> Any:
    """``json.loads``, whose errors become a ``FieldError``."""
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise FieldError(f"is not valid JSON, at line {error.lineno}, column {error.colno}") from error
    except UnicodeError as error:
        raise FieldError("is not UTF-8 text") from error
    except (ValueError, RecursionError) as error:
        raise FieldError("is too deeply nested, or has a huge number") from error


def _converted(kind: Any, stored: Any) -> Any:
    if type(stored) is kind or kind is Any or (kind is float and type(stored) is int):
        return stored
    if kind in _WORDS:
        if kind is int and type(stored) is float and stored.is_integer():
            return int(stored)
        raise FieldError(f"is not {_WORDS[kind]}")
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (UnionType, Union):
        return _converted(type(stored) if type(stored) in parts else parts[0], stored)
    if origin is dict:
        return {key: _part(parts[1], value, f"'{key}'") for key, value in _object(stored).items()}
    if origin in (list, tuple):
        if not isinstance(stored, list | tuple):
            raise FieldError("is not a list")
        if origin is tuple and parts[-1] is not ... and len(stored) != len(parts):
            raise FieldError(f"is not a list of {len(parts)}")
        kinds = parts if origin is tuple and parts[-1] is not ... else parts[:1] * len(stored)
        return origin(_part(kinds[index], value, f"entry {index + 1}") for index, value in enumerate(stored))
    if is_dataclass(kind):
        return _instance(kind, stored, {})
    choices: Iterable[Any] = parts if origin is Literal else kind
    for choice in choices:
        if stored == (choice.value if isinstance(choice, Enum) else choice):
            return choice
    raise FieldError(f"is none of {', '.join(map(str, choices))}")


def _instance(kind: Any, stored: Any, given: dict[str, Any]) -> Any:
    kinds, required = _fields_of(kind)
    if unknown := _object(stored).keys() - (kinds.keys() - given.keys()):
        raise FieldError("is not a known field", f"'{min(unknown)}'")
    values = {
        name: _part(kinds[name], value, f"'{name}'")
        for name, value in stored.items()
        if value is not None or NoneType in get_args(kinds[name])  # Any other null stands for a field left out.
    }
    if missing := required - values.keys() - given.keys():
        raise FieldError("is missing", f"'{min(missing)}'")
    return kind(**values, **given)


@functools.cache
def _fields_of(kind: Any) -> tuple[dict[str, Any], set[str]]:
    """Each field's type, and the fields without a default."""
    required = {field.name for field in fields(kind) if field.default is field.default_factory is MISSING}
    return get_type_hints(kind), required


def _object(stored: Any) -> dict[str, Any]:
    if not isinstance(stored, dict):
        raise FieldError("is not a JSON object")
    return stored


def _part(kind: Any, stored: Any, place: str) -> Any:
    try:
        return _converted(kind, stored)
    except FieldError as error:
        raise FieldError(error.problem, *error.places, place) from None
