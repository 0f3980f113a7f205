"""Choosing a volume and a model, and drafting."""

from collections.abc import Callable
from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from abdomenct.inference.requests import DraftSettings
from abdomenct.models.catalogue import NO_LOCATOR
from abdomenct.models.store import list_models
from AbdomenCT1KLib.logic.scene import Node, volume_of
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels import widgets as ui
from AbdomenCT1KLib.panels.actions import Actions
from AbdomenCT1KLib.panels.job_view import JobView
from AbdomenCT1KLib.panels.settings import DEVICE, LOCATOR, MODEL, current_engine, draft_settings, set_setting
from AbdomenCT1KLib.panels.views import show_organs
from AbdomenCT1KSegmentLib.logic import drafting


class DraftBox:
    def __init__(self, actions: Actions, edit: Callable[[Node, Node], None]) -> None:
        self._actions, self._edit = actions, edit
        self._session: object = None
        self._awaits_draft = False
        self.widget = ui.section(_("Draft"))
        self.volume_selector = slicer.qMRMLNodeComboBox()
        self.volume_selector.nodeTypes = ["vtkMRMLScalarVolumeNode"]
        self.volume_selector.showChildNodeTypes = False  # Label maps are a kind of scalar volume.
        self.volume_selector.addEnabled = self.volume_selector.removeEnabled = False
        self.volume_selector.setMRMLScene(slicer.mrmlScene)
        self.volume_selector.toolTip = _("Any loaded CT. While a project's case is open, it is that case's.")
        tip = _("A CT's file, or any slice of a DICOM series. It also opens files that Add Data cannot.")
        self.open_button = ui.button(_("Open..."), tip, self._browse)
        self.model_selector = ui.selector(_("A model that is not installed is downloaded at its first use."))
        self.model_label = ui.text_label()
        self.segment_button = ui.button(_("Segment"), _("Draft the organs. Check every label."), self._segment)
        self.segment_button.minimumHeight = 32
        self.job_view = JobView(self.update)
        self.volumes_label = ui.text_label()
        self.locator_selector = ui.selector(
            _("The coarse model that finds the organs, so that the model runs only there.")
        )
        self.device_selector, self.command = ui.device_selector(), ui.CommandLine()
        self.orientation_selector = ui.selector(
            _("What to believe where the anatomy contradicts the scan's header. It holds for this scan only."),
            [
                (_("check the header"), ""),
                (_("auto: as the anatomy shows"), "auto"),
                (_("header: it is right, as in situs inversus"), "header"),
            ],
        )
        tip = _("Remove small disconnected components of the organs. Lesions always stay.")
        self.postprocessing_box = ui.check_box(_("Post-processing"), tip, checked=True)

        tip = _("A model's zip that was downloaded elsewhere, or plans.json in the folder of one that you trained.")
        self.new_model_edit = ui.path_edit(tip, _("Its zip or plans.json"), folder=False)
        self.new_name_edit = ui.line_edit(_("What the list will call it."), _("Name, if any"))
        self.add_model_button = ui.button(_("Add"), _("Install a copy of the model, and choose it."), self._add_model)

        self.advanced_group, advanced_form = ui.more_group(_("Advanced"))
        advanced_form.addRow(_("Orientation:"), self.orientation_selector)
        advanced_form.addRow("", self.postprocessing_box)
        advanced_form.addRow(_("Locator:"), self.locator_selector)
        advanced_form.addRow(_("Device:"), self.device_selector)
        advanced_form.addRow(_("Command:"), self.command.edit)
        advanced_form.addRow(_("New model:"), self.new_model_edit)
        advanced_form.addRow("", ui.row(self.new_name_edit, self.add_model_button))
        form = qt.QFormLayout(self.widget)
        form.addRow(_("CT:"), ui.row(self.volume_selector, self.open_button, stretch=self.volume_selector))
        form.addRow(_("Model:"), self.model_selector)
        for part in (self.model_label, self.segment_button, self.job_view.widget, self.volumes_label):
            form.addRow(part)
        form.addRow(self.advanced_group)

        self.refresh_models()
        self.volume_selector.connect("currentNodeChanged(vtkMRMLNode*)", self._on_volume_changed)
        # The selector follows its text, and so says nothing when the next volume has the same name.
        self.volume_selector.findChild(qt.QComboBox).connect("currentIndexChanged(int)", self._on_volume_changed)
        ui.on_change([self.model_selector, self.locator_selector, self.device_selector], self._on_choice)
        ui.on_change([self.orientation_selector, self.postprocessing_box], self.update)
        actions.listeners.append(lambda _name: self._follow_case())
        self._follow_case()

    @property
    def settings(self) -> DraftSettings:
        return DraftSettings(
            model=self.model_selector.currentData or "",
            locator=self.locator_selector.currentData or None,
            device=self.device_selector.currentText,
            orientation=self.orientation_selector.currentData or None,
            postprocessing=self.postprocessing_box.checked,
        )

    def refresh_models(self) -> None:
        chosen = draft_settings()
        self._listing = True
        self.model_selector.clear()
        for index, model in enumerate(drafting.models()):
            download = _("{name} ({size} MB download)").format(name=model.name, size=model.download_mb)
            self.model_selector.addItem(model.name if model.installed else download, model.name)
            self.model_selector.setItemData(index, model.description, qt.Qt.StatusTipRole)
        self.model_selector.currentIndex = max(0, self.model_selector.findData(chosen.model))
        self.locator_selector.clear()
        self.locator_selector.addItem(_("to suit the model"), "")
        for name in (*(model.name for model in list_models()), NO_LOCATOR):
            self.locator_selector.addItem(name, name)
        self.locator_selector.currentIndex = max(0, self.locator_selector.findData(chosen.locator or ""))
        self.device_selector.currentText = chosen.device
        self._listing = False
        self.update()

    def update(self) -> None:
        volume_node, idle = self.volume_selector.currentNode(), not self.job_view.busy
        self.segment_button.enabled = idle and volume_node is not None
        session = self._actions.workspace.session
        self.volume_selector.enabled = self.open_button.enabled = idle and session is None
        self.model_selector.enabled = self.add_model_button.enabled = idle
        self.volumes_label.visible = idle and bool(self.volumes_label.text)
        self.model_label.text = (
            self.model_selector.itemData(self.model_selector.currentIndex, qt.Qt.StatusTipRole) or ""
        )
        self.command.show(lambda: drafting.shell_arguments(volume_node, self.settings, session))

    def open_scan(self, path: str) -> None:
        def show(job: AsyncJob) -> None:
            if job.state == "done":
                self._edit(None, None)  # The editor would bring back the last scan and its labels.
                self.volume_selector.setCurrentNode(job.value)
                show_organs(job.value)

        self.job_view.run(lambda: drafting.start_reading(slicer.mrmlScene, Path(path)), show)

    def _browse(self) -> None:
        if path := qt.QFileDialog.getOpenFileName(self.widget, _("Open a CT")):
            self.open_scan(path)

    def _add_model(self) -> None:
        def choose(job: AsyncJob) -> None:
            if job.state == "done":
                set_setting(MODEL, job.results[-1]["name"])
                self.refresh_models()
                self.job_view.say("\n".join([job.results[-1]["message"], *job.warnings]))

        chosen = self.new_model_edit.currentPath, self.new_name_edit.text
        self.job_view.run(lambda: drafting.start_adding_model(*chosen, current_engine()), choose)

    def _on_volume_changed(self, _chosen: object) -> None:
        self.volumes_label.text = ""  # They were another scan's.
        self.orientation_selector.currentIndex = 0
        self.update()

    def _on_choice(self) -> None:
        if not self._listing:
            chosen = self.settings
            for key, value in ((MODEL, chosen.model), (LOCATOR, chosen.locator), (DEVICE, chosen.device)):
                set_setting(key, str(value or ""))
            self.update()

    def _follow_case(self) -> None:
        session = self._actions.workspace.session
        if session and session.revision and self._awaits_draft and not self.job_view.busy:
            self.widget.collapsed, self._awaits_draft = True, False
        if session is not self._session:
            self._session, self._awaits_draft = session, bool(session and not session.revision)
            self.job_view.cancel()  # Its draft was for another scan.
            self.job_view.say("")
            self.orientation_selector.currentIndex = 0
            if session:
                self.volume_selector.setCurrentNode(session.nodes.volume_node)
            self.widget.collapsed = bool(session and session.revision)
            self.update()

    def _segment(self) -> None:
        volume_node, session = self.volume_selector.currentNode(), self._actions.workspace.session
        self.volumes_label.text = ""

        def start() -> AsyncJob:
            if session:
                return drafting.start_case_draft(session, self.settings, current_engine())
            return drafting.start_draft(volume_node, self.settings, current_engine())

        self.job_view.run(start, self._show_draft)

    def _show_draft(self, job: AsyncJob) -> None:
        model = self.settings.model
        self.refresh_models()  # The model may have been downloaded.
        if job.state == "done":
            volume_node = volume_of(job.value)
            self.volume_selector.setCurrentNode(volume_node)
            volumes = ", ".join(
                _("{organ} {ml:.0f} ml").format(organ=name, ml=ml) for name, ml in job.results[-1]["volumes_ml"].items()
            )
            drafted = _("Drafted by {model}: {volumes}").format(model=model, volumes=volumes)
            self.volumes_label.text = "\n".join(filter(None, [drafted, job.results[-1]["notes"]]))
            self._edit(volume_node, job.value)
            show_organs(volume_node, job.value)
        elif job.state == "failed":
            self.advanced_group.collapsed = False  # It holds the remedies: the orientation, the device, another model.
