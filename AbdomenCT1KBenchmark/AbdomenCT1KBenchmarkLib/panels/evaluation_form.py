"""Scoring two folders against each other."""

from collections.abc import Callable

from slicer.i18n import tr as _

from abdomenct.core.scheme import DEFAULT_SCHEME
from abdomenct.reports.requests import EvaluateRequest
from AbdomenCT1KBenchmarkLib.logic.evaluating import evaluation_results, has_scored, start_evaluation
from AbdomenCT1KBenchmarkLib.logic.requests import completed
from AbdomenCT1KBenchmarkLib.logic.results import Results
from AbdomenCT1KBenchmarkLib.panels import fields
from AbdomenCT1KLib.logic.error_reporting import reported_to
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels import widgets as ui
from AbdomenCT1KLib.panels.job_view import JobView
from AbdomenCT1KLib.panels.settings import current_engine
from AbdomenCT1KLib.panels.widgets import CommandLine, line_edit, path_edit


class EvaluationForm:
    def __init__(self, show: Callable[[Results], None]) -> None:
        self._show = show
        self.job_view = JobView(self.update)
        values_tip = _("What the values mean: totalsegmentator, a scheme, or a list such as 1=kidney,2=kidney.")
        self.edits = {
            "reference": path_edit(_("A folder of label files."), _("The folder of the ground truth")),
            "predictions": path_edit(
                _("A folder of label files, named as the references are."), _("The folder of labels to score")
            ),
            "scans": path_edit(_("To see the labels on their scans."), _("Optional")),
            "cases": path_edit(
                _("Its column annotated_organs says which organs each reference has."),
                _("Optional CSV with a 'case' column"),
                folder=False,
            ),
            "output": path_edit(_("For the tables and the report."), _("Beside the prediction")),
        }
        self.words = {
            "scheme": line_edit(_("A label scheme's name or file."), DEFAULT_SCHEME),
            "organs": line_edit(_("Score only these, as in liver,spleen."), _("All")),
            "reference_labels": line_edit(values_tip, _("The scheme's")),
            "prediction_labels": line_edit(values_tip, _("The scheme's")),
        }
        self.tolerance_box, self.command = fields.tolerance_box(), CommandLine()
        self.start_button = ui.main_button(_("Evaluate"), _("Only the report needs the engine."), self._start)

        paths = [_("Reference:"), _("Prediction:"), _("Scans:"), _("Cases table:"), _("Folder:")]
        words = [_("Scheme:"), _("Organs:"), _("Reference's values:"), _("Prediction's values:")]
        edits = [*self.edits.values(), *self.words.values()]
        rows = list(zip(paths + words, edits, strict=True))
        self.more = ui.more_group(
            _("More"), *rows[3:], (_("NSD within:"), self.tolerance_box), (_("Command:"), self.command.edit)
        )
        self.widget = ui.column(ui.form(*rows[:3]), self.start_button, self.job_view.widget, self.more)
        ui.on_change([*edits, self.tolerance_box], self.update, self.job_view.forget_outcome)

    @property
    def request(self) -> EvaluateRequest:
        typed = {name: edit.currentPath for name, edit in self.edits.items()}
        typed |= {name: edit.text for name, edit in self.words.items()}
        typed |= {name: [typed[name]] for name in ("predictions", "organs", "prediction_labels")}
        return completed(EvaluateRequest(**typed, tolerance=self.tolerance_box.value))

    def update(self) -> None:
        self.start_button.enabled = not self.job_view.busy
        self.command.show(lambda: self.request.arguments)

    def _start(self) -> None:
        def show(job: AsyncJob) -> None:
            if has_scored(job):
                self._show(evaluation_results(request, job.warnings))

        with reported_to(self.job_view.show_error):
            request = self.request
            self.job_view.run(lambda: start_evaluation(request, current_engine()), show, again=self._start)
