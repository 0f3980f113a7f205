"""Setting up, choosing and checking the engine."""

import qt
import slicer
from slicer.i18n import tr as _

from AbdomenCT1KLib.logic.engine_setup import start_setup
from AbdomenCT1KLib.logic.path_fields import unquoted
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels.job_view import JobView
from AbdomenCT1KLib.panels.settings import ENGINE_PYTHON, current_engine, set_setting
from AbdomenCT1KLib.panels.widgets import button, column, line_edit, row, section, text_label


class EngineBox:
    def __init__(self) -> None:
        tip = _("Download PyTorch and nnU-Net into an environment of their own, once.")
        self.setup_button = button(_("Set up engine"), tip, self._set_up)
        # A line edit and not a file dialog, which would follow a virtual environment's link to the bare Python.
        tip = _("Set up engine fills this in. Or give the Python of an environment of your own.")
        self.python_edit = line_edit(tip, _("Path of a Python that has nnU-Net and OpenVINO"))
        tip = _("Run a real operation on each device, and say what to fix.")
        self.check_button = button(_("Check"), tip, self._check)
        self.report_label = text_label()
        self.job_view = JobView(self.refresh)

        introduction = text_label(_("Models run in a separate Python, so Slicer's own packages never change."))
        python_row = row(qt.QLabel(_("Python:")), self.python_edit, self.check_button)
        self.widget = section(_("Engine"))
        column(introduction, self.setup_button, python_row, self.job_view.widget, self.report_label, inside=self.widget)

        self.python_edit.connect("textEdited(QString)", self._choose_python)
        self.widget.collapsed = current_engine().is_set_up

    def refresh(self) -> None:
        engine, idle = current_engine(), not self.job_view.busy
        if unquoted(self.python_edit.text) != engine.python:
            self.python_edit.text = engine.python
        self.setup_button.enabled = self.python_edit.enabled = idle
        self.check_button.enabled = idle and bool(engine.python)
        self.report_label.visible = idle and bool(self.report_label.text)

    def hide_if_set_up(self) -> None:
        self.widget.visible = self.job_view.busy or not current_engine().is_set_up

    def _choose_python(self, path: str) -> None:
        set_setting(ENGINE_PYTHON, unquoted(path))
        self.refresh()

    def _set_up(self) -> None:
        self.job_view.run(lambda: start_setup(slicer.util.startupEnvironment()), self._use_new_engine)

    def _use_new_engine(self, job: AsyncJob) -> None:
        if job.state == "done":
            self._choose_python(job.value)
            self._check()

    def _check(self) -> None:
        self.job_view.run(lambda: current_engine().start("doctor"), self._show_report)

    def _show_report(self, job: AsyncJob) -> None:
        self.report_label.text = "\n".join(result["message"] for result in job.results)
