"""Keeping unsaved work on this computer, without stalling the drawing."""

import time
from collections.abc import Callable

from abdomenct.core.errors import AbdomenCTError, describe
from abdomenct.project.autosaves import Autosave, Unsaved
from abdomenct.project.project import Case
from AbdomenCT1KLib.logic.work import ThreadJob

INTERVAL_S = 10.0


class Autosaver:
    """The main thread only copies the segments; another compresses and writes them."""

    def __init__(self, case: Case, snapshot: Callable[[], Unsaved]) -> None:
        self.problem = ""
        self._autosave = Autosave.new(case)
        self._snapshot = snapshot
        self._writing: ThreadJob | None = None
        self._written_stamp: object = None
        self._started_at_s = time.monotonic()

    def tick(self, stamp: object) -> None:
        """``stamp`` differs after each edit, and is None while all is saved."""
        if self._writing and self._writing.poll() != "running":
            self._note(self._writing.errors)
            self._writing = None
        if stamp is None and not self._writing and (self._written_stamp is not None or self.problem):
            self.clear()  # The edits were undone.
        due = time.monotonic() - self._started_at_s >= INTERVAL_S
        if due and not self._writing and stamp is not None and stamp != self._written_stamp:
            self._started_at_s, self._written_stamp = time.monotonic(), stamp
            try:
                unsaved = self._snapshot()
                self._writing = ThreadJob(lambda _progress: self._autosave.write(unsaved))
            except AbdomenCTError as error:
                self._note([str(error)])

    def write_now(self) -> bool:
        self._finish_writing()
        try:
            self._autosave.write(self._snapshot())
            self._note([])
        except (AbdomenCTError, OSError) as error:
            self._note([describe(error)])
        return not self.problem

    def discard(self) -> None:
        """Sets the work aside, as for any discarded autosave."""
        if self.write_now():
            self._autosave.discard()

    def adopt(self, autosave: Autosave) -> None:
        """Continues in the file of an autosave that was restored."""
        self.clear()
        self._autosave = autosave

    def clear(self) -> None:
        """Removes the autosave, once the work is in the project."""
        self._finish_writing()
        self._autosave.remove()
        self.problem, self._written_stamp = "", None

    def _finish_writing(self) -> None:
        if self._writing:
            self._writing.wait()
            self._writing = None

    def _note(self, errors: list[str]) -> None:
        self.problem = f"Autosave is failing, so save often: {errors[0]}" if errors else ""
        if errors:
            self._written_stamp = None  # So that it tries again.
