"""The module's tabs, and the way from one to the next."""

from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from abdomenct.jobs.launch import Launch
from AbdomenCT1KBenchmarkLib.logic.results import Results
from AbdomenCT1KBenchmarkLib.logic.viewer import Viewer
from AbdomenCT1KBenchmarkLib.panels.benchmark_form import BenchmarkForm
from AbdomenCT1KBenchmarkLib.panels.evaluation_form import EvaluationForm
from AbdomenCT1KBenchmarkLib.panels.results_box import ResultsBox
from AbdomenCT1KBenchmarkLib.panels.runs_box import RunsBox
from AbdomenCT1KBenchmarkLib.panels.training_form import TrainingForm
from AbdomenCT1KLib.panels.settings import PROJECT, get_setting
from AbdomenCT1KLib.panels.widgets import column, on_change, path_edit, row


class Pages:
    def __init__(self) -> None:
        self.project_edit = path_edit(_("A project, or a benchmark's folder as it was downloaded."))
        self._offered_project, self._follows_run = "", True
        self.benchmark = BenchmarkForm(self._project, self.watch)
        self.training = TrainingForm(self._project, self.watch)
        self.evaluation, self.results = EvaluationForm(self._show_evaluation), ResultsBox(Viewer(slicer.mrmlScene))
        self.runs = RunsBox(self._project, self._show_run_results)
        self._pages: tuple[Any, ...] = self.benchmark, self.training, self.evaluation, self.runs, self.results
        self.tabs, titles = qt.QTabWidget(), (_("Benchmark"), _("Train"), _("Evaluate"), _("Runs"), _("Results"))
        for widget, title in zip([page.widget for page in self._pages], titles, strict=True):
            self.tabs.addTab(widget, title)

        self.widget = column(row(qt.QLabel(_("Project:")), self.project_edit, stretch=self.project_edit), self.tabs)
        self.widget.layout().setStretchFactor(self.tabs, 1)
        on_change([self.project_edit], self._update)
        self.tabs.connect("currentChanged(int)", lambda _index: self._update())

    def enter(self) -> None:
        if self.project_edit.currentPath == self._offered_project:  # One that was chosen here stays.
            self.project_edit.currentPath = get_setting(PROJECT)
            self._offered_project = self.project_edit.currentPath
        is_first_look = self.runs.watcher.folder is None
        self.runs.enter()
        if is_first_look and self.runs.watcher.folder and Launch(self.runs.watcher.folder).is_running:
            self.tabs.setCurrentWidget(self.runs.widget)
        self.training.list_teachers()
        self._update()

    def exit(self) -> None:
        self.runs.timer.stop()
        self.results.close_case()  # In an editor, someone could take its scan for the one that they are drawing on.

    def shut_down(self) -> None:
        """The runs go on."""
        self.exit()
        for page in self._pages:
            page.job_view.shut_down()

    def watch(self, folder: Path) -> None:
        self._follows_run = True
        self.runs.watch(folder)
        self.tabs.setCurrentWidget(self.runs.widget)

    def _project(self) -> str:
        return str(self.project_edit.currentPath)

    def _update(self) -> None:
        for page in self._pages:
            page.update()

    def _show_evaluation(self, results: Results) -> None:
        self._follows_run = False
        self.results.show(results)
        self.tabs.setCurrentWidget(self.results.widget)

    def _show_run_results(self, results: Results, is_asked_for: bool) -> None:
        self._follows_run |= is_asked_for
        if self._follows_run:
            self.results.show(results)
        if is_asked_for:
            self.tabs.setCurrentWidget(self.results.widget)
