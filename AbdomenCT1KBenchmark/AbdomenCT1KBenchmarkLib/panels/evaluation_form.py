"""Scoring two folders against each other, or models on a project."""

from collections.abc import Callable

from slicer.i18n import tr as _

from abdomenct.core.evaluation.lesions import LESION_IOU
from abdomenct.core.scheme import DEFAULT_SCHEME
from abdomenct.evaluating.requests import EvaluateRequest
from abdomenct.project.project import open_project
from AbdomenCT1KBenchmarkLib.logic.evaluating import evaluation_results, has_scored, models_and_splits, start_evaluation
from AbdomenCT1KBenchmarkLib.logic.requests import completed, lesion_labels
from AbdomenCT1KBenchmarkLib.logic.results import Results
from AbdomenCT1KBenchmarkLib.panels import fields
from AbdomenCT1KLib.logic.error_reporting import reported_to
from AbdomenCT1KLib.logic.path_fields import project_path
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels import widgets as ui
from AbdomenCT1KLib.panels.job_view import JobView
from AbdomenCT1KLib.panels.settings import current_engine
from AbdomenCT1KLib.panels.widgets import CommandLine, line_edit, path_edit


class EvaluationForm:
    def __init__(self, project: Callable[[], str], show: Callable[[Results], None]) -> None:
        self._project, self._show = project, show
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
            "output": path_edit(_("For the tables and the report."), _("Beside the prediction, or in the project")),
        }
        self.words = {
            "scheme": line_edit(_("A label scheme's name or file."), DEFAULT_SCHEME),
            "organs": line_edit(_("Score only these, as in liver,spleen."), _("All")),
            "reference_labels": line_edit(values_tip, _("The scheme's")),
            "prediction_labels": line_edit(values_tip, _("The scheme's")),
        }
        kinds = [(_("Label files"), ""), (_("Models, on the project"), "models")]
        self.kind_selector = ui.selector(_("Models are scored against the project's finished labels."), kinds)
        self.model_selectors = [ui.selector(_("A model's name or folder.")) for _index in range(2)]
        for selector, placeholder in zip(self.model_selectors, (_("Choose one"), _("Optional")), strict=True):
            selector.editable = True
            selector.lineEdit().placeholderText = placeholder
        self.split_selector = ui.selector(_("The cases to score on. 'held-out' are those that trainings spared."))
        self.tolerance_box, self.command = fields.tolerance_box(), CommandLine()
        self.lesion_iou_box = fields.lesion_iou_box()
        self.start_button = ui.main_button(_("Evaluate"), _("Models and the report need the engine."), self._start)

        paths = [_("Reference:"), _("Prediction:"), _("Scans:"), _("Cases table:"), _("Folder:")]
        words = [_("Scheme:"), _("Organs:"), _("Reference's values:"), _("Prediction's values:")]
        edits = [*self.edits.values(), *self.words.values()]
        rows = list(zip(paths + words, edits, strict=True))
        self.more = ui.more_group(
            _("More"),
            *rows[3:],
            (_("NSD within:"), self.tolerance_box),
            (_("Lesion IoU:"), self.lesion_iou_box),
            (_("Command:"), self.command.edit),
        )
        self._files_form = ui.form(*rows[:3])
        selectors = [*self.model_selectors, self.split_selector]
        self._models_form = ui.form(*zip([_("Model:"), _("Beside:"), _("Split:")], selectors, strict=True))
        start = fields.even_row(self.kind_selector, self.start_button)
        self.widget = ui.column(self._files_form, self._models_form, start, self.job_view.widget, self.more)
        chosen = [*edits, *selectors, self.kind_selector, self.tolerance_box, self.lesion_iou_box]
        ui.on_change(chosen, self.update, self.job_view.forget_outcome)
        ui.on_change([self.kind_selector], self.list_choices)
        self._models_form.hide()
        fields.show_row(self.lesion_iou_box, False)

    @property
    def request(self) -> EvaluateRequest:
        if self.kind_selector.currentData:
            return self._project_request
        typed = {name: edit.currentPath for name, edit in self.edits.items()}
        typed |= {name: edit.text for name, edit in self.words.items()}
        typed |= {name: [typed[name]] for name in ("predictions", "organs", "prediction_labels")}
        return completed(EvaluateRequest(**typed, tolerance=self.tolerance_box.value, lesion_iou=self._lesion_iou))

    @property
    def _lesion_iou(self) -> float:
        return LESION_IOU if self.lesion_iou_box.isHidden() else float(self.lesion_iou_box.value)

    @property
    def _project_request(self) -> EvaluateRequest:
        """The model beside comes first, since differences are from the first."""
        typed = EvaluateRequest(
            open_project(project_path(self._project())).folder,
            [selector.currentText for selector in reversed(self.model_selectors)],
            self.edits["output"].currentPath,
            self.tolerance_box.value,
            organs=[self.words["organs"].text],
            split=self.split_selector.currentText,
            lesion_iou=self._lesion_iou,
        )
        return completed(typed)

    def list_choices(self) -> None:
        """Only while they are shown, since finding the splits reads every case's record."""
        if not self.kind_selector.currentData:
            return
        models, splits = list[str](), list[str]()
        with reported_to(lambda _message: None):  # The command's field says what is wrong with the project.
            models, splits = models_and_splits(self._project())
        for selector, names in zip((*self.model_selectors, self.split_selector), (models, models, splits), strict=True):
            ui.refill(selector, ["", *names] if selector.editable else names)

    def update(self) -> None:
        on_project = bool(self.kind_selector.currentData)
        self._files_form.visible, self._models_form.visible = not on_project, on_project
        for edit in (self.edits["cases"], *(edit for name, edit in self.words.items() if name != "organs")):
            edit.enabled = not on_project
        lesions = lesion_labels(self._project()) if on_project else lesion_labels(scheme=self.words["scheme"].text)
        fields.show_row(self.lesion_iou_box, bool(lesions))
        self.start_button.enabled = not self.job_view.busy
        self.command.show(lambda: self.request.arguments)

    def _start(self) -> None:
        def show(job: AsyncJob) -> None:
            if has_scored(job):
                self._show(evaluation_results(request, job.warnings))

        with reported_to(self.job_view.show_error):
            request = self.request
            self.job_view.run(lambda: start_evaluation(request, current_engine()), show, again=self._start)
