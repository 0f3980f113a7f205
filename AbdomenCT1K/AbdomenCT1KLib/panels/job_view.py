"""A running job's progress bar, Cancel button and outcome."""

import logging
from collections.abc import Callable

import qt
import slicer
from slicer.i18n import tr as _

from abdomenct.core.errors import NEEDS_FULL_ENGINE
from AbdomenCT1KLib.logic.error_reporting import reported_to
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels.widgets import button, column, row, show_text, text_label, timer

_POLL_MS = 25

full_engine_listeners: list[Callable[[], None]] = []  # Called when a job says that it needs the full engine.


class JobView:
    """Runs one job at a time. ``on_change`` is called when one starts or ends, and ``on_result`` as results arrive."""

    def __init__(self, on_change: Callable[[], None], on_result: Callable[[], None] = lambda: None) -> None:
        self.job: AsyncJob | None = None
        self._on_change, self._on_result = on_change, on_result
        self._on_end: Callable[[AsyncJob], None] = lambda _job: None
        self.progress_bar = qt.QProgressBar()
        self.cancel_button = button(_("Cancel"), _("Stop this work."), self.cancel)
        self.status_label = text_label()
        self.widget = column(row(self.progress_bar, self.cancel_button), self.status_label)
        self._timer = timer(_POLL_MS, self._poll)
        slicer.app.connect("aboutToQuit()", self.shut_down)
        self._show_running(False)
        self.say("")

    @property
    def busy(self) -> bool:
        return self.job is not None

    def run(self, start: Callable[[], AsyncJob], on_end: Callable[[AsyncJob], None] = lambda _job: None) -> None:
        with reported_to(self.show_error):
            self.job, self._on_end = start(), on_end
            self._show_running(True)
            self._timer.start()
            self._on_change()
            self._poll()

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()
            self._poll()

    def shut_down(self) -> None:
        """Ends the job without telling the panel, whose project may be closed. A dialog would block quitting."""
        job, self.job = self.job, None
        if job:
            job.cancel()

    def say(self, text: str) -> None:
        show_text(self.status_label, text)

    def show_error(self, text: str) -> None:
        show_text(self.status_label, text, is_error=True)

    def _poll(self) -> None:
        job = self.job
        if job is None:
            return
        result_count = len(job.results)
        if job.poll() == "running":
            if len(job.results) > result_count:
                self._on_result()
            self.progress_bar.maximum = 0 if job.fraction is None else 100  # 0 shows a bar that only moves.
            self.progress_bar.value = round(100 * (job.fraction or 0))
            self.say(job.message)
            return
        self.job = None
        self._timer.stop()
        self._show_running(False)
        if job.state == "failed":
            logging.getLogger(__name__).info("The failed job printed:\n%s", job.log)
            self.show_error("\n".join(job.errors))
        else:
            self.say(_("Cancelled.") if job.state == "cancelled" else "\n".join(job.warnings))
        if any(NEEDS_FULL_ENGINE in message for message in (*job.errors, *job.warnings)):
            for listener in full_engine_listeners:
                listener()
        with reported_to(self.show_error):
            self._on_end(job)
        self._on_change()

    def _show_running(self, running: bool) -> None:
        self.progress_bar.visible = self.cancel_button.visible = running
