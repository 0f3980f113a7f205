"""Keeping the network busy over many cases: a second thread writes the last case and reads the next meanwhile."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

from abdomenct.core.devices import thread_limit
from abdomenct.core.progress import Event, Progress

_Result = TypeVar("_Result")
# One case's work: it reads, yields the scan's bytes, runs the network, yields 0, writes, and returns its result.
Steps = Generator[int, None, _Result]

_LARGE_SCAN_BYTES = 400e6  # Nothing else is read or written while such a scan has the network or is written.


def run_overlapped(
    cases: Sequence[Callable[[Progress], Steps[_Result]]], report: Callable[[_Result], None], progress: Progress
) -> list[_Result]:
    """Results come in the cases' order. Only the calling thread runs the network, ``report`` and the listener."""
    reporter = _Reporter(report, progress)
    works = [
        _Work(case(replace(progress, listener=partial(reporter.relay, index)))) for index, case in enumerate(cases)
    ]
    may_overlap = thread_limit() != 1
    helper, reading = ThreadPoolExecutor(1, "abdomenct-files"), None
    try:
        for work, following in zip(works, [*works[1:], None], strict=False):
            scan_bytes = reading.result() if reading else work.advance()
            reading = None
            if scan_bytes >= _LARGE_SCAN_BYTES:
                reporter.deliver(wait=True)
            elif following and may_overlap and scan_bytes:
                reading = helper.submit(following.advance)
            work.advance()
            if reading:
                reporter.writing.append(helper.submit(work.finish))
            else:
                reporter.deliver(wait=True)
                reporter.add(work.finish())
    except _EarlierCaseError as carrier:
        raise carrier.error from carrier.error.__cause__
    finally:
        helper.shutdown(cancel_futures=True)  # A file that is being written is finished.
    return reporter.results


class _EarlierCaseError(BaseException):
    """Carries an earlier case's failure past the running case, which would take any ``Exception`` for its own."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Work(Generic[_Result]):
    def __init__(self, steps: Steps[_Result]) -> None:
        self._steps = steps
        self._outcome: list[_Result] = []

    def advance(self) -> int:
        """Does nothing once the case has ended, as a skipped or failed one does early."""
        try:
            return 0 if self._outcome else next(self._steps)
        except StopIteration as end:
            self._outcome.append(end.value)
            return 0

    def finish(self) -> _Result:
        while not self._outcome:
            self.advance()
        return self._outcome[0]


class _Reporter(Generic[_Result]):
    def __init__(self, report: Callable[[_Result], None], progress: Progress) -> None:
        self.results: list[_Result] = []
        self.writing: deque[Future[_Result]] = deque()
        self._report = report
        self._listener = progress.listener
        self._thread = threading.current_thread()
        self._warnings: defaultdict[int, list[Event]] = defaultdict(list)  # Each case's wait for its result.

    def relay(self, index: int, event: Event) -> None:
        is_caller = threading.current_thread() is self._thread
        if is_caller:
            try:
                self.deliver(wait=False)
            except Exception as error:
                raise _EarlierCaseError(error) from None
        if is_caller and (event.kind == "progress" or index == len(self.results)):
            self._listener(event)
        elif event.kind != "progress":  # The bar follows the network.
            self._warnings[index].append(event)

    def deliver(self, wait: bool) -> None:
        while self.writing and (wait or self.writing[0].done()):
            self.add(self.writing.popleft().result())

    def add(self, result: _Result) -> None:
        for warning in self._warnings.pop(len(self.results), []):
            self._listener(warning)
        self.results.append(result)
        self._report(result)
