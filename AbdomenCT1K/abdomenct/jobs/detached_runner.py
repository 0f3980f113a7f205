"""The process that outlives Slicer. It runs one command, and keeps that command's record and log for any panel.

``start`` records the launch, spawns ``supervise`` and ends. So a Python that cannot run the engine says so at once, and
the run is no child of Slicer's.
"""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict

from abdomenct.jobs.launch import Launch, LaunchRecord
from abdomenct.jobs.process import ChildProcess
from abdomenct.jobs.run_folder import RunFolder, append_to_log, end_of_log

MODULE = "abdomenct.jobs.detached_runner"
_POLL_S = 0.25
_PATIENCE_S = 60  # For a cancelled run to take its jobs out of Slurm's queue.


def start(launch: Launch, arguments: list[str]) -> None:
    launch.begin(arguments)
    with launch.log.open("ab") as log:
        ChildProcess(
            [sys.executable, "-m", MODULE, "supervise", launch.output], os.environ, log, log, cwd=launch.folder
        )


def supervise(launch: Launch, command: list[str]) -> None:
    record, written, stop_at_s = launch.record, None, math.inf
    with (
        launch.signals.beating(),
        launch.log.open("ab") as log,
        ChildProcess(command, os.environ, subprocess.PIPE, log, low_priority=True) as process,
    ):
        reader = threading.Thread(target=_read_events, args=(process.stdout, launch, record), daemon=True)
        reader.start()
        try:
            while process.poll() is None and time.monotonic() < stop_at_s:
                if stop_at_s == math.inf and launch.signals.cancel_request.exists():
                    launch.cancel()
                    stops_itself = RunFolder.find(launch.output).cancel_request.exists()
                    stop_at_s = time.monotonic() + (_PATIENCE_S if stops_itself else 0)
                if (current := asdict(record)) != written:
                    with suppress(OSError):  # A full disk must not end the run.
                        launch.write(record)
                        written = current
                time.sleep(_POLL_S)
        finally:
            is_cancelled = process.poll() is None or launch.signals.cancel_request.exists()
            process.stop()
            reader.join()
            record.exit_code = process.returncode
            record.state = "done" if record.exit_code == 0 else "cancelled" if is_cancelled else "failed"
            if record.state == "failed" and not record.errors:
                record.explain_failure(end_of_log(launch.log))
            append_to_log(launch.log, f"The command ended: {record.state}")
            launch.write(record)


def _read_events(lines: Iterable[bytes], launch: Launch, record: LaunchRecord) -> None:
    for line in lines:
        earlier_message = record.message
        if (event := record.take_line(line)) is None:
            append_to_log(launch.log, line.decode(errors="replace").rstrip())
        elif event["message"] != earlier_message:
            prefix = {"warning": "Warning: ", "error": "Error: "}.get(event["event"], "")
            append_to_log(launch.log, prefix + event["message"])


def main(action: str, output: str, *arguments: str) -> None:
    launch = Launch.of(output)
    if action == "start":
        start(launch, list(arguments))
    else:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # The command then ends with this process.
        supervise(launch, [sys.executable, "-m", "abdomenct", *launch.record.arguments, "--progress", "json"])


if __name__ == "__main__":
    main(*sys.argv[1:])
