"""Setting up, choosing and checking the engine."""

from slicer.i18n import tr as _

from AbdomenCT1KLib.logic.engine_setup import full_python
from AbdomenCT1KLib.logic.failures import in_panel_words
from AbdomenCT1KLib.logic.light_engine import is_light
from AbdomenCT1KLib.logic.path_fields import optional_path, unquoted
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels import widgets as ui
from AbdomenCT1KLib.panels.job_view import JobView
from AbdomenCT1KLib.panels.remedies import set_up_engine
from AbdomenCT1KLib.panels.settings import ENGINE_PYTHON, chosen_python, current_engine, set_setting


class EngineBox:
    def __init__(self) -> None:
        tip = _("Install what drafting and clicks need, once: about 100 MB. Pressed again, it repairs the engine.")
        self.setup_button = ui.button(_("Set up engine"), tip, lambda: self._set_up(full=self._uses_full_engine))
        tip = _("Download PyTorch and nnU-Net into an environment of their own, once.")
        self.full_button = ui.button(_("Set up full engine"), tip, lambda: self._set_up(full=True))
        tip = _("For a computer with no network: a folder of wheels to install from, as the manual describes.")
        self.wheels_edit = ui.path_edit(tip, _("A folder, only if there is no network"))
        # A line edit and not a file dialog, which would follow a virtual environment's link to the bare Python.
        tip = _("Leave it empty for the light engine. Or give the Python of an environment of your own.")
        self.python_edit = ui.line_edit(tip, _("Slicer's own, or the path of another"))
        tip = _("Run a real operation on each device, and say what to fix.")
        self.check_button = ui.button(_("Check"), tip, self._check)
        self.state_label, self.report_label = ui.text_label(), ui.text_label()
        self.job_view = JobView(self.refresh)

        self._buttons = ui.column(ui.row(self.setup_button, self.full_button, self.check_button))
        self._fields = ui.form((_("Wheels:"), self.wheels_edit), (_("Python:"), self.python_edit))
        self.widget = ui.column(self.state_label, self._buttons, self.job_view.widget, self.report_label, self._fields)
        self.python_edit.connect("textEdited(QString)", self._choose_python)
        self.refresh()

    def refresh(self) -> None:
        engine, idle = current_engine(), not self.job_view.busy
        if unquoted(self.python_edit.text) != chosen_python():
            self.python_edit.text = chosen_python()
        self._buttons.enabled = self._fields.enabled = idle
        self.check_button.enabled = bool(engine.python)
        self.full_button.visible = not self._uses_full_engine
        self.report_label.visible = idle and bool(self.report_label.text)
        if not engine.is_set_up:
            state = _("Models run in a separate process, the engine, which is not set up yet. Slicer does not change.")
        elif is_light(engine):
            state = _("The light engine is ready. A GPU and training need the full one, a download of up to 3 GB.")
        else:
            state = _("The full engine is ready.") if self._uses_full_engine else _("Models run in the Python below.")
        self.state_label.text = state

    def shut_down(self) -> None:
        self.job_view.shut_down()

    @property
    def _uses_full_engine(self) -> bool:
        return chosen_python() == full_python() and current_engine().is_set_up

    def _choose_python(self, path: str) -> None:
        set_setting(ENGINE_PYTHON, unquoted(path))
        self.report_label.text = ""
        self.job_view.forget_outcome()
        self.refresh()

    def _set_up(self, full: bool) -> None:
        set_up_engine(self.job_view, full, self._check, optional_path(self.wheels_edit.currentPath))

    def _check(self) -> None:
        self.job_view.run(lambda: current_engine().start("doctor"), self._show_report)

    def _show_report(self, job: AsyncJob) -> None:
        ui.show_text(self.report_label, "\n".join(in_panel_words(result["message"]) for result in job.results))
