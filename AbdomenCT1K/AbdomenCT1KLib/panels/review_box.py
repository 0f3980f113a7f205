"""The open case's revisions, and a reviewer's verdict."""

from contextlib import suppress
from datetime import datetime

import qt
from slicer.i18n import tr as _

from abdomenct.core.errors import AbdomenCTError
from abdomenct.project.changes import revisions_to_compare
from abdomenct.project.revisions import Revision, State
from AbdomenCT1KLib.panels.actions import Actions
from AbdomenCT1KLib.panels.display_names import origin_name, state_name
from AbdomenCT1KLib.panels.views import jump_to
from AbdomenCT1KLib.panels.widgets import (
    button,
    fill_row,
    line_edit,
    row,
    row_table,
    section,
    selected_rows,
    show_text,
    text_label,
)


class ReviewBox:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._revisions: list[Revision] = []  # Newest first, as in the table.
        self._shown: object = None
        self._commented_case = ""
        self._is_comparing = False
        self._finding: object = None
        self.table = row_table(_("Every save of this case, newest first. Select one or two."))
        self.table.selectionMode = qt.QAbstractItemView.ExtendedSelection
        self.table.columnCount, self.table.maximumHeight = 6, 115
        self.table.setHorizontalHeaderLabels(["#", _("State"), _("By"), _("Labels"), _("Saved"), _("Comment")])
        tip = _("Between two selected revisions; or else what the selected or latest edit changed.")
        self.compare_button = button(_("Show changes"), tip, self._compare)
        self.compare_button.checkable = True
        self.restore_button = button(_("Restore"), _("Make the selected revision the newest."), self._restore)
        self.changes_label = text_label()
        self.comment_edit = line_edit(
            _("Kept with your verdict, and shown above the case."), _("Comment for the annotator")
        )
        self.approve_button = button(_("Approve"), _("With any edits of yours."), lambda: self._judge(State.APPROVED))
        self.send_back_button = button(_("Send back"), _("Needs a comment."), lambda: self._judge(State.SENT_BACK))

        self.widget = section(_("Review"), collapsed=True)
        layout = qt.QVBoxLayout(self.widget)
        layout.addWidget(self.table)
        layout.addLayout(row(self.compare_button, self.restore_button))
        layout.addWidget(self.changes_label)
        layout.addLayout(row(self.comment_edit, self.send_back_button, self.approve_button))
        self.table.connect("itemSelectionChanged()", self._on_selection)
        actions.listeners.append(lambda _name: self.update())
        self.update()

    def update(self) -> None:
        session = self._actions.workspace.session
        self.widget.visible = session is not None
        if (finding := self._actions.queue and self._actions.queue.opened) is not self._finding:
            self._finding = finding
            self.widget.collapsed |= bool(finding)  # The finding's own bar needs the room.
        if (shown := session and (id(session), session.revision)) == self._shown:
            return
        self._shown, self._revisions = shown, []
        if session:
            if session.case.name != self._commented_case:
                self.comment_edit.text, self._commented_case = "", session.case.name
            with suppress(AbdomenCTError, OSError):  # The share may be gone, which the case bar says.
                self._revisions = session.case.history.inspect("all")[0][::-1]
            if latest := session.revision:
                awaits_review = latest.state == State.SUBMITTED and latest.author != session.person
                self.widget.collapsed = not ((awaits_review and not finding) or latest.collided_with)
        self.table.clearSelection()
        self.table.rowCount = len(self._revisions)
        for number, revision in enumerate(self._revisions):
            fill_row(self.table, number, _cells(revision))
        self.table.resizeColumnsToContents()
        self._on_selection()

    def _on_selection(self) -> None:
        rows = selected_rows(self.table)
        self.restore_button.enabled = len(rows) == 1 and rows != [0]
        self.compare_button.enabled = len(self._revisions) > 1
        self.compare_button.checked = False
        self._compare()

    def _compare(self) -> None:
        session = self._actions.workspace.session
        show_text(self.changes_label, "")
        if session is None:
            return
        if self._is_comparing:  # Any other overlay is not this box's to remove.
            session.nodes.hide_overlay()
        self._is_comparing = self.compare_button.checked
        if self._is_comparing:
            with self._actions.acting():
                earlier, later = revisions_to_compare(self._revisions, selected_rows(self.table))
                changes = session.compare(earlier, later)
                amounts = [
                    _("{organ} +{added:.1f} -{removed:.1f} ml").format(organ=name, added=added, removed=removed)
                    for name, (added, removed) in changes.added_and_removed_ml.items()
                ]
                legend = _("Green is added, red removed, blue relabelled.") if amounts else _("No voxel changed.")
                heading = _("From {earlier} to {later}:").format(earlier=earlier, later=later)
                show_text(self.changes_label, " ".join([heading, "; ".join(amounts) + "." * bool(amounts), legend]))
                jump_to(changes.busiest_ras)

    def _restore(self) -> None:
        self._actions.restore(self._revisions[selected_rows(self.table)[0]].number)

    def _judge(self, state: State) -> None:
        if self._actions.finish(state, self.comment_edit.text):
            self.comment_edit.text = ""


def _cells(revision: Revision) -> list[str]:
    origin = origin_name(revision.origin) + (f" ({revision.model})" if revision.model else "")
    saved = datetime.fromisoformat(revision.time).astimezone().strftime("%Y-%m-%d %H:%M")
    return [str(revision.number), state_name(revision.state), revision.author, origin, saved, revision.comment]
