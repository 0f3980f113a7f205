"""The drawn slices of the selected segment, and completing from them. The panel and the effect both show it."""

import html
from collections.abc import Callable
from typing import Any

import qt
from slicer.i18n import tr as _

from abdomenct.core.colours import ADDED_RGB, REMOVED_RGB
from AbdomenCT1KLib.logic.error_reporting import reported_to
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels.dialogs import ask
from AbdomenCT1KLib.panels.job_view import JobView
from AbdomenCT1KLib.panels.widgets import button, column, row, text_label
from AbdomenCT1KSegmentLib.logic.completion_session import CompletionSession, SliceIndex
from AbdomenCT1KSegmentLib.panels.stroke_tracker import shared_tracker


class CompletionBox:
    """``editor_node`` gives the Segment Editor's settings node, which knows the scan and the selected segment."""

    def __init__(self, editor_node: Callable[[], Any], save_undo: Callable[[], None]) -> None:
        self._editor_node, self._save_undo = editor_node, save_undo
        self._tracker = shared_tracker()
        self.completing: CompletionSession | None = None
        self.job_view = JobView(self.update)
        self.slice_list = qt.QListWidget()
        self.slice_list.flow, self.slice_list.isWrapping, self.slice_list.spacing = qt.QListView.LeftToRight, True, 2
        self.slice_list.resizeMode = qt.QListView.Adjust
        self.slice_list.setFixedHeight(2 * self.slice_list.fontMetrics().height() + 16)
        self.slice_list.toolTip = _(
            "The slices of this segment that you drew, corrected or marked. Click one to see it."
        )
        self.slice_list.connect("itemClicked(QListWidgetItem*)", lambda item: self._show(self.slice_list.row(item)))
        self.mark_button = button(
            _("Slice is right"), _("Trust the whole slice in view, even if empty."), lambda: self._mark(True)
        )
        self.unmark_button = button(
            _("Unmark"), _("Let completion change the slice in view."), lambda: self._mark(False)
        )
        self.suggest_button = button(_("Suggest next slice"), _("Go to where drawing would help most."), self._suggest)
        self.complete_button = button(_("Complete"), _("Preview what the drawn slices add and remove."), self._complete)
        self.apply_button = button(_("Apply"), _("Keep the preview. Undo reverses it in one step."), self._apply)
        self.discard_button = button(_("Discard"), _("Remove the preview."), self._discard)
        self.changes_label = text_label()
        self.changes_label.textFormat = qt.Qt.RichText
        self.hint_label = text_label(_("Draw or correct about every fourth slice of an organ, then press Complete."))

        marking = row(self.mark_button, self.unmark_button, self.suggest_button)
        completing = row(self.complete_button, self.apply_button, self.discard_button)
        self.widget = column(
            completing, self.job_view.widget, self.changes_label, self.hint_label, self.slice_list, marking
        )
        self._tracker.listeners.append(self.update)
        self.widget.connect("destroyed()", lambda: self._tracker.listeners.remove(self.update))

    def follow_editor(self) -> None:
        """Call when the editor's scan, segmentation or segment may have changed."""
        node, completing = self._editor_node(), None
        if node and (volume_node := node.GetSourceVolumeNode()) and (segmentation_node := node.GetSegmentationNode()):
            with reported_to(self.job_view.show_error):
                completing = self._tracker.completing(volume_node, segmentation_node)
        if completing is not self.completing:
            self.job_view.cancel()
            self.job_view.forget_outcome()
            if self.completing:
                self._tracker.discard_preview_soon(self.completing)
            self.completing = completing
        self.update()

    def update(self) -> None:
        completing, idle = self.completing, not self.job_view.busy
        self.widget.enabled = completing is not None
        can_mark = idle and bool(self._segment_id)
        self.mark_button.enabled = self.unmark_button.enabled = self.suggest_button.enabled = can_mark
        self.complete_button.enabled = idle
        has_preview = bool(completing and completing.preview_node)
        self.apply_button.enabled = self.discard_button.enabled = self.changes_label.visible = has_preview
        self.changes_label.text = _describe_changes(completing) if completing and has_preview else ""
        self.slice_list.clear()
        if completing:
            self.slice_list.addItems([_describe(completing, place) for place in completing.slices(self._segment_id)])
        self.slice_list.visible, self.hint_label.visible = self.slice_list.count > 0, self.slice_list.count == 0

    def settle_preview(self) -> None:
        """A preview looks like labels, but would not be saved."""
        if self.completing and self.completing.preview_node:
            if ask(_("The completion is only a preview so far."), [_("Apply"), _("Discard")]) == 0:
                self.completing.apply(self._save_undo)
            self._discard()

    @property
    def _segment_id(self) -> str:
        node = self._editor_node()
        return (node and node.GetSelectedSegmentID()) or ""

    def _show(self, number: int) -> None:
        if self.completing:
            self._tracker.show(self.completing, self.completing.slices(self._segment_id)[number])

    def _mark(self, as_drawn: bool) -> None:
        place = self.completing and self._tracker.shown_place(self.completing)
        if not (self.completing and place):
            self.job_view.show_error(
                _("The view shows no slice of the scan; move it onto one, or rotate it to the volume's plane.")
            )
            return
        self._save_undo()
        self.completing.mark(self._segment_id, place, as_drawn)
        self.job_view.say("")
        self.update()

    def _suggest(self) -> None:
        if completing := self.completing:

            def show(job: AsyncJob) -> None:
                if job.state == "done":
                    self._tracker.show(completing, job.value)
                    self.job_view.say(_("Draw or correct {slice}.").format(slice=_describe(completing, job.value)))

            self.job_view.run(lambda: completing.start_suggestion(self._segment_id), show)

    def _complete(self) -> None:
        if self.completing:
            self.job_view.run(self.completing.start)

    def _apply(self) -> None:
        if self.completing:
            with reported_to(self.job_view.show_error):
                self.completing.apply(self._save_undo)
            self.update()

    def _discard(self) -> None:
        if self.completing:
            self.completing.discard_preview()
            self.update()


def _describe_changes(completing: CompletionSession) -> str:
    """Also the legend of the preview's colours."""
    blue, yellow = (f'<span style="color: rgb{rgb}">■</span>' for rgb in (ADDED_RGB, REMOVED_RGB))
    lines = [
        _("{segment}: {blue} adds {added} ml, {yellow} removes {removed} ml").format(
            segment=html.escape(name), blue=blue, added=f"{added:.1f}", yellow=yellow, removed=f"{removed:.1f}"
        )
        for name, added, removed in completing.changes_ml()
    ]
    return "<br>".join(lines) or str(_("Nothing would change; correct or draw another slice."))


def _describe(completing: CompletionSession, place: SliceIndex) -> str:
    names = _("sagittal {number}"), _("coronal {number}"), _("axial {number}")
    return str(names[completing.ras_axis(place[0])].format(number=place[1]))
