"""Starting the training of a single model."""

from collections.abc import Callable
from pathlib import Path

import qt
from slicer.i18n import tr as _

from abdomenct.models.store import list_models
from abdomenct.training.requests import TrainRequest
from AbdomenCT1KBenchmarkLib.logic.requests import completed, lesion_labels
from AbdomenCT1KBenchmarkLib.panels import fields
from AbdomenCT1KLib.logic.detached import start_run
from AbdomenCT1KLib.panels import widgets as ui
from AbdomenCT1KLib.panels.job_view import JobView
from AbdomenCT1KLib.panels.settings import current_engine
from AbdomenCT1KLib.panels.widgets import CommandLine, device_selector, on_change, path_edit, selector


def _model_selector(tool_tip: str, when_empty: str) -> qt.QComboBox:
    made = selector(tool_tip)
    made.editable = True
    made.lineEdit().placeholderText = when_empty
    return made


class TrainingForm:
    def __init__(self, project: Callable[[], str], watch: Callable[[Path], None]) -> None:
        self._project, self._watch = project, watch
        self.job_view = JobView(self.update)
        self.preset_selector, self.epochs_box = fields.preset_selector(), fields.epochs_box()
        self.start_selector = _model_selector(
            _("A model's name or folder. It is fine-tuned, by default for a time that suits the cases."),
            _("None: train from scratch"),
        )
        self.teacher_selector = _model_selector(
            _("A model's name or folder. A small network then learns its labels."),
            _("None: learn the project's labels"),
        )
        hold_out_tip = _("Patients who validate the model, and do not train it. With 0, all of them train.")
        self.hold_out_box = fields.count_box(hold_out_tip, _("Patients:"), _("Default"))
        self.hold_out_box.minimum, self.hold_out_box.value = -1, -1
        self.uncertain_box = ui.check_box(_("Learn as lesions"), _("Otherwise they teach only where their organs are."))
        self.device_selector = device_selector()
        self.output_edit = path_edit(_("A new folder for the model."), _("model, in the project"))
        self.command = CommandLine()
        self.start_button = ui.main_button(
            _("Train"), _("On the finished cases. It goes on if Slicer quits."), self._start
        )

        form = ui.form(
            (_("Start from:"), self.start_selector),
            (_("Preset:"), fields.even_row(self.preset_selector, self.epochs_box)),
        )
        self.more = ui.more_group(
            _("More"),
            (_("Teacher:"), self.teacher_selector),
            (_("Hold out:"), self.hold_out_box),
            (_("Uncertain:"), self.uncertain_box),
            (_("Device:"), self.device_selector),
            (_("Folder:"), self.output_edit),
            (_("Command:"), self.command.edit),
        )
        hint = ui.text_label(_("Trains a model on the project's submitted and approved cases."))
        self.widget = ui.column(hint, form, self.start_button, self.job_view.widget, self.more)
        models = self.start_selector, self.teacher_selector
        chosen = *models, self.preset_selector, self.epochs_box, self.device_selector, self.output_edit
        on_change([*chosen, self.hold_out_box, self.uncertain_box], self.update, self.job_view.forget_outcome)
        fields.show_row(self.uncertain_box, False)

    @property
    def request(self) -> TrainRequest:
        typed = TrainRequest(
            self._project(),
            self.output_edit.currentPath,
            self.preset_selector.currentData,
            self.epochs_box.value or None,
            start=self.start_selector.currentText,
            teacher=self.teacher_selector.currentText,
            device=self.device_selector.currentData,
            hold_out=self.hold_out_box.value if self.hold_out_box.value >= 0 else None,
            include_uncertain=self.uncertain_box.checked and not self.uncertain_box.isHidden(),
        )
        return completed(typed)

    def list_models(self) -> None:
        names = ["", *(model.name for model in list_models())]
        for model_selector in (self.start_selector, self.teacher_selector):
            ui.refill(model_selector, names)

    def update(self) -> None:
        self.start_button.enabled = not self.job_view.busy
        fields.show_row(self.uncertain_box, any(label.uncertain_of for label in lesion_labels(self._project())))
        self.command.show(lambda: self.request.arguments)

    def _start(self) -> None:
        self.job_view.run(
            lambda: start_run(Path(self.request.output), self.request.arguments, current_engine()),
            lambda job: self._watch(job.value) if job.value else None,
        )
