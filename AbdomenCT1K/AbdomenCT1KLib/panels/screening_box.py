"""Starting and watching a screening, and its list of findings."""

from dataclasses import replace
from pathlib import Path

import qt
from slicer.i18n import tr as _

from abdomenct.screening.findings import Finding
from abdomenct.screening.folder import FIVE_FOLD, REPORT_FILE
from abdomenct.screening.requests import ScreenRequest
from abdomenct.training.presets import PRESETS
from AbdomenCT1KLib.logic.path_fields import optional_path
from AbdomenCT1KLib.logic.screening import DEPTHS, FROM_DRAFTING_MODEL, at_depth, depth_in, start_screening
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels import dialogs
from AbdomenCT1KLib.panels import widgets as ui
from AbdomenCT1KLib.panels.actions import Actions
from AbdomenCT1KLib.panels.job_view import JobView
from AbdomenCT1KLib.panels.notice import Notice
from AbdomenCT1KLib.panels.paging import expanding
from AbdomenCT1KLib.panels.remedies import for_drafting_model
from AbdomenCT1KLib.panels.settings import current_engine, draft_settings

_MOST_ROWS = 500


class ScreeningBox:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._project: Path | None = None
        self._screened: ScreenRequest | None = None
        self._listed: list[Finding] = []
        self.job_view = JobView(self.update, on_result=self._follow)
        depths = _("Checks only"), _("Compare with the drafting model"), _("Five-fold cross-validation")
        tip = _("Checks take seconds a case. Cross-validation trains five models, and finds the most.")
        self.depth_selector = ui.selector(tip, zip(depths, DEPTHS, strict=True))
        self.preset_selector = ui.selector(
            _("Default: as this screening began, or what suits the computer and the project."),
            [
                (_("Default training"), ""),
                *((_("From scratch: {preset}").format(preset=name), name) for name in PRESETS),
                (_("From the drafting model"), FROM_DRAFTING_MODEL),
            ],
        )
        self.retrain_box = ui.check_box(_("Retrain"), _("Train the folds again, on the labels as they are now."))
        self.folder_edit = ui.path_edit(_("For the findings. Choose an earlier screening's to resume it."))
        self.start_button = ui.main_button(_("Screen"), _("Start, resume, or rescore what has changed."), self._start)
        self.show_button = ui.button(_("Show"), _("List the findings in that folder."), self._show_findings)
        self.command = ui.CommandLine()
        self.count_label = ui.text_label()
        self.list = qt.QListWidget()
        self.list.toolTip = _("The most suspect first. Double-click one to open it.")
        self.list.wordWrap = self.list.alternatingRowColors = True
        self.list.spacing = 3
        self.list.resizeMode, self.list.textElideMode = qt.QListView.Adjust, qt.Qt.ElideNone
        self.list.verticalScrollMode = qt.QAbstractItemView.ScrollPerPixel
        self.list.horizontalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOff
        ui.take_spare_height(self.list, least_lines=4)
        self.problem = Notice()
        self.all_box = ui.check_box(_("All labels"), _("Also those that look fine or are marked as right."))
        self.report_button = ui.button(_("Report"), _("As of the last time Screen ran."), self._open_report)
        self.open_button = ui.button(_("Open"), _("The selected one, or else the next."), self._open)

        self.more = ui.more_group(
            _("Folder and command"),
            (_("Folder:"), ui.row(self.folder_edit, self.show_button, stretch=self.folder_edit)),
            (_("Command:"), self.command.edit),
        )
        self._training = ui.column(ui.row(self.preset_selector, self.retrain_box, stretch=self.preset_selector))
        self.widget = ui.column(
            ui.row(self.depth_selector, self.start_button, stretch=self.depth_selector),
            *(self._training, self.job_view.widget, self.problem.widget),
            ui.row(self.count_label, self.all_box, self.report_button, self.open_button, stretch=self.count_label),
            *(self.list, self.more),
        )
        expanding(self.widget).layout().setStretchFactor(self.list, 1)
        self.widget.layout().addStretch(0)
        ui.on_change([self.depth_selector, self.preset_selector, self.folder_edit], self.job_view.forget_outcome)
        ui.on_change([self.depth_selector, self.preset_selector, self.retrain_box, self.all_box], self.update)
        self.folder_edit.connect("currentPathChanged(QString)", lambda _path: self._on_folder())
        self.list.connect("itemActivated(QListWidgetItem*)", lambda _item: self._open())
        actions.listeners.append(lambda _name: self.update())
        self.update()

    def update(self) -> None:
        worklist, queue = self._actions.workspace.worklist, self._actions.queue
        if worklist is None:
            return
        if worklist.project.folder != self._project:
            self._project = worklist.project.folder
            self.folder_edit.currentPath = str(self._project / "screening")
        self.command.show(lambda: self._request().arguments)
        self.start_button.enabled = self.depth_selector.enabled = not self.job_view.busy
        self._training.visible = self.depth_selector.currentData == FIVE_FOLD
        for part in (self.list, self.all_box, self.report_button, self.open_button):
            part.visible = queue is not None
        self.problem.follow(queue.problem if queue else "")
        if queue is None:
            self.count_label.text = _("Press Screen to rank the submitted and approved labels, the most suspect first.")
        else:
            counts = _("Suspect: {suspect} of {all}.").format(suspect=len(queue.suspect), all=len(queue.findings))
            if waiting := queue.screening.unpredicted_count:
                counts += " " + _("Cases with no prediction yet: {count}.").format(count=waiting)
            if problems := queue.screening.problems:
                counts += " " + _("Not screened: {cases}.").format(cases=", ".join(sorted(problems)[:5]))
            reading = _("Reading the findings") if queue.is_rescoring and not queue.findings else ""
            ui.show_text(self.count_label, reading or counts)
            self._fill((queue.findings if self.all_box.checked else queue.suspect)[:_MOST_ROWS])
            self.report_button.enabled = (queue.screening.folder / REPORT_FILE).exists()
            self.open_button.enabled = bool(self._listed)

    def _on_folder(self) -> None:
        if depth := self._project and depth_in(Path(self._request().output)):  # So that Screen resumes it.
            self.depth_selector.currentIndex = DEPTHS.index(depth)
        self.update()

    def _fill(self, findings: list[Finding]) -> None:
        if findings != self._listed:
            self._listed = findings
            self.list.clear()
            self.list.addItems([_describe(finding) for finding in findings])

    def _request(self) -> ScreenRequest:
        assert self._project  # The box cannot be opened without one.
        depth, preset = self.depth_selector.currentData, self.preset_selector.currentData or None
        output = optional_path(self.folder_edit.currentPath) or self._project / "screening"
        request = ScreenRequest(self._project, output, preset=preset, retrain=self.retrain_box.checked)
        return at_depth(request, depth, draft_settings())

    def _start(self) -> None:
        request = self._request()

        def start() -> None:
            self._screened = request
            self.retrain_box.checked = False  # Pressing again must resume, not begin anew.
            self.job_view.run(
                lambda: start_screening(request, current_engine()),
                lambda _job: self._follow(),
                again=self._start,
                remedies=lambda cause: for_drafting_model(cause, self.job_view, self._start),
            )

        def confirm(estimate: AsyncJob) -> None:
            costs = [result for result in estimate.results if "trainings" in result]
            if estimate.state != "cancelled" and costs:
                with self._actions.acting():
                    if costs[0]["trainings"]:
                        dialogs.ask(costs[0]["message"], [_("Start")])
                    start()

        if self.depth_selector.currentData == FIVE_FOLD:
            self.job_view.run(
                lambda: start_screening(replace(request, dry_run=True), current_engine()), confirm, again=self._start
            )
        else:
            start()

    def _show_findings(self) -> None:
        self._actions.open_queue(Path(self._request().output))

    def _follow(self) -> None:
        if self._screened and self._screened.project == self._project and depth_in(Path(self._screened.output)):
            self._actions.open_queue(Path(self._screened.output))

    def _open(self) -> None:
        if self.list.selectedItems():
            self._actions.open_finding(self._listed[self.list.currentRow])
        else:
            self._actions.open_next_finding()

    def _open_report(self) -> None:
        if queue := self._actions.queue:
            qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(queue.screening.folder / REPORT_FILE)))


def _describe(finding: Finding) -> str:
    scores = (("DSC", finding.dsc), ("NSD", finding.nsd))
    agreement = "".join(f", {name} {value:.2f}" for name, value in scores if value is not None)
    reason = _("Marked as right.") if finding.is_marked_right else finding.reason
    heading = _("{case}, {organ}: score {score:.2f}").format(
        case=finding.case, organ=finding.organ.name, score=finding.score
    )
    return ui.breakable(f"{heading}{agreement}\n{reason}".strip())
