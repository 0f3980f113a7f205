"""Which drafts nobody has touched, and the one way to put a draft over a case's labels."""

from collections.abc import Callable
from dataclasses import replace

from abdomenct.core.volume import Volume
from abdomenct.project.autosaves import autosaves_of, is_open_or_unsaved_elsewhere
from abdomenct.project.claims import ClaimedError, unreleased_by
from abdomenct.project.damage import CLAIMS
from abdomenct.project.history import OvertakenError
from abdomenct.project.project import Case
from abdomenct.project.revisions import Origin, Revision, State

_CLAIMANT = "Redrafting"  # Not the person's name, which would take over the claim of their own open case.


def only_drafts(case: Case) -> list[Revision]:
    """The case's revisions if each is a model's draft that was made in this project, and otherwise none."""
    revisions = case.history.all()
    is_complete = revisions and len(revisions) == case.history.last_number()  # A lost one may have been a person's.
    return revisions if is_complete and all(map(_is_plain_draft, revisions)) else []


def why_kept(case: Case) -> str:
    """For a case with only drafts: what shows that someone is concerned with it, as a clause; or nothing."""
    return why_busy(case) or "a note refers to its draft" * any(note.revision for note in case.records.notes)


def why_busy(case: Case) -> str:
    """Why no draft may land on the case's labels now, as a clause; or nothing."""
    if (person := unreleased_by(case.folder / CLAIMS)) not in ("", _CLAIMANT):
        return f"{person} has it open" if case.claimed_by else f"{person} left it open"
    if autosaves_of(case):
        return "it has unsaved work"
    if is_open_or_unsaved_elsewhere(case):
        return "another computer may hold unsaved work on it"
    return "it is excluded" if case.exclusion else ""


def replace_draft(case: Case, draft: Revision, labels: Volume, latest_seen: int) -> Revision:
    """Adds ``draft`` after the untouched one, or raises ``OvertakenError``."""

    def why_not() -> str:
        drafts = only_drafts(case)
        return why_kept(case) if drafts and drafts[-1].number == latest_seen else "it was saved meanwhile"

    # With a parent, it would count as a person's work.
    return _save_claimed(case, replace(draft, parent=0), labels, latest_seen, why_not)


def add_to_labels(case: Case, draft: Revision, labels: Volume) -> Revision:
    """Stores a draft that holds its parent's labels, or raises ``OvertakenError``."""
    return _save_claimed(case, draft, labels, draft.parent, lambda: why_busy(case))


def _save_claimed(
    case: Case, draft: Revision, labels: Volume, latest_seen: int, why_not: Callable[[], str]
) -> Revision:
    """The case is claimed meanwhile, so that nobody opens the old labels between the last look and the save.

    Whoever still saves a correction of the old ones loses nothing: a draft is no rival to it.
    """

    def check_untouched() -> None:
        if reason := why_not():
            raise OvertakenError(f"{case.name} keeps its labels, since {reason}.")

    check_untouched()  # Claiming would wipe out the trace of a crash.
    try:
        claim = case.claim(_CLAIMANT)
    except ClaimedError as error:
        raise OvertakenError(f"{case.name} keeps its labels, since it was opened meanwhile.") from error
    try:
        return case.history.save_after(latest_seen, draft, labels, check_untouched)
    finally:
        claim.release()


def _is_plain_draft(revision: Revision) -> bool:
    is_draft = revision.state == State.DRAFTED and revision.origin == Origin.MODEL
    return is_draft and not (revision.from_file or revision.parent or revision.drawn_slices or revision.consensus_of)
