"""The project's model: improving it, accepting the result, going back, and the chart."""

from collections.abc import Callable
from functools import partial

import qt
import slicer
from slicer.i18n import tr as _

from abdomenct.core.request import Request
from abdomenct.improving.effort import case_efforts
from abdomenct.improving.requests import (
    NO_MODEL,
    AcceptModelRequest,
    ImproveModelRequest,
    RevertModelRequest,
    SetModelRequest,
)
from abdomenct.improving.status import ModelStatus, Stage
from abdomenct.inference.requests import DraftProjectRequest
from abdomenct.models.store import drafting_models
from abdomenct.project.current_model import kept_model_names
from abdomenct.project.project import Project
from abdomenct.training.validation_report import ValidationReport, Verdict, percent
from AbdomenCT1KLib.logic.error_reporting import reported_to
from AbdomenCT1KLib.logic.failures import Failure
from AbdomenCT1KLib.logic.improving import ModelSnapshot, ModelWatcher, start_improving, stop_improving
from AbdomenCT1KLib.logic.work import AsyncJob, ThreadJob
from AbdomenCT1KLib.panels import widgets as ui
from AbdomenCT1KLib.panels.actions import Actions
from AbdomenCT1KLib.panels.effort_chart import EffortChart
from AbdomenCT1KLib.panels.job_view import JobView
from AbdomenCT1KLib.panels.settings import current_engine, draft_settings

_TICK_MS = 200
_NEWS_MS = 15_000


class ImproveBox:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._watcher: ModelWatcher | None = None
        self._shown: ModelSnapshot | None = None
        self._awaits_own_run = False
        self.job_view, self.chart_view = JobView(self._update), JobView(lambda: None)
        self.model_label, self.summary_label = ui.text_label(), ui.text_label()
        tip = _("Fine-tune it on the cases finished since. You can work on meanwhile, and even close Slicer.")
        self.improve_button = ui.main_button(_("Improve the model"), tip, self._improve)
        tip = _("Draft with the new model from now on, and redraft the cases that nobody has touched.")
        self.accept_button = ui.main_button(_("Accept"), tip, self._accept)
        self.back_button = ui.button(_("Go back"), _("To the earlier model and the earlier drafts."), self._go_back)
        self.stop_button = ui.button(_("Stop"), _("It can be resumed."), self._stop)
        self.chart_button = ui.button(_("Chart"), _("Correction time and the drafts' DSC."), self._toggle_chart)
        self.chart_button.checkable = True
        self.progress_bar, self.chart = qt.QProgressBar(), EffortChart()
        self.table = ui.row_table(_("On the held-out patients, in percent, before and after."))
        self.table.verticalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOff

        self.model_selector = ui.selector(_("A model's name or folder. It is copied into the project."))
        self.model_selector.editable = True
        self.set_button = ui.button(_("Set"), _("Make it the current model. No draft changes."), self._set)
        tip = _("With the current model, the cases that nobody has touched and the unlabelled ones.")
        self.redraft_button = ui.button(_("Redraft"), tip, self._redraft)
        self.epochs_box = qt.QSpinBox()
        self.epochs_box.maximum, self.epochs_box.specialValueText = 9999, _("To suit the cases")
        self.epochs_box.toolTip = _("How long the fine-tuning runs.")
        self.command = ui.CommandLine()
        self.more = ui.more_group(
            _("More"),
            (
                _("Model:"),
                ui.row(self.model_selector, self.set_button, self.redraft_button, stretch=self.model_selector),
            ),
            (_("Epochs:"), self.epochs_box),
            (_("Command:"), self.command.edit),
        )
        self._running = ui.column(ui.row(self.progress_bar, self.stop_button))
        self._outcome = ui.column(self._running, self.summary_label, self.table)
        buttons = self.accept_button, self.improve_button, self.back_button, self.chart_button
        self._charted = ui.column(self.chart_view.widget, self.chart)
        self.widget = ui.column(
            self.model_label, ui.row(*buttons), self.job_view.widget, self._outcome, self._charted, self.more
        )
        ui.on_change([self.epochs_box], self._update)
        self._timer = ui.timer(_TICK_MS, self._tick)
        self._timer.start()
        self._update()

    @property
    def status(self) -> ModelStatus | None:
        return self._shown.status if self._shown else None

    def shut_down(self) -> None:
        """The improvement itself goes on."""
        self._timer.stop()
        self.job_view.shut_down()
        self.chart_view.shut_down()

    @property
    def _project(self) -> Project:
        return self._actions.workspace.needed_worklist().project

    def _tick(self) -> None:
        worklist = self._actions.workspace.worklist
        if (worklist and worklist.project) is not (self._watcher and self._watcher.project):
            self._watcher = ModelWatcher(worklist.project) if worklist else None
            self._shown, self._awaits_own_run, self.chart_button.checked = None, False, False
            self.chart_view.cancel()
            self.job_view.forget_outcome()
            self._update()
        if self._watcher and self._watcher.tick(self.widget.visible):
            if self._watcher.snapshot and self._watcher.snapshot != self._shown:
                self._take(self._watcher.snapshot)
            if self._watcher.error:
                self.summary_label.text, self.summary_label.visible, self._shown = self._watcher.error, True, None

    def _take(self, snapshot: ModelSnapshot) -> None:
        before, now, self._shown = self.status, snapshot.status, snapshot
        if before is None or (before.current, before.attempt) != (now.current, now.attempt):
            self._list_models()
            self._actions.follow_model()
        if before and before.stage == Stage.RUNNING and now.stage in (Stage.PROPOSED, Stage.REJECTED):
            slicer.util.showStatusMessage(now.summary, _NEWS_MS)  # For someone who is in another module.
        self._update()

    def _update(self) -> None:
        status, idle = self.status, not self.job_view.busy
        stage, current = (status.stage, status.current) if status else (Stage.NONE, None)
        if self._shown and self._awaits_own_run and stage != Stage.RUNNING and idle:
            self._tell_of_own_run(self._shown)
        none_yet = _("No current model yet. Three finished cases are enough to improve the one that drafted them.")
        named = _("Current model: {name}").format(name=current.name) if current else none_yet
        ui.show_text(self.model_label, "" if stage == Stage.PROPOSED else named)
        self.improve_button.text = _("Resume improving") if stage == Stage.STOPPED else _("Improve the model")
        ui.highlight(self.improve_button, stage != Stage.PROPOSED)
        self.improve_button.enabled = idle and status is not None and stage != Stage.RUNNING
        self.accept_button.visible = stage == Stage.PROPOSED
        self.back_button.visible = bool(status and status.earlier)
        if status and status.earlier:
            self.back_button.toolTip = _("To {name}, and to the earlier drafts.").format(name=status.earlier.name)
        for button in (self.accept_button, self.back_button, self.set_button):
            button.enabled = idle
        self.redraft_button.enabled = idle and current is not None
        self._running.visible = stage == Stage.RUNNING
        self.progress_bar.value = round(100 * status.fraction) if status else 0
        summary = "" if status is None else status.activity if stage == Stage.RUNNING else status.summary
        ui.show_text(self.summary_label, "" if stage == Stage.ACCEPTED else summary)
        self._fill_table(status.report if status and stage != Stage.ACCEPTED else None)
        self._outcome.visible, self._charted.visible = not self.chart_button.checked, self.chart_button.checked
        self.command.show(lambda: self._request().arguments if self._watcher else [])

    def _tell_of_own_run(self, snapshot: ModelSnapshot) -> None:
        self._awaits_own_run = False
        if snapshot.errors:
            self.job_view.show_error("\n".join(snapshot.errors), self._improve)
        elif snapshot.warnings:
            self.job_view.notice.warn(Failure.of(snapshot.warnings))

    def _fill_table(self, report: ValidationReport | None) -> None:
        self.table.visible = report is not None
        if report is None:
            return
        verdicts = {Verdict.WORSE: _("worse"), Verdict.CANNOT_TELL: _("not sure")}
        verdicts |= {Verdict.NO_WORSE: _("no worse"), Verdict.BETTER: _("better")}
        rows = []
        for name, organ in report.organs.items():
            pairs = (organ.dsc, organ.nsd)
            changes = [f"{percent(pair.old.mean)} → {percent(pair.new.mean)}" if pair else "" for pair in pairs]
            rows.append([name, *changes, verdicts[organ.verdict]])
        ui.fill_table(self.table, [_("Organ"), _("DSC (%)"), _("NSD (%)"), _("Verdict")], rows)
        names = self.status.attempt.validated if self.status and self.status.attempt else {}
        for number, name in enumerate(report.organs):
            tip = " ".join([report.findings(name, names), *report.caveats])
            self.table.item(number, 3).setToolTip(ui.plain_tip(tip))
        heights = self.table.horizontalHeader().sizeHint.height(), self.table.verticalHeader().length()
        self.table.setFixedHeight(sum(heights) + 2 * self.table.frameWidth)

    def _list_models(self) -> None:
        names = [model.name for model in drafting_models()]
        ui.refill(self.model_selector, [*kept_model_names(self._project), *names, NO_MODEL])

    def _request(self) -> ImproveModelRequest:
        return ImproveModelRequest(self._project.folder, self.epochs_box.value or None, draft_settings().device)

    def _improve(self) -> None:
        def start() -> AsyncJob:
            engine = current_engine().run_by(self._actions.workspace.needed_worklist().person)
            return start_improving(self._project, self._request(), engine)

        def follow(job: AsyncJob) -> None:
            self._shown, self._awaits_own_run = None, job.state == "done"
            self._look_again()

        self.chart_button.checked = False
        self.job_view.run(start, follow, again=self._improve)

    def _stop(self) -> None:
        with reported_to(self.job_view.show_error):
            stop_improving(self._project)

    def _accept(self) -> None:
        self._switch(AcceptModelRequest(self._project.folder, device=draft_settings().device), self._accept)

    def _go_back(self) -> None:
        seen = self.status.current.name if self.status and self.status.current else NO_MODEL
        self._switch(RevertModelRequest(self._project.folder, seen, device=draft_settings().device), self._go_back)

    def _set(self) -> None:
        if name := self.model_selector.currentText.strip():
            self._switch(SetModelRequest(self._project.folder, name), self._set)

    def _redraft(self) -> None:
        self._switch(
            DraftProjectRequest(self._project.folder, redraft=True, device=draft_settings().device), self._redraft
        )

    def _switch(self, request: Request, again: Callable[[], None]) -> None:
        def show(job: AsyncJob) -> None:
            if job.state == "done":
                message = " ".join([job.results[-1]["message"], *job.warnings[:1]])
                self.job_view.notice.announce(message, details="\n".join(job.warnings) if job.warnings[1:] else "")
            self._look_again()
            self._actions.refresh_worklist()

        engine = current_engine().run_by(self._actions.workspace.needed_worklist().person)
        self.job_view.run(partial(engine.start, *request.absolute().arguments), show, again=again)

    def _look_again(self) -> None:
        if self._watcher:
            self._watcher.refresh_soon()

    def _toggle_chart(self) -> None:
        self.chart_view.cancel()
        self._update()
        if self.chart_button.checked:
            self.job_view.forget_outcome()
            reading = partial(ThreadJob, partial(case_efforts, self._project))
            self.chart_view.run(reading, lambda job: self.chart.show_efforts(job.value or []))
