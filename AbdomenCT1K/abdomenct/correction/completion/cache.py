"""A cache that drops what a completion did not use, so that it stays the size of one result."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Cache:
    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._used: set[Hashable] = set()

    def get(self, key: Hashable, make: Callable[..., Value], *arguments: Any) -> Value:
        """``key`` must change whenever ``make(*arguments)`` would."""
        if key not in self._values:
            self._values[key] = make(*arguments)
        self._used.add(key)
        value: Value = self._values[key]
        return value

    def forget_unused(self) -> None:
        self._values = {key: self._values[key] for key in self._used}
        self._used = set()
