"""The process that outlives Slicer. It runs one command in the engine's Python, and does what a panel would.

``start`` records the launch, spawns ``keep`` and ends. So a Python that cannot run this says so at once, and the
keeper is no child of Slicer's.
"""

import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

from abdomenct.jobs.parent_watchdog import NO_WINDOW
from abdomenct.jobs.run_folder import RunFolder
from AbdomenCT1KBenchmarkLib.logic.launch import Launch, Report
from AbdomenCT1KLib.logic.job import Command, ProcessJob

MODULE = "AbdomenCT1KBenchmarkLib.logic.keeper"
_POLL_S = 0.25
_PATIENCE_S = 60  # For a benchmark to take its jobs out of Slurm's queue.
_LAST_TRIES = 20


def start(launch: Launch, arguments: list[str]) -> None:
    launch.begin(arguments)
    with launch.log.open("ab") as log:
        subprocess.Popen(
            [sys.executable, "-m", MODULE, "keep", launch.output],
            cwd=launch.folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            creationflags=NO_WINDOW,
        )


def keep(launch: Launch, command: Command) -> None:
    with launch.signals.beating():
        job, written, end_at_s = ProcessJob().start([command]), launch.report, math.inf
        try:
            while job.poll() == "running" and time.monotonic() < end_at_s:
                if end_at_s == math.inf and launch.signals.cancel_request.exists():
                    launch.cancel()
                    end_at_s = time.monotonic() + (_PATIENCE_S if RunFolder(launch.output).is_running else 0)
                if (report := _report(job, written)) != written:
                    with suppress(OSError):  # Windows replaces no file that a watcher has open.
                        launch.write(report)
                        _log(launch, report, written)
                        written = report
                time.sleep(_POLL_S)
        finally:
            job.cancel()
            report = _report(job, written)
            if job.state == "failed" and launch.signals.cancel_request.exists():
                report = replace(report, state="cancelled", errors=[])
            _log(launch, report, written, job.log)
            for _ in range(_LAST_TRIES):
                with suppress(OSError):
                    launch.end(report)
                    break
                time.sleep(_POLL_S)


def _report(job: ProcessJob, before: Report) -> Report:
    events = job.message, job.fraction, list(job.results), list(job.warnings), list(job.errors)
    return Report(before.arguments, before.earlier_arguments, job.state, *events, job.exit_code)


def _log(launch: Launch, report: Report, before: Report, printed: str = "") -> None:
    lines = [
        *([report.message] if report.message != before.message else []),
        *(result["message"] for result in report.results[len(before.results) :]),
        *(f"Warning: {it}" for it in report.warnings[len(before.warnings) :]),
        *(f"Error: {it}" for it in report.errors[len(before.errors) :]),
        *([] if report.state == "running" else [f"The command ended: {report.state}"]),
    ]
    with suppress(OSError), launch.log.open("a", encoding="utf-8") as log:  # A full disk must not end the run.
        log.write(printed + "".join(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n" for line in lines))


def main(action: str, output: str, *arguments: str) -> None:
    launch = Launch.of(output)
    if action == "start":
        start(launch, list(arguments))
    else:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # The command then ends with its keeper.
        line = [sys.executable, "-m", "abdomenct", *launch.report.arguments, "--progress", "json"]
        keep(launch, Command(line, os.environ))


if __name__ == "__main__":
    main(*sys.argv[1:])
