"""How long work tells its caller what is happening."""

import functools
import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, ParamSpec, TypeVar

from abdomenct.core.errors import AbdomenCTWarning, legible

_Item = TypeVar("_Item")
_Parameters = ParamSpec("_Parameters")

EventKind = Literal["progress", "warning", "result", "error"]


@dataclass(frozen=True)
class Event:
    kind: EventKind
    message: str
    fraction: float | None = None
    data: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", legible(self.message))

    def to_json(self) -> dict[str, Any]:
        fraction = {} if self.fraction is None else {"fraction": round(self.fraction, 4)}
        return {"event": self.kind, "message": self.message, **fraction, **self.data}


def _raise_as_warning(event: Event) -> None:
    if event.kind in ("warning", "error"):
        warnings.warn(event.message, AbdomenCTWarning, stacklevel=2)


@dataclass(frozen=True)
class Progress:
    """Sends events to a listener, as in ``Progress(print)``. With none, warnings and errors go to ``warnings``."""

    listener: Callable[[Event], None] = _raise_as_warning
    start: float = 0.0
    end: float = 1.0
    prefix: str = ""
    case: str = ""  # Which its warnings are about.

    def part(self, start: float, end: float, prefix: str = "", case: str = "") -> "Progress":
        """A reporter whose 0 to 1 covers ``start`` to ``end`` of this one."""
        return Progress(
            self.listener, self._overall(start), self._overall(end), self.prefix + prefix, case or self.case
        )

    def update(self, message: str, fraction: float = 0.0) -> None:
        self.listener(Event("progress", self.prefix + message, self._overall(fraction)))

    def warn(self, message: str) -> None:
        self.listener(Event("warning", self.prefix + message, data={"case": self.case} if self.case else {}))

    def result(self, message: str, **data: Any) -> None:
        self.listener(Event("result", message, data=data))

    def error(self, message: str, **data: Any) -> None:
        self.listener(Event("error", message, data=data))

    def _overall(self, fraction: float) -> float:
        return self.start + fraction * (self.end - self.start)


NO_LISTENER = Progress()
MUTED = Progress(lambda _event: None)  # For work whose warnings are given elsewhere.


@dataclass(frozen=True)
class WithWarnings:
    warnings: list[str] = field(default_factory=list, kw_only=True, compare=False)


class Results(list[_Item]):
    """A list, with the warnings of the whole operation."""

    def __init__(self, *items: Any) -> None:
        super().__init__(*items)
        self.warnings: list[str] = []


_Result = TypeVar("_Result", bound=WithWarnings | Results[Any])


def keeps_warnings(operation: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Puts what an operation tells its ``progress`` on its result as well, and on each case's result."""
    signature = inspect.signature(operation)

    @functools.wraps(operation)
    def run(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        bound = signature.bind(*arguments, **keywords)
        progress, events = bound.arguments.get("progress", NO_LISTENER), []

        def listen(event: Event) -> None:
            if event.kind == "warning":
                events.append(event)
            progress.listener(event)

        bound.arguments["progress"] = replace(progress, listener=listen)
        result = operation(*bound.args, **bound.kwargs)
        result.warnings[:] = [event.message for event in events]
        for item in result if isinstance(result, Results) else ():
            if isinstance(item, WithWarnings):
                item.warnings[:] = [event.message for event in events if event.data.get("case") == vars(item)["case"]]
        return result

    return run
