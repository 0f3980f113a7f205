"""The open finding, and a reviewer's four answers to it. It stands above the editor."""

from slicer.i18n import tr as _

from abdomenct.project.revisions import State
from AbdomenCT1KLib.logic.finding_queue import FindingQueue
from AbdomenCT1KLib.panels.actions import Actions
from AbdomenCT1KLib.panels.views import jump_to
from AbdomenCT1KLib.panels.widgets import button, card, line_edit, row, show_text, text_label


class FindingBar:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._shown: object = None
        self._place_ras: object = None
        self._taken = ""
        self.reason_label = text_label()
        tip = _("Only in the disputed region. It can be undone, and is not saved yet.")
        self.take_button = button(_("Take prediction"), tip, self._take)
        tip = _("Save your edits, leave the case in its state, and score it again.")
        self.correct_button = button(_("Save correction"), tip, self._save)
        self.right_button = button(_("Label is right"), _("Remembered until this label changes."), self._mark)
        self.right_button.checkable = True
        self.comment_edit = line_edit(_("Kept with Save correction and with Send back."), _("Comment, if any"))
        self.send_back_button = button(_("Send back"), _("With your comment and the finding."), self._send_back)
        self.next_button = button(_("Next finding"), _("The most suspect not yet opened."), actions.open_next_finding)
        answers = row(self.take_button, self.correct_button, self.right_button)
        leaving = row(self.comment_edit, self.send_back_button, self.next_button)
        self.widget = card(self.reason_label, answers, leaving)
        actions.listeners.append(lambda _name: self.update())
        self.update()

    def update(self) -> None:
        queue, session, opened = self._actions.queue, self._actions.workspace.session, self._actions.finding
        self.widget.visible = bool(opened)
        if opened is not self._shown:
            self._shown, self.comment_edit.text, self._taken = opened, "", ""
        if not (queue and opened and session):
            return
        now = queue.opened_now
        if now is None:
            text = _("This case has left the screening.")
        elif now.is_marked_right:
            text = _("The {organ} is marked as right.").format(organ=now.organ.name)
        elif opened.is_suspect and not now.is_suspect:
            text = _("Cleared: the {organ} is no longer suspect.").format(organ=now.organ.name)
        else:
            text = f"{now.organ.name.capitalize()}, {now.score:.2f}: {now.reason}"
        if queue.place_ras != self._place_ras:
            self._place_ras = queue.place_ras
            jump_to(queue.place_ras)
        if not session.is_modified:
            self._taken = ""
        show_text(self.reason_label, text + self._taken)
        self.take_button.enabled = queue.has_prediction
        self.correct_button.enabled = session.is_modified
        self.right_button.checked = bool(now and now.is_marked_right)
        self.next_button.enabled = queue.following is not None

    @property
    def _queue(self) -> FindingQueue:
        assert self._actions.queue  # The bar is hidden without one.
        return self._actions.queue

    def _take(self) -> None:
        with self._actions.acting():
            self._actions.settle_segments()
            volume_ml = self._queue.take_prediction()
            self._taken = " " + _("Took {ml:.1f} ml from the prediction.").format(ml=volume_ml)
            jump_to(self._queue.place_ras)

    def _save(self) -> None:
        self._actions.save(self._queue.state_after_correction, self.comment_edit.text)

    def _mark(self) -> None:
        with self._actions.acting():
            self._queue.mark_right(self.right_button.checked)

    def _send_back(self) -> None:
        self._actions.save(State.SENT_BACK, self._queue.send_back_comment(self.comment_edit.text))
