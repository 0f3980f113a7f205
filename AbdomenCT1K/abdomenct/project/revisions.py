"""What a revision records: who saved the labels, in which state, and where they came from."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from abdomenct.core.scheme_conversion import Conversion
from abdomenct.project.origins import OrganOrigin, share_of_model
from abdomenct.project.origins import Origin as Origin

_FORMAT_2_FIELDS = ("organ_origins", "added_organs", "consensus_of")  # Stored only where they are set.
_RESTORED = "Restored revision "


class State(StrEnum):
    UNLABELLED = "unlabelled"
    DRAFTED = "drafted"
    IN_PROGRESS = "in progress"
    SUBMITTED = "submitted"
    APPROVED = "approved"
    SENT_BACK = "sent back"


FINISHED_STATES = (State.SUBMITTED, State.APPROVED)
UNREADABLE = "unreadable"  # Shown in place of the state of a case that is not whole.


@dataclass(frozen=True)
class Revision:
    author: str
    state: State
    origin: Origin
    annotated_organs: list[str]
    parent: int = 0  # The revision that the work started from; 0 for none.
    model: str = ""  # The model whose draft these labels are, or began as. Of several, the last.
    model_fingerprint: str = ""
    seconds_spent: float = 0.0
    comment: str = ""
    # For each organ, the slices along k, j and i of the scan that a person drew, corrected or marked as right.
    drawn_slices: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    collided_with: int = 0  # Someone else's revision that arrived between ``parent`` and this one.
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    from_file: bool = False  # This very revision was read in from a data set.
    number: int = 0  # Given when it is stored.
    organ_origins: dict[str, OrganOrigin] = field(default_factory=dict)  # Only if mixed. Read it with ``origin_of``.
    added_organs: list[str] = field(default_factory=list)  # This very revision is its parent with these drafted.
    consensus_of: dict[str, int] = field(default_factory=dict)  # The fused revision of each reading, by its key.

    def __post_init__(self) -> None:
        if (self.origin == Origin.MIXED) != bool(self.organ_origins):
            raise ValueError("a revision has each organ's origin if its own is mixed, and only then")

    @property
    def is_a_persons(self) -> bool:
        """Whether someone drew or judged it, and did not just start a model or an import."""
        is_made = self.from_file or self.added_organs or self.consensus_of
        return not is_made and (self.state != State.DRAFTED or self.parent > 0)

    @property
    def origins(self) -> dict[str, OrganOrigin]:
        """Of each annotated organ, and of any other whose origin is recorded."""
        return {name: self.origin_of(name) for name in (*self.organ_origins, *self.annotated_organs)}

    def origin_of(self, organ_name: str) -> OrganOrigin:
        if self.origin == Origin.MIXED:
            return self.organ_origins.get(organ_name, OrganOrigin(Origin.EDITED))
        return OrganOrigin(self.origin, self.model, self.model_fingerprint)

    def with_origins(self, origins: Mapping[str, OrganOrigin]) -> "Revision":
        """It is mixed only where a model has a part in some organs and not the same in all, since that takes format 2.

        ``origins`` must have every organ that is annotated or has voxels.
        """
        drafts = [own for own in origins.values() if own.began_as_draft]
        if not drafts:
            kinds = {own.origin for own in origins.values()}
            origin = kinds.pop() if len(kinds) == 1 else Origin.EDITED
            return replace(self, origin=origin, model="", model_fingerprint="", organ_origins={})
        last = next((own for own in drafts if own.is_by_model(self.model, self.model_fingerprint)), drafts[-1])
        origin, each = (Origin.MIXED, dict(origins)) if len(set(origins.values())) > 1 else (last.origin, {})
        return replace(
            self, origin=origin, model=last.model, model_fingerprint=last.model_fingerprint, organ_origins=each
        )

    def with_origins_of(self, other: "Revision") -> "Revision":
        origin, each, fingerprint = other.origin, other.organ_origins, other.model_fingerprint
        return replace(self, origin=origin, organ_origins=each, model=other.model, model_fingerprint=fingerprint)

    @property
    def restored(self) -> int:
        """The revision whose labels this one brought back; 0 for none."""
        match = re.fullmatch(f"{_RESTORED}([0-9]+)", self.comment)
        return int(match[1]) if match else 0

    def again(self, author: str, parent: int, comment: str) -> "Revision":
        """A new revision for the same labels, which nobody has judged."""
        is_draft = self.origin == Origin.MODEL or (self.origin == Origin.MIXED and self.state == State.DRAFTED)
        state = State.DRAFTED if is_draft else State.IN_PROGRESS
        revision = Revision(author, state, Origin.EDITED, self.annotated_organs, parent, comment=comment)
        return replace(revision, drawn_slices=self.drawn_slices).with_origins_of(self)

    def restoring(self, author: str, parent: int) -> "Revision":
        return self.again(author, parent, f"{_RESTORED}{self.number}")

    def converted(self, conversion: Conversion) -> "Revision":
        """With the organs of another scheme. One that is new is not annotated."""
        annotated, drawn = conversion.annotated(self.annotated_organs), conversion.drawn_slices(self.drawn_slices)
        # An organ that was dropped stays listed, or the model's revision would pass for a person's.
        added = list(conversion.by_organ(dict.fromkeys(self.added_organs), lambda _both: None)) or self.added_organs
        revision = replace(self, annotated_organs=annotated, drawn_slices=drawn, added_organs=added)
        if not self.organ_origins:
            return revision
        origins = conversion.by_organ(self.organ_origins, lambda both: max(both, key=share_of_model))
        return revision.with_origins(origins)

    def is_by_model(self, name: str, fingerprint: str) -> bool:
        """Whether any organ is that model's draft, or began as it."""
        origins = self.organ_origins.values() or [OrganOrigin(self.origin, self.model, self.model_fingerprint)]
        return any(own.is_by_model(name, fingerprint) for own in origins)

    @property
    def needs_format_2(self) -> bool:
        return any(getattr(self, name) for name in _FORMAT_2_FIELDS)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value or name not in _FORMAT_2_FIELDS}


def lineage(revisions: list[Revision]) -> list[Revision]:
    """The newest revision and those that its labels were made from, newest first."""
    found, wanted = [], revisions[-1].number if revisions else 0
    for revision in reversed(revisions):
        if revision.number == wanted:
            found.append(revision)
            wanted = 0 if revision.from_file or revision.consensus_of else revision.restored or revision.parent
    return found


def before_added_organs(revisions: list[Revision]) -> list[Revision]:
    """Without those at the end in which models only added organs."""
    return revisions[: max((index + 1 for index, each in enumerate(revisions) if not each.added_organs), default=0)]
