"""Choosing a benchmark, seeing its plan and starting it."""

from collections.abc import Callable
from pathlib import Path

import qt
from slicer.i18n import tr as _

from abdomenct.benchmarks.catalogue import BENCHMARKS, PAPER_SETTINGS
from AbdomenCT1KBenchmarkLib.logic.starting import BenchmarkRequest, Plan, has_rounds, start_run
from AbdomenCT1KBenchmarkLib.panels import fields
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels.job_view import JobView
from AbdomenCT1KLib.panels.settings import current_engine, get_setting, set_setting
from AbdomenCT1KLib.panels.widgets import (
    CommandLine,
    button,
    check_box,
    device_selector,
    line_edit,
    more_group,
    on_change,
    path_edit,
    row,
    selector,
    text_label,
    text_view,
)

_SLURM_OPTIONS, _FROM_FILE = "SlurmOptions", "file"


class BenchmarkForm:
    def __init__(self, project: Callable[[], str], watch: Callable[[Path], None]) -> None:
        self._project, self._watch = project, watch
        self._planned: BenchmarkRequest | None = None
        self.job_view = JobView(self.update)
        self.benchmark_selector = selector(
            _("The paper's benchmarks."), [(it.title, name) for name, it in BENCHMARKS.items()]
        )
        self.method_selector = selector(_("Methods that run in one folder share its table."))
        self.method_label = text_label()
        self.method_label.maximumHeight = 2 * self.method_label.fontMetrics().lineSpacing() + 2
        self.preset_selector, self.epochs_box = fields.preset_selector(), fields.epochs_box()
        self.roles_selector = selector(
            _("Which cases train and which test. The plan lists them."),
            [
                (_("By split and source"), ""),
                (_("The paper's subtasks"), PAPER_SETTINGS),
                (_("From a file"), _FROM_FILE),
            ],
        )
        self.settings_edit = path_edit(_("A settings file."), folder=False)
        self.output_edit = path_edit(_("The run's folder."), _("benchmarks, in the project"))
        self.predictions_edit = path_edit(_("Your own method's labels of the test cases."), _("None"))
        self.rounds_box = fields.count_box(_("Of pseudo-labelling."), _("Rounds:"), _("Usual rounds"))
        self.seed_box = fields.count_box(_("Of the trainings and of drawn cases."), _("Seed:"))
        self.tolerance_box = fields.tolerance_box()
        self.device_selector = device_selector()
        self.jobs_box = fields.count_box(_("Steps at a time."), _("Jobs:"), _("Usual number of jobs"))
        self.slurm_box = check_box(_("Slurm:"), _("Submit the steps to the cluster that this computer belongs to."))
        self.slurm_edit = line_edit(_("sbatch's long options."), "partition=gpu time=4:00:00")
        self.slurm_edit.text = get_setting(_SLURM_OPTIONS)
        self.command = CommandLine()
        self.plan_button = button(_("Plan"), _("List the cases and steps, with time and disk space."), self._plan)
        self.start_button = button(_("Start"), _("It goes on if Slicer quits. No finished step repeats."), self._start)
        self.plan_view = text_view(_("The plan of the benchmark as it is set above."))
        self.plan_view.placeholderText = _("Plan shows the cases, the steps and their cost.")
        self._lay_out()

        on_change([self.benchmark_selector], self._list_methods)
        on_change([self.slurm_edit], lambda: set_setting(_SLURM_OPTIONS, self.slurm_edit.text))
        choices = self.method_selector, self.preset_selector, self.roles_selector, self.device_selector, self.slurm_box
        numbers = self.epochs_box, self.rounds_box, self.seed_box, self.tolerance_box, self.jobs_box
        texts = self.settings_edit, self.output_edit, self.predictions_edit, self.slurm_edit
        on_change([*choices, *numbers, *texts], self.update)
        self._list_methods()

    def _lay_out(self) -> None:
        self.more, more = more_group(_("More"))
        more.addRow(_("Predictions:"), self.predictions_edit)
        more.addRow(_("NSD within:"), fields.even_row(self.tolerance_box, self.seed_box))
        more.addRow(_("Device:"), fields.even_row(self.device_selector, self.jobs_box))
        more.addRow(self.slurm_box, self.slurm_edit)
        form = qt.QFormLayout()
        form.addRow(_("Benchmark:"), fields.even_row(self.benchmark_selector, self.method_selector))
        form.addRow(self.method_label)
        form.addRow(_("Preset:"), fields.even_row(self.preset_selector, self.epochs_box, self.rounds_box))
        form.addRow(_("Cases:"), fields.even_row(self.roles_selector, self.settings_edit))
        form.addRow(_("Folder:"), self.output_edit)
        form.addRow(self.more)
        form.addRow(_("Command:"), self.command.edit)
        form.addRow(row(self.plan_button, self.start_button))
        self.widget = qt.QWidget()
        layout = qt.QVBoxLayout(self.widget)
        layout.addLayout(form)
        layout.addWidget(self.job_view.widget)
        layout.addWidget(self.plan_view, 1)

    @property
    def request(self) -> BenchmarkRequest:
        name, roles = self.benchmark_selector.currentData, self.roles_selector.currentData
        return BenchmarkRequest(
            name,
            self._project(),
            self.output_edit.currentPath,
            self.method_selector.currentData or "",
            self.preset_selector.currentData,
            self.epochs_box.value,
            [self.settings_edit.currentPath if roles == _FROM_FILE else roles] if roles else [],
            list(filter(None, [self.predictions_edit.currentPath])),
            self.rounds_box.value if has_rounds(name) else 0,
            self.seed_box.value,
            self.tolerance_box.value,
            self.device_selector.currentData,
            self.jobs_box.value,
            self.slurm_edit.text if self.slurm_box.checked else None,
        )

    def update(self) -> None:
        request = self.request
        self.method_label.text = f"{request.method}: {BENCHMARKS[request.name].methods.get(request.method)}"
        self.rounds_box.visible = has_rounds(request.name)
        self.settings_edit.visible = self.roles_selector.currentData == _FROM_FILE
        self.slurm_edit.enabled = self.slurm_box.checked
        self.plan_button.enabled = self.start_button.enabled = not self.job_view.busy
        self.command.show(lambda: request.arguments)
        if request != self._planned:
            self.plan_view.clear()

    def _list_methods(self) -> None:
        self.method_selector.clear()
        for method in BENCHMARKS[self.benchmark_selector.currentData].methods:
            self.method_selector.addItem(method, method)

    def _plan(self) -> None:
        request = self._planned = self.request
        self.job_view.run(lambda: request.start_plan(current_engine()), self._show_plan)

    def _show_plan(self, job: AsyncJob) -> None:
        plan = Plan.of(job.results)  # The roles of one that failed often show why.
        self.plan_view.plainText = "\n\n".join(filter(None, map("\n".join, ([plan.estimate], plan.roles, plan.steps))))

    def _start(self) -> None:
        request = self.request
        self.job_view.run(
            lambda: start_run(request.folder, request.arguments, current_engine()),
            lambda job: self._watch(job.value) if job.value else None,
        )
