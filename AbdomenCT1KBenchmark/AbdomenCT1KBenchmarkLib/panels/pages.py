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
from AbdomenCT1KLib.logic.light_engine import is_light
from AbdomenCT1KLib.panels.engine_box import EngineBox
from AbdomenCT1KLib.panels.notice import Notice, Remedy
from AbdomenCT1KLib.panels.paging import Tabs
from AbdomenCT1KLib.panels.settings import PROJECT, current_engine, get_setting
from AbdomenCT1KLib.panels.widgets import column, on_change, path_edit, row


class Pages:
    def __init__(self) -> None:
        self.project_edit = path_edit(
            _("A project, or a benchmark's folder as it was downloaded."), _("Choose the labelled cases to work with")
        )
        self._offered_project, self._follows_run = "", True
        self.benchmark = BenchmarkForm(self._project, self.watch)
        self.training = TrainingForm(self._project, self.watch)
        self.evaluation = EvaluationForm(self._project, self._show_evaluation)
        self.results = ResultsBox(Viewer(slicer.mrmlScene))
        self.runs = RunsBox(self._project, self._show_run_results)
        self._pages: tuple[Any, ...] = self.benchmark, self.training, self.evaluation, self.runs, self.results
        self.engine_box, self.engine_notice = EngineBox(), Notice()
        titles = _("Benchmark"), _("Train"), _("Evaluate"), _("Runs"), _("Results")
        self.tabs = Tabs(
            *zip(titles, [page.widget for page in self._pages], strict=True), (_("Engine"), self.engine_box.widget)
        )

        project = row(qt.QLabel(_("Project:")), self.project_edit, stretch=self.project_edit)
        self.widget = column(project, self.engine_notice.widget, self.tabs.widget)
        self.widget.layout().setStretchFactor(self.tabs.widget, 1)
        on_change([self.project_edit], self._on_project)
        self.tabs.widget.connect("currentChanged(int)", lambda _index: self._update())

    @property
    def choices(self) -> dict[str, qt.QWidget]:
        """By their names in the parameter node. A benchmark comes before its method, since it lists the methods."""
        benchmark, training = self.benchmark, self.training
        return {
            "Benchmark": benchmark.benchmark_selector,
            "Method": benchmark.method_selector,
            "BenchmarkPreset": benchmark.preset_selector,
            "BenchmarkEpochs": benchmark.epochs_box,
            "Rounds": benchmark.rounds_box,
            "Seed": benchmark.seed_box,
            "BenchmarkTolerance": benchmark.tolerance_box,
            "TrainingPreset": training.preset_selector,
            "TrainingEpochs": training.epochs_box,
            "EvaluationTolerance": self.evaluation.tolerance_box,
            "Metric": self.results.metric_selector,
        }

    def enter(self) -> None:
        if self.project_edit.currentPath == self._offered_project:  # One that was chosen here stays.
            self.project_edit.currentPath = get_setting(PROJECT)
            self._offered_project = self.project_edit.currentPath
        is_first_look = self.runs.watcher.folder is None
        self.runs.enter()
        if is_first_look and self.runs.watcher.folder and Launch(self.runs.watcher.folder).is_running:
            self.tabs.show(self.runs.widget)
        self.training.list_models()
        self.evaluation.list_choices()
        self._offer_full_engine()
        self._update()

    def exit(self) -> None:
        self.runs.timer.stop()
        self.results.close_case()  # In an editor, someone could take its scan for the one that they are drawing on.

    def shut_down(self) -> None:
        """The runs go on."""
        self.exit()
        for page in self._pages:
            page.job_view.shut_down()
        self.engine_box.shut_down()

    def watch(self, folder: Path) -> None:
        self._follows_run = True
        self.runs.watch(folder)
        self.tabs.show(self.runs.widget)

    def _project(self) -> str:
        return str(self.project_edit.currentPath)

    def _offer_full_engine(self) -> None:
        def set_up() -> None:
            self.engine_notice.clear()
            self.tabs.show(self.engine_box.widget)
            self.engine_box.full_button.click()

        engine = current_engine()
        if (engine.is_set_up and not is_light(engine)) or self.engine_box.job_view.busy:
            self.engine_notice.clear()
        else:
            offer = Remedy(_("Set up full engine (up to 3 GB)"), self.engine_box.full_button.toolTip, set_up)
            self.engine_notice.announce(_("Benchmarks and training need the full engine. Evaluate does not."), [offer])

    def _on_project(self) -> None:
        for page in (self.benchmark, self.training):
            page.job_view.forget_outcome()
        self.evaluation.list_choices()
        self._update()

    def _update(self) -> None:
        for page in self._pages:
            page.update()
        self.engine_box.refresh()

    def _show_evaluation(self, results: Results) -> None:
        self._follows_run = False
        self.results.show(results)
        self.tabs.show(self.results.widget)

    def _show_run_results(self, results: Results, is_asked_for: bool) -> None:
        self._follows_run |= is_asked_for
        if self._follows_run:
            self.results.show(results)
        if is_asked_for:
            self.tabs.show(self.results.widget)
