"""Starting, following and ending a child process. Workers, Slicer's jobs and detached runs all go through it."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from abdomenct.jobs.parent_watchdog import GRACE_S, NO_WINDOW, VARIABLE, kill_tree

JobState = Literal["running", "done", "failed", "cancelled"]

_NICENESS = 10
_LOW_PRIORITY: int = getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0)


class ChildProcess(subprocess.Popen[bytes]):
    """It leads its own process group, so that it can be ended together with all that it starts.

    One that ``ends_with_parent`` must watch its standard input, as ``parent_watchdog`` does. A network takes every
    core, so ``low_priority`` is what leaves Slicer's window responsive.
    """

    def __init__(
        self,
        arguments: Sequence[str | Path],
        environment: Mapping[str, str],
        stdout: Any = subprocess.DEVNULL,
        stderr: Any = subprocess.DEVNULL,
        *,
        cwd: Path | None = None,
        ends_with_parent: bool = False,
        low_priority: bool = False,
    ) -> None:
        super().__init__(
            arguments,
            env={**environment, **({VARIABLE: "1"} if ends_with_parent else {})},
            cwd=cwd,
            stdin=subprocess.PIPE if ends_with_parent else subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            creationflags=NO_WINDOW | (_LOW_PRIORITY if low_priority else 0),
        )
        if low_priority and sys.platform != "win32":
            with suppress(OSError):  # It has ended already, or the parent's own priority is lower still.
                os.setpriority(os.PRIO_PROCESS, self.pid, _NICENESS)

    @property
    def ending(self) -> str:
        """How it ended, as a clause."""
        if self.returncode == -9:
            return "its process was killed, most likely for lack of memory"
        return f"its process got signal {-self.returncode}" if self.returncode < 0 else f"exit status {self.returncode}"

    def stop(self) -> None:
        """Gives it a moment to clear away its partial files, and then kills whatever is left of its group."""
        with suppress(OSError, subprocess.TimeoutExpired):
            if self.stdin:
                self.stdin.close()
                self.wait(GRACE_S)
            elif sys.platform != "win32":
                os.killpg(self.pid, signal.SIGTERM)
                self.wait(GRACE_S)
        if sys.platform != "win32" or self.poll() is None:  # Windows knows a tree only by its living root.
            kill_tree(self.pid)
        self.wait()


@dataclass(eq=False)
class JobStatus:
    """What a job's events have said so far."""

    state: JobState = "running"
    message: str = ""
    fraction: float | None = None
    results: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    exit_code: int | None = None

    def take(self, event: dict[str, Any]) -> None:
        if event["event"] == "progress":
            self.message, self.fraction = event["message"], event["fraction"]
        elif event["event"] == "result":
            self.results.append(event)
        else:
            (self.errors if event["event"] == "error" else self.warnings).append(event["message"])

    def take_line(self, line: bytes) -> dict[str, Any] | None:
        """The event in a line that a command printed. None for plain text, such as pip's and uv's."""
        with suppress(KeyError, TypeError, ValueError):
            self.take(event := json.loads(line))
            return dict(event)
        return None

    def explain_failure(self, printed: str) -> None:
        """For a command that failed without an error event."""
        if self.exit_code == -9:
            self.errors.append(
                "The engine was killed, most likely for lack of memory; close other programs or choose a smaller model."
            )
        else:
            last_lines = " ".join(line.strip() for line in printed.strip().splitlines()[-4:])
            self.errors.append(f"{self.message}: failed with status {self.exit_code}. {last_lines}".strip())
