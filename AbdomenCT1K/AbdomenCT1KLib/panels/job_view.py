"""A running job's progress bar, Cancel button and outcome."""

import logging
import time
from collections.abc import Callable, Sequence

import qt
import slicer
from slicer.i18n import tr as _

from abdomenct.core.errors import UsageError
from AbdomenCT1KLib.logic.error_reporting import reported_to
from AbdomenCT1KLib.logic.failures import Cause, Failure
from AbdomenCT1KLib.logic.work import AsyncJob
from AbdomenCT1KLib.panels.notice import Notice, Remedy
from AbdomenCT1KLib.panels.remedies import Again, for_engine, retry
from AbdomenCT1KLib.panels.widgets import button, column, row, timer

_POLL_MS = 25
# Without a graphics card, any change redraws the whole window on the cores that the job needs.
_REDRAW_S, _STILL_BAR_S = 0.25, 2
_WRONG_USAGE = 2


class JobView:
    """Runs one job at a time. ``on_change`` is called when one starts or ends, and ``on_result`` as results arrive."""

    def __init__(self, on_change: Callable[[], None], on_result: Callable[[], None] = lambda: None) -> None:
        self.job: AsyncJob | None = None
        self._on_change, self._on_result = on_change, on_result
        self._on_end: Callable[[AsyncJob], None] = lambda _job: None
        self._again: Again = lambda: None
        self._remedies: Callable[[Cause | None], list[Remedy]] = lambda _cause: []
        self._started_s = self._next_redraw_s = 0.0
        self.progress_bar = qt.QProgressBar()
        self.cancel_button = button(_("Cancel"), _("Stop this work."), self.cancel)
        self.notice = Notice()
        self.status_label = self.notice.label
        self.widget = column(row(self.progress_bar, self.cancel_button), self.notice.widget)
        self._timer = timer(_POLL_MS, self._poll)
        slicer.app.connect("aboutToQuit()", self.shut_down)
        self._show_running(False)

    @property
    def busy(self) -> bool:
        return self.job is not None

    def run(
        self,
        start: Callable[[], AsyncJob],
        on_end: Callable[[AsyncJob], None] = lambda _job: None,
        *,
        again: Again | None = None,
        remedies: Callable[[Cause | None], list[Remedy]] = lambda _cause: [],
    ) -> None:
        """A failure's buttons are its ``remedies``, or else the engine's, or else Retry.

        Give ``again`` where ``start`` holds values that the user may have corrected by the time of the retry.
        """
        self._again = again or (lambda: self.run(start, on_end, remedies=remedies))
        self._remedies, can_retry = remedies, True
        with reported_to(lambda message: self._fail([message], can_retry)):
            try:
                self.job, self._on_end = start(), on_end
            except UsageError:
                can_retry = False
                raise
            self.notice.clear()
            self._started_s = self._next_redraw_s = time.monotonic()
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
        self.notice.say(text)

    def show_error(self, text: str, again: Again = lambda: None) -> None:
        """For what fails outside a job. ``again`` follows the setting up of an engine that was missing."""
        failure = Failure.of([text])
        self.notice.fail(failure, for_engine(failure.cause, self, again))

    def forget_outcome(self) -> None:
        """Call when the choices that the last job was about have changed."""
        if not self.busy:
            self.notice.clear()

    def _fail(self, messages: Sequence[str], can_retry: bool) -> None:
        failure = Failure.of(messages)
        remedies = self._remedies(failure.cause) or for_engine(failure.cause, self, self._again)
        self.notice.fail(failure, remedies or ([retry(self._again)] if can_retry else []))

    def _show_outcome(self, job: AsyncJob) -> None:
        if job.state == "failed":
            logging.getLogger(__name__).info("The failed job printed:\n%s", job.log)
            self._fail(job.errors, can_retry=job.exit_code != _WRONG_USAGE)
        elif job.state == "cancelled":
            self.notice.announce(_("Cancelled."))
        elif job.errors:  # It went on without some of its cases.
            self.notice.fail(Failure.of([*job.errors, *job.warnings]))
        elif job.warnings:
            warning = Failure.of(job.warnings)
            self.notice.warn(warning, for_engine(warning.cause, self, self._again))
        else:
            self.notice.clear()

    def _poll(self) -> None:
        job = self.job
        if job is None:
            return
        result_count = len(job.results)
        if job.poll() == "running":
            if len(job.results) > result_count:
                self._on_result()
            if time.monotonic() >= self._next_redraw_s:
                self._show_progress(job)
            return
        self.job = None
        self._timer.stop()
        self._show_running(False)
        self._show_outcome(job)
        with reported_to(self.show_error):
            self._on_end(job)
        self._on_change()

    def _show_progress(self, job: AsyncJob) -> None:
        self._next_redraw_s = time.monotonic() + _REDRAW_S
        only_moves = job.fraction is None and time.monotonic() - self._started_s > _STILL_BAR_S
        if job.message != self.status_label.text:
            self.say(job.message)  # First, since the bar draws the window at once.
        self.progress_bar.maximum = 0 if only_moves else 100
        self.progress_bar.value = round(100 * (job.fraction or 0))

    def _show_running(self, running: bool) -> None:
        self.progress_bar.visible = self.cancel_button.visible = running
