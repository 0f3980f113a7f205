"""Engine processes that stay alive between requests. They are reached only through their pipes."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Literal

import abdomenct
from abdomenct.core.errors import AbdomenCTError
from abdomenct.jobs.messages import Message, read_message, write_message
from abdomenct.jobs.parent_watchdog import kill_tree
from abdomenct.jobs.process import ChildProcess

# Each has its own process, so that a click never waits for a draft, and cancelling a draft unloads no scan.
Purpose = Literal["drafts", "clicks"]

PACKAGE_PARENT = Path(abdomenct.__file__).parents[1]
_TURN_S = 0.005  # Slicer holds Python's lock while it is idle, so a thread runs only while the main one waits.

_residents: dict[Purpose, "Resident"] = {}


class EngineEndedError(AbdomenCTError):
    """The process ended before it answered."""


class Resident:
    """Answers requests in order. A thread does the waiting."""

    def __init__(self, python: str, environment: Mapping[str, str], low_priority: bool) -> None:
        self.started_as = python, dict(environment)
        self.user: object = None  # Whose data it holds.
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.process = ChildProcess(
            [python, "-m", "abdomenct", "--resident"],
            environment,
            subprocess.PIPE,
            self._log,
            cwd=PACKAGE_PARENT,  # Python imports from its working folder.
            ends_with_parent=True,
            low_priority=low_priority,
        )
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[Message] | None = None
        self._is_sending = False

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    @property
    def is_busy(self) -> bool:
        return bool(self._last and not self._last.done())

    def ask(self, request: Message) -> Future[Message]:
        is_sent = threading.Event()
        self._last = self._thread.submit(self._exchange, request, is_sent)
        is_sent.wait(_TURN_S)  # Or it would lie unsent while Slicer draws.
        return self._last

    def take_log(self) -> bytes:
        """What it has printed since the last call."""
        self._log.seek(0)
        printed = self._log.read()
        self._log.seek(0)
        self._log.truncate()
        return printed

    def stop(self) -> None:
        if self._log.closed:
            return
        if self._is_sending:  # Its input cannot be closed in the middle of a write.
            kill_tree(self.process.pid)
        self.process.stop()
        self._thread.shutdown()  # Each request that still waits now fails, so nobody waits for it for ever.
        if self.process.stdout:
            self.process.stdout.close()
        self._log.close()

    def _exchange(self, request: Message, is_sent: threading.Event) -> Message:
        assert self.process.stdin
        try:
            self._is_sending = True
            if self.process.stdin.closed:
                raise EOFError
            write_message(self.process.stdin, request)
            self._is_sending = False
            is_sent.set()
            return read_message(self.process.stdout)
        except (EOFError, OSError) as error:
            self.process.wait()
            last_line = "".join(self._log_lines()[-1:])
            raise EngineEndedError(
                f"The engine ended ({self.process.ending}); try again. {last_line}".strip()
            ) from error

    def _log_lines(self) -> list[str]:
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip().splitlines()


class ResidentCommand:
    """A command that a resident runs. It is polled and stopped like a process of its own."""

    def __init__(self, resident: Resident, arguments: Sequence[str], folder: Path, events: Path, log: Path) -> None:
        self.pid, self._resident, self._log = resident.process.pid, resident, log
        self._exit_code: int | None = None
        command = {"arguments": list(arguments), "folder": os.fspath(folder), "events": os.fspath(events)}
        self._answer = resident.ask({"command": command})

    def poll(self) -> int | None:
        if self._exit_code is None and wait([self._answer], _TURN_S).done:
            failure = self._answer.exception()
            self._exit_code = (
                (self._resident.process.returncode or 1) if failure else self._answer.result()["exit_code"]
            )
            with suppress(ValueError), self._log.open("ab") as log:  # One that was stopped has no log any more.
                log.write(self._resident.take_log())
        return self._exit_code

    def stop(self) -> None:
        """Only ending the process interrupts a network. After a failure, its state is in doubt."""
        if self._exit_code != 0:
            self._resident.stop()


def resident_for(purpose: Purpose, python: str, environment: Mapping[str, str]) -> Resident:
    """Starts one if there is none, if it has died, or if another engine has been chosen and it is idle."""
    known = _residents.get(purpose)
    if known and known.is_alive and (known.is_busy or known.started_as == (python, environment)):
        return known
    if known:
        known.stop()
    _residents[purpose] = Resident(python, environment, low_priority=purpose == "drafts")
    return _residents[purpose]


def stop_residents() -> None:
    while _residents:
        _residents.popitem()[1].stop()
