"""One person's work on one open case."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from abdomenct.core.annotated import present_organs
from abdomenct.core.colours import ADDED_RGB, REMOVED_RGB, fractions
from abdomenct.core.drawing import Slices
from abdomenct.core.errors import AbdomenCTError, describe
from abdomenct.core.scheme import LabelScheme, Organ, is_sparse
from abdomenct.core.terminology import SegmentStyle
from abdomenct.core.volume import Array, Volume
from abdomenct.core.wording import counted
from abdomenct.project.autosaves import Autosave, Unsaved, autosaves_of, note_closed, note_opened
from abdomenct.project.changes import ADDED, RELABELLED, REMOVED, Changes, compare_revisions
from abdomenct.project.claims import RENEWAL_S, Claim
from abdomenct.project.first_drafts import keep_first_draft
from abdomenct.project.missing_organs import Addition, add_organs, missing_organs
from abdomenct.project.origins import labelled_organs
from abdomenct.project.raters import take_over_unsaved_work
from abdomenct.project.readings import Reading, Readings, consensus_in
from abdomenct.project.revisions import FINISHED_STATES, Origin, Revision, State, lineage
from abdomenct.project.standing import is_work_of, open_return
from abdomenct.screening.places.place import Place
from AbdomenCT1KLib.logic.autosaver import Autosaver
from AbdomenCT1KLib.logic.case_notes import CaseNotes, NotePlace
from AbdomenCT1KLib.logic.case_scene import CaseScene
from AbdomenCT1KLib.logic.loaded_case import LoadedCase
from AbdomenCT1KLib.logic.organ_origins import DraftedOrgans, drafted_organs, with_organ_origins
from AbdomenCT1KLib.logic.saved_state import SavedState
from AbdomenCT1KLib.logic.scene import Scene, as_shown, nodes_of_class
from AbdomenCT1KLib.logic.segments import clicks_of, edit_stamp
from AbdomenCT1KLib.logic.unsaved_work import in_current_scheme
from AbdomenCT1KLib.logic.work_clock import WorkClock

_UNWRITABLE = "Nothing can be written to the project's folder. Any edit is kept on this computer."
_NEW_SCHEME = "The project's label scheme has changed. Your work is kept; open the case again to use the new one."
_WITHDRAWN = "Your reading has been withdrawn. It is kept, but counts only if you are given the case again."
_CHANGE_STYLES = (
    SegmentStyle(ADDED, "added", fractions(ADDED_RGB)),
    SegmentStyle(REMOVED, "removed", fractions(REMOVED_RGB)),
    SegmentStyle(RELABELLED, "added from another organ", fractions(ADDED_RGB)),
)


@dataclass(frozen=True)
class ShownLabels:
    """The segments at one moment."""

    labels: Volume
    drawn: dict[str, Slices]
    annotated: list[str]  # An organ counts once it is drawn. An empty or partly imported one needs confirming.
    stamp: object


class Session:
    """``claim`` is None where none could be written, as on a read-only share."""

    def __init__(self, scene: Scene, loaded: LoadedCase, person: str, claim: Claim | None) -> None:
        self.case, self.person, self.claim = loaded.case, person, claim
        self.scan_path = loaded.case.scan_path
        self.scheme = loaded.case.project.scheme
        self.nodes = CaseScene(scene, loaded.case.name, loaded.scan, self.scheme)
        self.notes = CaseNotes(loaded.case, person, self.nodes, lambda: self._revisions)
        if isinstance(loaded.case, Reading):
            take_over_unsaved_work(loaded.case, person)
        self.recoverable = autosaves_of(loaded.case)
        self._autosaver = Autosaver(loaded.case, self._unsaved)
        self.save_undo: Callable[[], None] = lambda: None  # The editor that shows the case sets it.
        self.unseen_places: Callable[[], list[Place]] = list  # The serious ones. The panel of places sets these two.
        self.show_place: Callable[[Place], None] = lambda _place: None
        self.on_stored: Callable[[Revision], None] = lambda _revision: None  # Whoever drafts into the case sets it.
        self._unsaved_draft: Volume | None = None
        self._drafted_organs: DraftedOrgans = {}
        self._clock = WorkClock()
        self._renewed_at_s = time.monotonic()
        self._claim_problem = "" if claim else _UNWRITABLE
        self._project_change = ""
        self._show(loaded)
        note_opened(self.case)

    @property
    def revision(self) -> Revision | None:
        """The one that was opened, or last saved."""
        return self._revisions[-1] if self._revisions else None

    @property
    def is_modified(self) -> bool:
        return self._saved.differs

    @property
    def state(self) -> State:
        return self.revision.state if self.revision else State.UNLABELLED

    @property
    def problem(self) -> str:
        """A warning to show now; empty if there is none."""
        other = self.nodes.scan_shown_instead
        wrong_scan = other and f"The views show {other}, not this case's scan; close the case, or open it again."
        return self._autosaver.problem or self._claim_problem or wrong_scan or self._project_change

    @property
    def correction_asked(self) -> str:
        """The reviewer's comment, for as long as it is being worked on."""
        asked = open_return(self._revisions)
        return f"{asked.author}: {asked.comment}" if asked else ""

    @property
    def is_finished(self) -> bool:
        return self.state in FINISHED_STATES

    @property
    def is_reading(self) -> bool:
        """Whether the labels are this person's blind reading, and not the case's own."""
        return isinstance(self.case, Reading)

    @property
    def consensus(self) -> Revision | None:
        """That which the labels are, or were made from."""
        return consensus_in(self._revisions)

    @property
    def has_stale_consensus(self) -> bool:
        """It reads the project, since a rater may have saved at any moment."""
        return bool(self.consensus) and Readings.of(self.case, "newest").is_stale(self.consensus)

    @property
    def is_own_work(self) -> bool:
        """Whether this person's approval would leave the labels seen by nobody else."""
        if self.consensus:
            return False
        return is_work_of(self.person, self._revisions) or (self.is_modified and not self.is_finished)

    def shown_labels(self) -> ShownLabels:
        stamp, (labels, drawn) = edit_stamp(self.nodes.segmentation_node), self.nodes.labels()
        before = self.revision.annotated_organs if self.revision else []
        now, saved = (present_organs(each, self.scheme.classes) for each in (labels, self.saved_labels))
        # An organ may lie in the unannotated voxels, as a kidney whose side is in doubt does.
        was_sparse = is_sparse(self.saved_labels.voxels_kji)

        def is_annotated(organ: Organ) -> bool:
            has, had = organ in now, organ in saved
            return has if has != had or (was_sparse and not has) else organ.name in before

        return ShownLabels(labels, drawn, [organ.name for organ in self.scheme.classes if is_annotated(organ)], stamp)

    def shown_revision(self) -> tuple[Volume, Revision]:
        """The labels, and what a save would now record of them."""
        shown = self.shown_labels()
        unchanged = np.array_equal(shown.labels.voxels_kji, self.saved_labels.voxels_kji)
        return shown.labels, self._revision_of(shown.labels, unchanged, shown.annotated)

    def save(
        self,
        state: State = State.IN_PROGRESS,
        comment: str = "",
        complete: Collection[Organ] = (),
        shown: ShownLabels | None = None,
        place: NotePlace | None = None,
    ) -> Revision | None:
        """Adds a revision, unless there is nothing new. ``complete`` settles organs, such as an absent spleen.

        A case is sent back with the ``comment`` at its ``place``, and with the notes that this person has left on it.
        """
        self.check_role(state)
        typed = comment.strip()
        if state == State.SENT_BACK and not typed:
            comment = "; ".join(note.text for note in self.notes.for_sending_back)
        if state == State.SENT_BACK and not comment:
            raise AbdomenCTError(f"{self.case.name} cannot be sent back without a comment; say what to correct.")
        shown = shown or self.shown_labels()
        if shown.stamp != edit_stamp(self.nodes.segmentation_node):  # A draft arrived while a question was open.
            raise AbdomenCTError(f"The labels of {self.case.name} changed meanwhile; look at them, and try again.")
        labels, drawn = shown.labels, shown.drawn
        unchanged = np.array_equal(labels.voxels_kji, self.saved_labels.voxels_kji)
        if unchanged and self.revision:  # Whatever was drafted or restored in between has left no trace.
            self._parent, self._model, self._unsaved_draft = self.revision.number, self.revision.model, None
            self._drafted_organs.clear()
        nothing_new = unchanged and drawn == (self.revision.drawn_slices if self.revision else {})
        stored = None
        if not (nothing_new and state == State.IN_PROGRESS):
            names = {*shown.annotated, *(organ.name for organ in complete)}
            annotated = [organ.name for organ in self.scheme.organs if organ.name in names]
            click_notes = "" if unchanged else self._click_notes()
            revision = replace(
                self._revision_of(labels, unchanged, annotated),
                comment=" ".join(filter(None, [comment.strip() or self._draft_notes, click_notes])),
                drawn_slices=drawn,
            )
            only_drafted = state == State.IN_PROGRESS and self._is_only_drafted(revision, labels)
            stored = self._store(replace(revision, state=State.DRAFTED if only_drafted else state), labels, nothing_new)
        self._saved = SavedState(self.nodes, labels)
        self._autosaver.clear()
        self.notes.refresh()
        if state == State.SENT_BACK and typed and place:
            self._place_comment(typed, place)
        return stored

    def check_role(self, state: State) -> None:
        if self.is_reading and state in (State.APPROVED, State.SENT_BACK):
            raise AbdomenCTError(f"This is your blind reading of {self.case.name}, which nobody reviews; submit it.")
        if self.consensus and state == State.SENT_BACK:
            raise AbdomenCTError(f"The consensus of {self.case.name} has no one annotator to go back to; correct it.")

    def keep_work(self) -> None:
        """Saves without asking anything. If that fails, the work goes into an autosave."""
        if not self.is_modified:
            return
        if self.is_finished and self._set_work_aside():  # Saving would withdraw its approval.
            return
        try:
            self.save()
        except AbdomenCTError:
            if not self._set_work_aside():
                raise

    def discard_edits(self) -> None:
        self._autosaver.discard()
        self._show(LoadedCase(self.case, self.nodes.scan, self._revisions, self.saved_labels))

    def take_draft(self, shown_kji: Array, organs: Collection[Organ], model: str, notes: str = "") -> None:
        """The edits that it covers are kept first, since undo reaches back only so far."""
        self.keep_work()
        self.save_undo()
        self.nodes.replace_organs(shown_kji, organs)
        drafted = self.nodes.on_scan(shown_kji)
        with suppress(AbdomenCTError):
            drafted = self.nodes.labels()[0]  # With the segments that the model does not replace.
        self._note_draft(drafted, organs, model, notes)

    def organs_to_add(self, drafted: Collection[Organ]) -> list[Organ] | None:
        """Those of a model's organs that are missing, if its draft must keep the others.

        None where it replaces them: they are all a model's, or they have one source and it has nothing to add.
        """
        try:
            labels, revision = self.shown_revision()
        except AbdomenCTError:  # Segments overlap or are unknown, so nothing can be added among them.
            if self.revision and self._missing_beside_own(drafted, self.saved_labels, self.revision) is not None:
                raise
            return None
        return self._missing_beside_own(drafted, labels, revision)

    def _missing_beside_own(self, drafted: Collection[Organ], labels: Volume, revision: Revision) -> list[Organ] | None:
        missing = missing_organs(revision.annotated_organs, drafted)
        names = labelled_organs(revision.annotated_organs, labels, self.scheme)
        has_own = any(revision.origin_of(name).origin != Origin.MODEL for name in names)
        return missing if has_own and (missing or revision.origin == Origin.MIXED) else None

    def add_draft(self, shown_kji: Array, organs: Collection[Organ], model: str, notes: str = "") -> Addition:
        """Like ``take_draft``, but ``organs`` only fill what the others leave free."""
        self.keep_work()
        shown = self.shown_labels()
        addition = add_organs(shown.labels, shown.annotated, self.nodes.on_scan(shown_kji), organs, self.scheme)
        if added := [organ for organ in organs if organ.name in addition.organs]:
            self.save_undo()
            self.nodes.change_labels(addition.labels)
            notes = " ".join([f"Added {', '.join(addition.organs)}.", *addition.notes, notes]).strip()
            self._note_draft(addition.labels, added, model, notes)
        return addition

    def read_draft(self) -> tuple[Array, LabelScheme] | None:
        """The newest labels that nobody drew in this project, in the volume node's voxel order. Any thread may ask."""
        drafts = [revision.number for revision in self._revisions if _is_undrawn(revision)]
        with suppress(AbdomenCTError, OSError):  # If the share is gone, all on the drawn slices counts as a person's.
            if drafts:
                return as_shown(self.case.labels_on(self.nodes.scan, drafts[-1])).voxels_kji, self.scheme
        return None

    def recover(self, autosave: Autosave) -> None:
        self.keep_work()
        unsaved = in_current_scheme(autosave.read(), self.case, self.nodes.scan)
        self.save_undo()
        self.nodes.show_drawing(unsaved.drawing)
        self._parent = unsaved.parent  # So that anyone's save since then counts as a collision.
        self._model, self._draft_fingerprint = unsaved.model, unsaved.draft_fingerprint
        self._drafted_organs = dict(unsaved.drafted_organs)
        self._clock.seconds += unsaved.seconds_spent
        self._autosaver.adopt(autosave)
        self.recoverable.remove(autosave)

    def discard(self, autosave: Autosave) -> None:
        autosave.discard()
        self.recoverable.remove(autosave)

    def restore(self, number: int) -> None:
        self.keep_work()
        self.case.history.restore(number, self._parent, self.person)
        self.reload()

    def reload(self) -> None:
        """Shows the newest revision."""
        self.keep_work()
        self.save_undo()
        earlier = LoadedCase(self.case, self.nodes.scan, self._revisions, self.saved_labels)
        self._show(LoadedCase.read(self.case, earlier))

    def compare(self, earlier: int, later: int) -> Changes:
        """Lays the differences between two revisions over the views."""
        before, after = (self.case.labels_on(self.nodes.scan, number) for number in (earlier, later))
        changes = compare_revisions(before, after, self.scheme)
        self.nodes.show_overlay(f"Changes from {earlier} to {later}", changes.kinds, _CHANGE_STYLES)
        return changes

    def tick(self) -> None:
        """Call often. It counts the time spent, autosaves and renews the claim."""
        now_s, stamp = time.monotonic(), edit_stamp(self.nodes.segmentation_node)
        views = nodes_of_class(self.nodes.scene, "vtkMRMLSliceNode")
        self._clock.tick((stamp, [view.GetMTime() for view in views]))
        self._autosaver.tick(stamp if self.is_modified else None)
        if now_s - self._renewed_at_s > RENEWAL_S:
            self._renewed_at_s = now_s
            self._renew_claim()
            self._project_change = _NEW_SCHEME if self.case.project.schemes.is_outdated else self._withdrawal()

    def close(self) -> None:
        """Raises, and stays open, only if the work can be kept nowhere."""
        self.keep_work()
        self._autosaver.clear()
        note_closed(self.case)
        if self.claim:
            self.claim.release()
        self.nodes.remove()

    def _withdrawal(self) -> str:
        with suppress(AbdomenCTError, OSError):  # The claim's renewal says that the share is gone.
            if isinstance(self.case, Reading) and not Readings.of(self.case.case, "newest").by(self.person):
                return _WITHDRAWN
        return ""

    def _set_work_aside(self) -> bool:
        """Whether the work is now in an autosave that later edits will not replace."""
        written = self._autosaver.write_now()
        if written:
            self._autosaver = Autosaver(self.case, self._unsaved)
        return written

    def _show(self, loaded: LoadedCase) -> None:
        self._revisions, self.saved_labels = list(loaded.revisions), loaded.labels
        self._parent = self.revision.number if self.revision else 0
        self._model = self.revision.model if self.revision else ""
        self._draft_fingerprint = self._draft_notes = ""
        self._unsaved_draft = None
        self._drafted_organs = {}
        self._saved_clicks: dict[str, str] = {}
        self.nodes.show_labels(loaded.labels, self.revision.drawn_slices if self.revision else {})
        self._saved = SavedState(self.nodes, loaded.labels)
        self.notes.refresh()

    def _place_comment(self, comment: str, place: NotePlace) -> None:
        try:
            self.notes.add(comment, place)
        except OSError as error:
            raise AbdomenCTError(
                f"Your comment on {self.case.name} is saved, but not its place. {describe(error)}"
            ) from error

    def _unsaved(self) -> Unsaved:
        draft = self._model, self._draft_fingerprint, dict(self._drafted_organs)
        scheme = self.case.project.schemes.identifier
        return Unsaved(self.nodes.drawing(), self.person, self._parent, self._clock.seconds, *draft, scheme=scheme)

    def _note_draft(self, drafted: Volume, organs: Collection[Organ], model: str, notes: str) -> None:
        self._model, self._draft_fingerprint = model, drafted.fingerprint()
        self._draft_notes, self._unsaved_draft = notes, drafted
        self._drafted_organs |= drafted_organs(drafted, organs, self.scheme, model)

    def _is_only_drafted(self, revision: Revision, labels: Volume) -> bool:
        """Whether a save holds nothing that the person drew."""
        if revision.origin != Origin.MIXED:
            return revision.origin == Origin.MODEL and not revision.drawn_slices
        has_same_slices = revision.drawn_slices == (self.revision.drawn_slices if self.revision else {})
        return bool(self._drafted_organs) and has_same_slices and labels.fingerprint() == self._draft_fingerprint

    def _click_notes(self) -> str:
        """For the comment. A field of its own would make the revision unreadable to a colleague with release 0.3.0."""
        clicks = clicks_of(self.nodes.segmentation_node)
        counts = Counter(model for key, model in clicks.items() if model and key not in self._saved_clicks)
        return " ".join(f"Corrected with {counted(count, 'click')} (model {model})." for model, count in counts.items())

    def _revision_of(self, labels: Volume, unchanged: bool, annotated: list[str]) -> Revision:
        model_fingerprint = self.revision.model_fingerprint if self.revision and not self._draft_fingerprint else ""
        source, seconds_spent = (self._model, model_fingerprint), round(self._clock.seconds, 1)
        revision = Revision(self.person, self.state, Origin.EDITED, annotated, self._parent, *source, seconds_spent)
        if unchanged and self.revision:
            return revision.with_origins_of(self.revision)
        if self._is_a_draft(labels):
            revision = replace(revision, origin=Origin.MODEL)
        earlier = lineage([each for each in self._revisions if each.number <= self._parent])
        return with_organ_origins(revision, labels, self._drafted_organs, earlier, self._labels_of, self.scheme)

    def _labels_of(self, number: int) -> Volume:
        is_saved = self.revision and number == self.revision.number
        return self.saved_labels if is_saved else self.case.labels_on(self.nodes.scan, number)

    def _is_a_draft(self, labels: Volume) -> bool:
        """Whether the voxels are just a model's, also after edits that were saved and then undone."""
        if self._draft_fingerprint and labels.fingerprint() == self._draft_fingerprint:
            return True
        drafts = [revision.number for revision in self._revisions if revision.origin == Origin.MODEL]
        with suppress(AbdomenCTError, OSError):  # If the share is gone, the save is about to say so.
            return bool(drafts) and np.array_equal(
                self.case.labels_on(labels, drafts[-1]).voxels_kji, labels.voxels_kji
            )
        return False

    def _store(self, revision: Revision, labels: Volume, only_a_verdict: bool) -> Revision:
        history = self.case.history
        try:
            stored = (history.save_if_current if only_a_verdict else history.save)(revision, labels)
        except OSError as error:
            kept = "is kept on this computer" if self._autosaver.write_now() else "is only in this window"
            raise AbdomenCTError(f"{self.case.name} was not saved. {describe(error)} Your work {kept}.") from error
        self._revisions.append(stored)
        draft, self._unsaved_draft = self._unsaved_draft, None
        drafted, self._drafted_organs = self._drafted_organs, {}
        is_corrected = any(stored.origin_of(name).origin == Origin.EDITED for name in drafted)
        if draft and is_corrected and draft.fingerprint() == self._draft_fingerprint:
            keep_first_draft(self.case, stored, draft)
        self._draft_notes, self._saved_clicks = "", clicks_of(self.nodes.segmentation_node)
        self._parent, self.saved_labels, self._clock.seconds = stored.number, labels, 0.0
        self.on_stored(stored)
        return stored

    def _renew_claim(self) -> None:
        try:
            if not (self.claim and self.claim.renew()):
                self.claim = self.case.claim(self.person)
            self._claim_problem = ""
        except AbdomenCTError:
            self._claim_problem = f"{self.case.claimed_by} has opened this case too. If you both save, both are kept."
        except OSError:
            self._claim_problem = _UNWRITABLE


def _is_undrawn(revision: Revision) -> bool:
    """Whether it is a draft or an import as it arrived."""
    if revision.origin == Origin.MIXED:
        return revision.state == State.DRAFTED or revision.from_file
    return revision.origin != Origin.EDITED
