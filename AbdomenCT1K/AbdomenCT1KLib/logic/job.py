"""Running commands as child processes without blocking Slicer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abdomenct.core.errors import describe
from abdomenct.core.progress import Progress
from abdomenct.jobs.process import ChildProcess, JobState
from abdomenct.jobs.run_folder import end_of_log
from AbdomenCT1KLib.logic.resident import ResidentCommand, resident_for
from AbdomenCT1KLib.logic.scratch import Scratch
from AbdomenCT1KLib.logic.work import AsyncJob, ThreadJob


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    environment: Mapping[str, str]
    title: str = "Starting the engine"
    ends_with_parent: bool = False  # It then ends even if Slicer crashes.
    is_resident: bool = False  # The resident engine runs it, with the models that it has loaded.


class ProcessJob(AsyncJob):
    """Commands that run one after another, in a scratch folder that goes when the job ends.

    Nothing happens between calls of ``poll``, so ``finish`` runs on the caller's thread and may touch the scene::

        job = ProcessJob().start([command], finish=load_the_result)
        while job.poll() == "running":
            show(job.message, job.fraction)
    """

    def __init__(self) -> None:
        super().__init__()
        self._scratch = Scratch()
        self.folder = self._scratch.folder
        self._waiting: list[Command] = []
        self._finish: Callable[[], Any] = lambda: None
        self._preparing: ThreadJob | None = None
        self._process: ChildProcess | ResidentCommand | None = None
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

    def poll(self) -> JobState:
        if self.state == "running" and self._preparing:
            self._follow_preparing(self._preparing)
        elif self.state == "running" and self._process:
            exit_code = self.exit_code = self._process.poll()
            self._read_events()
            if exit_code == 0:
                self._advance()
            elif exit_code is not None:
                if not self.errors:
                    self.explain_failure(end_of_log(self.folder / "log"))
                self._end("failed")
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

    def _fail(self, message: str) -> None:
        self.errors.append(message)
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
            python, arguments = command.arguments[0], command.arguments[3:]  # Between them is "-m abdomenct".
            if command.is_resident and not (resident := resident_for("drafts", python, command.environment)).is_busy:
                self._process = ResidentCommand(resident, arguments, self.folder, Path(events.name), Path(log.name))
                return
            self._process = ChildProcess(
                command.arguments,
                command.environment,
                events,
                log,
                cwd=self.folder,
                ends_with_parent=command.ends_with_parent,
                low_priority=True,
            )

    def _read_events(self) -> None:
        with (self.folder / "events").open("rb") as events:
            events.seek(self._events_read_bytes)
            whole_lines = [line for line in events if line.endswith(b"\n")]
        self._events_read_bytes += sum(map(len, whole_lines))
        self.log += "".join(line.decode(errors="replace") for line in whole_lines if not self.take_line(line))

    def _end(self, state: JobState) -> None:
        if self.state != "running":
            return
        self.state = state
        if self._preparing:
            self._preparing.cancel()
        if self._process:
            self._process.stop()
        self.log += end_of_log(self.folder / "log")
        self._scratch.remove()
