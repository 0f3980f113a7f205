"""Storing imported labels in a case, which may have others: organs are added, and nothing finished is replaced."""

from dataclasses import dataclass, replace

import numpy as np

from abdomenct.core.annotated import organ_names, present_organs
from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.merging import Warn, describe_overlap, is_small_overlap
from abdomenct.core.progress import Progress
from abdomenct.core.scheme import NOT_ANNOTATED, Organ, is_sparse
from abdomenct.core.volume import Array, GeometryError, Volume
from abdomenct.project.history import History
from abdomenct.project.origins import Origin, labelled_organs, share_of_model
from abdomenct.project.revisions import FINISHED_STATES, Revision, State, before_added_organs

_LEAST_FINISHED_FIRST = (State.SENT_BACK, State.IN_PROGRESS, State.SUBMITTED, State.APPROVED)
_WORKED_ON = "has been worked on, so it keeps its own labels"


class KeptLabelsError(AbdomenCTError):
    """The case is sound, and stays as it is until the user decides."""


@dataclass(frozen=True)
class Update:
    history: History
    revision: Revision  # As it would be in an unlabelled case.
    labels: Volume
    organs_are_inferred: bool  # Then they never overrule what was said of the same labels before.
    state_is_inferred: bool  # Likewise: it is a default, and not what the user gave.
    may_replace: bool
    warn: Warn  # For what may be said of several cases at once.
    progress: Progress

    def store(self) -> bool:
        """Whether there was anything new to store."""
        stored = self.history.all()
        revisions = before_added_organs(stored)  # Drafting must not lift the protection of finished labels.
        outcome = self._after(revisions) if revisions else (self.revision, self.labels)
        if outcome:
            revision, labels = outcome
            self.history.save_if_current(replace(revision, parent=stored[-1].number if stored else 0), labels)
            if len(revisions) < len(stored):
                self.warn("The new labels replace the draft of its missing organs; draft those that remain again.")
            if revisions and revisions[-1].state == State.APPROVED != revision.state and not self.may_replace:
                self.warn(f"The approved labels are kept, but with the new organs the case is {revision.state}.")
        return bool(outcome)

    def _after(self, revisions: list[Revision]) -> tuple[Revision, Volume] | None:
        latest, is_worked_on = revisions[-1], any(revision.is_a_persons for revision in revisions)
        old_kji = self._voxels_of(latest)
        if old_kji is not None and np.array_equal(old_kji, self.labels.voxels_kji):
            return None if is_worked_on else self._restated(latest)
        given = self._annotated(self.revision) | present_organs(self.labels, self.history.scheme.organs)
        for earlier in revisions if is_worked_on else [latest]:  # What a person has changed since must not come back.
            if earlier is latest or earlier.from_file:
                given -= self._unchanged(given, earlier, old_kji if earlier is latest else self._voxels_of(earlier))
        sparse = is_sparse(self.labels.voxels_kji)
        if not given and (is_worked_on or not sparse):
            if not is_worked_on and old_kji is not None and self._asks_for_more(latest, old_kji):
                self._decline(
                    "keeps its labels and state, since the new ones only lack parts of organs that they do not "
                    "annotate; give --organs all if they are complete"
                )
            return None
        # A draft may follow only another draft from a file.
        is_imported_draft = latest.from_file and latest.state == State.DRAFTED and latest.origin != Origin.MIXED
        is_open = not is_worked_on and (self.may_replace or is_imported_draft)
        if self.revision.state == State.DRAFTED and not is_open:
            self._decline(_WORKED_ON if is_worked_on else "has labels already, which a draft does not replace")
            return None
        is_protected = is_worked_on or (latest.state in FINISHED_STATES and not self.may_replace)
        if old_kji is None or sparse:
            combined, changed = (self.revision, self.labels), "labels"
        else:
            combined, changed_organs = self._combined(latest, old_kji, given, is_protected)
            changed = organ_names(changed_organs) or "state" * self._hides(latest)
        if not (is_protected and changed):
            return combined
        if is_worked_on:
            self._decline(f"{_WORKED_ON}; give --rater NAME if the new ones are a second person's")
            return None
        raise KeptLabelsError(
            f"It is {latest.state}, and the new labels would change its {changed}, so they are left out; "
            "give --replace to store them as its next revision, or --rater NAME if they are a second person's."
        )

    def _asks_for_more(self, latest: Revision, old_kji: Array) -> bool:
        """Whether labels that change no annotated organ come with another state, or show less of another organ."""
        if not self.state_is_inferred and self.revision.state != latest.state:
            return True
        partial = present_organs(self.labels, self.history.scheme.organs) - self._annotated(self.revision)
        lost = old_kji[old_kji != self.labels.voxels_kji]
        return self.organs_are_inferred and any((lost == organ.value).any() for organ in partial)

    def _restated(self, latest: Revision) -> tuple[Revision, Volume] | None:
        """The same voxels, perhaps with another state or other annotated organs."""
        organs = latest.annotated_organs if self.organs_are_inferred else self.revision.annotated_organs
        is_held_back = latest.from_file and latest.comment and latest.state == State.IN_PROGRESS
        state = latest.state if self.state_is_inferred and not is_held_back else self.revision.state
        if latest.state in FINISHED_STATES and state not in (latest.state, State.APPROVED) and not self.may_replace:
            self.warn(f"Its labels stay {latest.state}; give --replace to make them {state}.")
            state = latest.state
        if (organs, state) == (latest.annotated_organs, latest.state):
            return None
        revision = replace(self.revision, annotated_organs=organs, state=state)
        if state == latest.state:
            revision = revision.with_origins_of(latest)
        return revision, self.labels

    def _unchanged(self, organs: set[Organ], earlier: Revision, earlier_kji: Array | None) -> set[Organ]:
        newly_annotated = self._annotated(self.revision) - self._annotated(earlier)
        if earlier_kji is None:
            return set()
        differs = earlier_kji != self.labels.voxels_kji
        gained, lost = (set(np.unique(kji[differs]).tolist()) for kji in (self.labels.voxels_kji, earlier_kji))
        # A part of an organ, such as a lesion's mask, says nothing of the rest.
        lost &= {organ.value for organ in self._annotated(self.revision)}
        return {organ for organ in organs - newly_annotated if organ.value not in gained | lost}

    def _combined(
        self, latest: Revision, old_kji: Array, given: set[Organ], is_protected: bool
    ) -> tuple[tuple[Revision, Volume], set[Organ]]:
        """The given organs among the case's others, and the organs of the case that this changes."""
        scheme, new_kji = self.history.scheme, self.labels.voxels_kji
        whole, old_whole = given & self._annotated(self.revision), self._annotated(latest)
        old_present = present_organs(self.labels.with_voxels(old_kji), scheme.organs)
        labels_kji = _without(old_kji, whole, old_present - whole)
        if scheme.lesions:  # An organ's label says nothing against the lesions that the case has in it.
            is_kept = (labels_kji != 0) & (scheme.lesions_as_organs(labels_kji) == new_kji)
            new_kji = np.where(is_kept, labels_kji, new_kji)
        changed = {
            organ
            for organ in given & old_present & (whole | old_whole)
            if not np.array_equal(organ.mask_in(old_kji), organ.mask_in(new_kji))
        }
        for organ in (organ for organ in scheme.organs if organ in given):
            mask = new_kji == organ.value
            for other in (old_present - whole - {organ}) if is_protected else ():
                other_mask = labels_kji == other.value
                if not (shared := mask & other_mask).any() or scheme.host_of(organ.name) == other:
                    continue
                if is_small_overlap(shared, mask, other_mask):
                    self.warn(f"The new {organ.name} {describe_overlap(shared, other, self.labels)}, which is kept.")
                    mask &= ~shared
                else:
                    changed.add(other)
            labels_kji[mask] = organ.value
        labels = self.labels.with_voxels(labels_kji)
        remaining = present_organs(labels, old_present)
        kept = (remaining | (old_whole - old_present)) - self._annotated(self.revision)
        is_replaced_draft = latest.state == State.DRAFTED and self.may_replace and not is_protected
        if not (kept or is_protected) or is_replaced_draft:
            return (self.revision, self.labels), changed
        annotated = self._annotated(self.revision) & (whole | old_whole) | (old_whole & (kept | remaining))
        if latest.state == State.DRAFTED != self.revision.state:
            self.warn(f"The draft's {organ_names(kept)} stay beside the new labels, so the case is in progress.")
        revision = replace(
            self.revision,
            state=_common_state(latest.state, self.revision.state),
            annotated_organs=[organ.name for organ in scheme.organs if organ in annotated],
        )
        if latest.state != State.DRAFTED:
            revision = replace(revision, drawn_slices=latest.drawn_slices)
        origins = {name: latest.origin_of(name) for name in labelled_organs(revision.annotated_organs, labels, scheme)}
        for organ in (organ for organ in given if organ.name in origins):
            new, is_part = self.revision.origin_of(organ.name), organ in old_present - whole
            origins[organ.name] = max(new, origins[organ.name], key=share_of_model) if is_part else new
        return (revision.with_origins(origins), labels), changed

    def _hides(self, latest: Revision) -> bool:
        return latest.state in FINISHED_STATES and self.revision.state not in FINISHED_STATES

    def _annotated(self, revision: Revision) -> set[Organ]:
        return {organ for organ in self.history.scheme.organs if organ.name in revision.annotated_organs}

    def _voxels_of(self, revision: Revision) -> Array | None:
        """None if they are on another grid."""
        try:
            return self.history.labels(revision.number).aligned_to(self.labels).voxels_kji
        except GeometryError:
            return None

    def _decline(self, reason: str) -> None:
        self.progress.warn(f"{self.history.case_name} {reason}.")


def _common_state(old: State, new: State) -> State:
    """A case is as finished as its least finished organ."""
    if State.DRAFTED in (old, new):
        return State.DRAFTED if old == new else State.IN_PROGRESS
    return min(old, new, key=_LEAST_FINISHED_FIRST.index)


def _without(labels_kji: Array, removed: set[Organ], staying: set[Organ]) -> Array:
    """An organ leaves its lesions behind. A lesion takes its uncertain ones, and leaves no hole in an organ."""
    values, hosts = np.arange(NOT_ANNOTATED + 1, dtype=np.uint8), {organ.name: organ.value for organ in staying}
    for organ in removed:
        values[list(organ.values) if organ.lesion_of else organ.value] = hosts.get(organ.lesion_of, 0)
    return np.asarray(values[labels_kji])
