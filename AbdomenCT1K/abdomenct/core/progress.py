"""How long work tells its caller what is happening."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from abdomenct.core.errors import legible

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


@dataclass(frozen=True)
class Progress:
    """Sends events to a listener. ``Progress()`` is silent and ``Progress(print)`` prints."""

    listener: Callable[[Event], None] = lambda _event: None
    start: float = 0.0
    end: float = 1.0
    prefix: str = ""

    def part(self, start: float, end: float, prefix: str = "") -> "Progress":
        """A reporter whose 0 to 1 covers ``start`` to ``end`` of this one."""
        return Progress(self.listener, self._overall(start), self._overall(end), self.prefix + prefix)

    def update(self, message: str, fraction: float = 0.0) -> None:
        self.listener(Event("progress", self.prefix + message, self._overall(fraction)))

    def warn(self, message: str) -> None:
        self.listener(Event("warning", self.prefix + message))

    def result(self, message: str, **data: Any) -> None:
        self.listener(Event("result", message, data=data))

    def error(self, message: str, **data: Any) -> None:
        self.listener(Event("error", message, data=data))

    def _overall(self, fraction: float) -> float:
        return self.start + fraction * (self.end - self.start)


SILENT = Progress()
