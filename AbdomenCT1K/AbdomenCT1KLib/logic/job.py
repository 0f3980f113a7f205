"""Running commands as child processes without blocking Slicer."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from abdomenct.core.errors import describe
from abdomenct.core.progress import Progress
from abdomenct.jobs import parent_watchdog
from AbdomenCT1KLib.logic.scratch import Scratch
from AbdomenCT1KLib.logic.work import AsyncJob, State, ThreadJob

_GRACE_S = 2.0
# A network takes every core, so it runs at a low priority to leave the window responsive.
_NICENESS = 10
_WINDOWS_FLAGS = parent_watchdog.NO_WINDOW | getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0)


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    environment: Mapping[str, str]
    title: str = "Starting the engine"
    ends_with_parent: bool = False  # It then ends even if Slicer crashes.


class ProcessJob(AsyncJob):
    """Commands that run one after another, in a scratch folder that goes when the job ends.

    Nothing happens between calls of ``poll``, so ``finish`` runs on the caller's thread and may touch the scene::

        job = Job().start([command], finish=load_the_result)
        while job.poll() == "running":
            show(job.message, job.fraction)
    """

    def __init__(self) -> None:
        super().__init__()
        self._scratch = Scratch()
        self.folder = self._scratch.folder
        self.exit_code: int | None = None
        self._waiting: list[Command] = []
        self._finish: Callable[[], Any] = lambda: None
        self._preparing: ThreadJob | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._events_read_bytes = 0

    def start(
        self,
        commands: Sequence[Command],
        finish: Callable[[], Any] = lambda: None,
        prepare: Callable[[Progress], None] | None = None,
    ) -> "ProcessJob":
        """``prepare`` runs first, on a thread, and fills the folder."""
        self._waiting, self._finish = list(commands), finish
        try:
            if tied := next((command for command in commands if command.ends_with_parent), None):
                self._scratch.guard(tied.arguments[0], tied.environment)
        except OSError as error:
            self._fail(describe(error))
            return self
        if prepare:
            self._preparing = ThreadJob(prepare)
        else:
            self._advance()
        return self

    def poll(self) -> State:
        if self.state == "running" and self._preparing:
            self._follow_preparing(self._preparing)
        elif self.state == "running" and self._process:
            exit_code = self.exit_code = self._process.poll()
            self._read_events()
            if exit_code == 0:
                self._advance()
            elif exit_code is not None:
                self._fail(None if self.errors else self._explain(exit_code))
        return self.state

    def cancel(self) -> None:
        """Ends the command and every process that it started."""
        self._end("cancelled")

    def _follow_preparing(self, task: ThreadJob) -> None:
        state, self.message = task.poll(), task.message
        if state == "done":
            self._preparing = None
            self._advance()
        elif state == "failed":
            self._fail(" ".join(task.errors))

    def _fail(self, message: str | None) -> None:
        self.errors += [message] if message else []
        self._end("failed")

    def _advance(self) -> None:
        try:
            if self._waiting:
                self._launch(self._waiting.pop(0))
            else:
                self.value = self._finish()
                self._end("done")
        except Exception as error:
            self._fail(describe(error))

    def _launch(self, command: Command) -> None:
        self.message, self.fraction = command.title, None
        # Files, not pipes: a full pipe would stall the child whenever Slicer is busy.
        with (self.folder / "events").open("ab") as events, (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command.arguments,
                env={**command.environment, **({parent_watchdog.VARIABLE: "1"} if command.ends_with_parent else {})},
                cwd=self.folder,
                stdin=subprocess.PIPE if command.ends_with_parent else subprocess.DEVNULL,
                stdout=events,
                stderr=log,
                start_new_session=True,
                creationflags=_WINDOWS_FLAGS,
            )
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # It has ended already, or Slicer's own priority is lower still.
                os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS)

    def _read_events(self) -> None:
        with (self.folder / "events").open("rb") as events:
            events.seek(self._events_read_bytes)
            whole_lines = [line for line in events if line.endswith(b"\n")]
        self._events_read_bytes += sum(map(len, whole_lines))
        for line in whole_lines:
            try:
                event = json.loads(line)
                self._take(event)
            except (KeyError, TypeError, ValueError):  # pip and uv print plain text.
                self.log += line.decode(errors="replace")

    def _standard_error(self) -> str:
        with contextlib.suppress(OSError):
            return (self.folder / "log").read_text(encoding="utf-8", errors="replace")
        return ""

    def _explain(self, exit_code: int) -> str:
        if exit_code == -9:
            return (
                "The engine was killed, most likely for lack of memory; close other programs or choose a smaller model."
            )
        last_lines = " ".join(line.strip() for line in self._standard_error().strip().splitlines()[-4:])
        return f"{self.message}: failed with status {exit_code}. {last_lines}".strip()

    def _end(self, state: State) -> None:
        if self.state != "running":
            return
        self.state = state
        if self._preparing:
            self._preparing.cancel()
        if self._process and state != "done":
            _end_process_tree(self._process)
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self.log += self._standard_error()
        self._scratch.remove()


def _end_process_tree(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        if process.poll() is None:
            parent_watchdog.kill_tree(process.pid)
    else:
        # The first signal lets the engine clear away partial files; the second takes whatever ignored it.
        for request in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, request)
                process.wait(_GRACE_S)
    process.wait()
