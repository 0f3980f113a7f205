"""The open case, with Save, Submit and Next at hand."""

from slicer.i18n import tr as _

from abdomenct.project.revisions import State
from AbdomenCT1KLib.panels.actions import Actions
from AbdomenCT1KLib.panels.display_names import state_name
from AbdomenCT1KLib.panels.keys import Key
from AbdomenCT1KLib.panels.widgets import button, column, row, show_text, text_label


class CaseBar:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self.case_label, self.comment_label, self.problem_label = text_label(), text_label(), text_label()
        self.case_label.styleSheet = "font-weight: bold;"
        leave = _("Save this case and open another.")
        self.previous_button = button(_("Previous"), Key.PREVIOUS_CASE.tip(leave), lambda: actions.step(-1))
        self.next_button = button(_("Next"), Key.NEXT_CASE.tip(leave), lambda: actions.step(+1))
        self.save_button = button(_("Save"), Key.SAVE.tip(_("Add a revision.")), actions.save)
        tip = Key.SUBMIT.tip(_("Submit the case for review, and open the next."))
        self.submit_button = button(_("Submit"), tip, lambda: actions.finish(State.SUBMITTED))
        tip = _("Save this case and close it, as to segment a scan that is in no project.")
        self.close_button = button(_("Close"), tip, actions.close_case)

        buttons = row(self.previous_button, self.save_button, self.submit_button, self.next_button, self.close_button)
        self.widget = column(self.case_label, self.comment_label, self.problem_label, buttons)
        actions.listeners.append(lambda _name: self.update())
        self.update()

    def update(self) -> None:
        worklist, session = self._actions.workspace.worklist, self._actions.workspace.session
        self.widget.visible = worklist is not None
        self.save_button.enabled = self.submit_button.enabled = self.close_button.enabled = session is not None
        show_text(self.problem_label, self._actions.problem, is_error=True)
        show_text(self.comment_label, session.correction_asked if session else "")
        if not (worklist and session):
            self.case_label.text = _("No case is open.")
            return
        name = session.case.name
        place = f" ({worklist.row_number[name] + 1}/{len(worklist.shown)})" if name in worklist.row_number else ""
        self.case_label.text = f"{name}{place}: {state_name(session.state)}" + (
            _(", not saved yet") if session.is_modified else ""
        )
