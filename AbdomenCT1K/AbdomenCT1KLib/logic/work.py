"""Work that goes on while Slicer stays responsive."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import Any

from abdomenct.core.errors import AbdomenCTError, describe
from abdomenct.core.progress import Event, Progress
from abdomenct.jobs.process import JobState, JobStatus

_WAIT_S = 0.01
_TURN_S = 0.02


class AsyncJob(JobStatus, ABC):
    """What a panel watches. Its state changes only in ``poll`` and ``cancel``, on the caller's thread."""

    def __init__(self) -> None:
        super().__init__()
        self.case_warnings: dict[str, list[str]] = {}  # The warnings that are about one case.
        self.log = ""  # What it printed beside its events.
        self.value: Any = None

    @abstractmethod
    def poll(self) -> JobState: ...

    @abstractmethod
    def cancel(self) -> None: ...

    def take(self, event: dict[str, Any]) -> None:
        super().take(event)
        if event["event"] == "warning" and "case" in event:
            self.case_warnings.setdefault(event["case"], []).append(event["message"])

    def wait(self) -> JobState:
        """Blocks until it ends."""
        try:
            while self.poll() == "running":
                time.sleep(_WAIT_S)
        finally:
            self.cancel()
        return self.state

    def result(self) -> Any:
        """Waits, and returns the value or raises the error."""
        if self.wait() != "done":
            raise AbdomenCTError(" ".join(self.errors) or "The work was cancelled.")
        return self.value


class ThreadJob(AsyncJob):
    """A function on a thread of its own. It must not touch the scene; ``finish``, which gets its value, may."""

    def __init__(self, function: Callable[[Progress], Any], finish: Callable[[Any], Any] = lambda value: value) -> None:
        super().__init__()
        self._finish = finish
        pool = ThreadPoolExecutor(1)
        self._future = pool.submit(function, Progress(self._listen))
        pool.shutdown(wait=False)

    def poll(self) -> JobState:
        if self.state == "running":
            # Slicer holds Python's lock while it is idle, so a thread runs only while the main one waits like this.
            wait([self._future], _TURN_S)
            if self._future.done():
                try:
                    self.value, self.state = self._finish(self._future.result()), "done"
                except Exception as error:
                    self.errors.append(describe(error))
                    self.state = "failed"
        return self.state

    def cancel(self) -> None:
        """Returns once the function has stopped, which it does at its next report of progress."""
        if self.state == "running":
            self.state = "cancelled"
            wait([self._future])

    def abandon(self) -> None:
        """Cancels without waiting, for a function that writes nothing."""
        if self.state == "running":
            self.state = "cancelled"

    def _listen(self, event: Event) -> None:
        if self.state == "cancelled":
            raise CancelledError
        self.take(event.to_json())
