"""What a user may state about drafting, beside the model."""

from dataclasses import dataclass

from abdomenct.core.errors import UsageError
from abdomenct.core.plausibility.turns import AUTO, HEADER
from abdomenct.core.volume import GeometryError, directions_of


@dataclass(frozen=True)
class DraftOptions:
    # The true one: a code such as LPS, HEADER, or AUTO for what the anatomy shows. None has the header checked.
    orientation: str | None = None
    postprocessing: bool = True

    def __post_init__(self) -> None:
        if self.orientation is None:
            return
        stated = self.orientation.lower() if self.orientation.lower() in (HEADER, AUTO) else self.orientation.upper()
        object.__setattr__(self, "orientation", stated)
        try:
            if stated not in (HEADER, AUTO):
                directions_of(stated)
        except GeometryError as error:
            raise UsageError(f"{error}; give one, or {HEADER} or {AUTO}.") from error


DEFAULT_OPTIONS = DraftOptions()
