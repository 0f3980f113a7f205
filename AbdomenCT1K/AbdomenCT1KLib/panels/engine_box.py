"""Setting up, choosing and checking the engine."""

import qt
import slicer
from slicer.i18n import tr as _

from abdomenct.core.devices import installed_gpu
from AbdomenCT1KLib.logic.engine_setup import full_python, start_setup
from AbdomenCT1KLib.logic.light_engine import is_light
from AbdomenCT1KLib.logic.path_fields import optional_path, unquoted
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels.job_view import JobView, full_engine_listeners
from AbdomenCT1KLib.panels.settings import ENGINE_PYTHON, chosen_python, current_engine, set_setting
from AbdomenCT1KLib.panels.widgets import button, column, line_edit, path_edit, row, section, text_label


class EngineBox:
    def __init__(self) -> None:
        self._wants_full_engine = installed_gpu() is not None
        tip = _("Install what drafting and clicks need, once: about 100 MB. Pressed again, it repairs the engine.")
        self.setup_button = button(_("Set up engine"), tip, lambda: self._set_up(full=self._uses_full_engine))
        tip = _("Download PyTorch and nnU-Net into an environment of their own, once.")
        self.full_button = button(_("Set up full engine"), tip, lambda: self._set_up(full=True))
        tip = _("For a computer with no network: a folder of wheels to install from, as the manual describes.")
        self.wheels_edit = path_edit(tip, _("A folder, only if there is no network"))
        # A line edit and not a file dialog, which would follow a virtual environment's link to the bare Python.
        tip = _("Leave it empty for the light engine. Or give the Python of an environment of your own.")
        self.python_edit = line_edit(tip, _("Slicer's own, or the path of another"))
        tip = _("Run a real operation on each device, and say what to fix.")
        self.check_button = button(_("Check"), tip, self._check)
        self.report_label = text_label()
        self.job_view = JobView(self.refresh)

        introduction = text_label(_("Models run in a separate process, and Slicer's own packages never change."))
        python_row = row(qt.QLabel(_("Python:")), self.python_edit, self.check_button)
        wheels_row = row(qt.QLabel(_("Wheels:")), self.wheels_edit, stretch=self.wheels_edit)
        self.controls = column(introduction, self.setup_button, wheels_row, python_row)
        offer = _("A GPU, training and a few kinds of model need the full engine, a download of up to 3 GB.")
        self.offer = column(text_label(offer), self.full_button)
        self.widget = section(_("Engine"))
        column(self.controls, self.offer, self.job_view.widget, self.report_label, inside=self.widget)

        self.python_edit.connect("textEdited(QString)", self._choose_python)
        self.widget.collapsed = current_engine().is_set_up
        full_engine_listeners.append(self.offer_full_engine)

    def refresh(self) -> None:
        engine, idle = current_engine(), not self.job_view.busy
        if unquoted(self.python_edit.text) != chosen_python():
            self.python_edit.text = chosen_python()
        self.controls.enabled = self.offer.enabled = idle
        self.check_button.enabled = bool(engine.python)
        self.offer.visible = not self._uses_full_engine and (self._wants_full_engine or engine.is_set_up)
        self.report_label.visible = idle and bool(self.report_label.text)

    def hide_if_set_up(self, trains: bool = False) -> None:
        """In a module that ``trains``, the light engine is not enough."""
        self.widget.visible = self.job_view.busy or not current_engine().is_set_up
        self.controls.visible = True
        if trains and (is_light(current_engine()) or not current_engine().is_set_up):
            self.offer_full_engine()

    def offer_full_engine(self) -> None:
        """A box that was hidden shows the offer alone."""
        if self.widget.isHidden():
            self.controls.visible, self.report_label.text = False, ""
        self.widget.visible, self.widget.collapsed, self._wants_full_engine = True, False, True
        self.refresh()
        self.offer.visible = True  # Even for a full engine, whose repair may have been cancelled.

    def shut_down(self) -> None:
        self.job_view.shut_down()
        if self.offer_full_engine in full_engine_listeners:
            full_engine_listeners.remove(self.offer_full_engine)

    @property
    def _uses_full_engine(self) -> bool:
        return chosen_python() == full_python() and current_engine().is_set_up

    def _choose_python(self, path: str) -> None:
        set_setting(ENGINE_PYTHON, unquoted(path))
        self.refresh()

    def _set_up(self, full: bool) -> None:
        wheels = optional_path(self.wheels_edit.currentPath)
        self.job_view.run(lambda: start_setup(slicer.util.startupEnvironment(), full, wheels), self._use_new_engine)

    def _use_new_engine(self, job: AsyncJob) -> None:
        if job.state == "done":
            self._choose_python(job.value)
            self.job_view.run(lambda: current_engine().start("doctor"), self._finish_set_up)
        else:
            self.controls.visible = True  # Without a network, the folder of wheels is the remedy.

    def _finish_set_up(self, check: AsyncJob) -> None:
        """The next step needs the room, unless the box has more to say."""
        self._show_report(check)
        self.widget.collapsed = check.state == "done" and not (self._wants_full_engine and is_light(current_engine()))

    def _check(self) -> None:
        self.job_view.run(lambda: current_engine().start("doctor"), self._show_report)

    def _show_report(self, job: AsyncJob) -> None:
        self.report_label.text = "\n".join(result["message"] for result in job.results)
