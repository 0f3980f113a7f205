"""Looking at a run from outside, whoever started it."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from abdomenct.benchmarks.record import BenchmarkRun, is_run, read_run
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.jobs.run_folder import HEARTBEAT_S, RunFolder, StepState, StepStatus
from abdomenct.models.record import RECORD_FILE as MODEL_FILE
from AbdomenCT1KBenchmarkLib.logic.launch import LOSS_PLOT, Launch, Report
from AbdomenCT1KBenchmarkLib.logic.results import Results, benchmark_results
from AbdomenCT1KBenchmarkLib.logic.starting import start_run
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.job import ProcessJob
from AbdomenCT1KLib.logic.work import AsyncJob, State, ThreadJob

_LOOK_EVERY_S = 1.0
_LOG_BYTES = 30_000


@dataclass(frozen=True)
class WatchedStep:
    name: str
    status: StepStatus
    log: Path
    curve: Path


@dataclass(frozen=True)
class Run:
    """A benchmark or a training at one moment::

    run = look_at("study/benchmarks/weak")
    run.cancel() if run.is_running else run.resume(engine).result()
    """

    folder: Path
    status: StepStatus
    is_cancelling: bool
    steps: list[WatchedStep]
    warnings: list[str]
    resume_arguments: list[str]
    benchmark: BenchmarkRun | None

    @property
    def is_running(self) -> bool:
        return self.status.state == StepState.RUNNING

    @property
    def can_resume(self) -> bool:
        """A finished benchmark takes up labels that have changed since. A finished model stays as it is."""
        is_finished_model = self.status.state == StepState.DONE and not self.benchmark
        return bool(self.resume_arguments) and not (self.is_running or is_finished_model)

    def cancel(self) -> None:
        Launch(self.folder).cancel()

    def resume(self, engine: Engine) -> ProcessJob:
        if not self.resume_arguments:
            raise UsageError(f"Nothing was begun in {self.folder}; start a benchmark or a training there.")
        return start_run(self.folder, self.resume_arguments, engine)

    def log_and_curve(self, step: WatchedStep | None) -> tuple[Path, Path]:
        """Without a step: the command's log, and the curve of the training that is at work or was last."""
        if step:
            return step.log, step.curve
        by_interest = sorted(self.steps, key=lambda it: it.status.state not in (StepState.DONE, StepState.WAITING))
        logs, curves = [*(it.log for it in by_interest), Launch(self.folder).log], [it.curve for it in by_interest]
        return _last_there(logs), _last_there([self.folder / LOSS_PLOT, *curves])


def look_at(folder: Path | str) -> Run:
    launch = Launch.of(folder)
    if not (launch.is_known or is_run(launch.output)):
        raise UsageError(f"{folder} holds no benchmark run, and no training that Slicer started; check the folder.")
    is_running, report, run = launch.is_running, launch.report, RunFolder(launch.output)
    benchmark = read_run(run.path) if is_run(run.path) else None
    listed = run.statuses() if benchmark else []
    steps = [
        WatchedStep(it.name, status, run.step(it.folder).log, run.path / it.folder / "model" / LOSS_PLOT)
        for it, status in listed
    ]
    # A shell may have taken the run further since the keeper last spoke.
    is_current = launch.signals.is_running if report.state == "running" else report.stamp == launch.stamp
    fraction = (report.fraction or 0.0) if is_current else 0.0
    if listed:
        weights_s = [it.estimate_s + 1 for it, _ in listed]
        fraction = sum(it * step.status.fraction for it, step in zip(weights_s, steps, strict=True)) / sum(weights_s)
    is_finished = benchmark.is_finished if benchmark else (run.path / MODEL_FILE).exists()
    state, message = _state(report if is_current else None, steps, is_running, is_finished)
    is_cancelling = is_running and any(it.is_running and it.cancel_request.exists() for it in (launch.signals, run))
    use_record = benchmark and (report.was_refused or not is_current)
    return Run(
        run.path,
        StepStatus(state, message, 1.0 if state == StepState.DONE else fraction),
        is_cancelling,
        steps,
        report.warnings if is_current else [],
        benchmark.resume_arguments if benchmark and use_record else report.resume_arguments,
        benchmark,
    )


def _state(
    report: Report | None, steps: list[WatchedStep], is_running: bool, is_finished: bool
) -> tuple[StepState, str]:
    def said_by(state: StepState) -> str:
        return "; ".join(f"{it.name}: {it.status.message}" for it in steps if it.status.state == state)

    if is_running:
        return StepState.RUNNING, report.message if report and report.state == "running" else said_by(StepState.RUNNING)
    # A benchmark also exits with 1 when it only had to score some case 0, which its results say.
    if report and report.state == "failed" and not any("report" in it for it in report.results):
        return StepState.FAILED, " ".join(report.errors)
    if report and report.state == "cancelled":
        return StepState.STOPPED, ""
    if is_finished:
        return StepState.DONE, report.results[-1]["message"] if report and report.results else ""
    failures = said_by(StepState.FAILED)
    return StepState.FAILED if failures else StepState.STOPPED, failures


def _last_there(paths: list[Path]) -> Path:
    return next((path for path in reversed(paths) if path.exists()), paths[-1])


@dataclass(frozen=True)
class RunSnapshot:
    run: Run
    log: str
    curve_png: bytes
    curve_step: str
    results: Results | None
    results_stamp: object


class Watcher:
    """Reads one run's folder again and again, on a thread, since it may be large and on a share."""

    def __init__(self, chosen_project: Callable[[], str] = lambda: "") -> None:
        self.folder: Path | None = None
        self.sight: RunSnapshot | None = None
        self.trouble = ""
        self._chosen_project = chosen_project
        self._step: WatchedStep | None = None
        self._looking: ThreadJob | None = None
        self._due_s = 0.0

    def watch(self, folder: Path | str) -> None:
        launch = Launch.of(folder)
        if not launch.is_known:
            look_at(folder)
            with suppress(OSError):  # It is then only missing from the list next time.
                launch.write(Report())
        self.folder, self.sight, self.trouble = launch.output, None, ""
        self.choose_step(None)

    def choose_step(self, step: WatchedStep | None) -> None:
        self._step = step
        self.hurry()

    def hurry(self) -> None:
        self._looking, self._due_s = None, 0.0

    def tick(self) -> bool:
        """Whether it has looked again."""
        if self.folder and not self._looking and time.monotonic() >= self._due_s:
            wanted = self.folder, self._step, self.sight
            self._looking = ThreadJob(lambda _progress: self._look(*wanted))
        if not self._looking or self._looking.poll() == "running":
            return False
        looked, self._looking, self._due_s = self._looking, None, time.monotonic() + _LOOK_EVERY_S
        self.sight, self.trouble = looked.value or self.sight, " ".join(looked.errors)
        return True

    def _look(self, folder: Path, step: WatchedStep | None, before: RunSnapshot | None) -> RunSnapshot:
        run = look_at(folder)
        log, curve = run.log_and_curve(step)
        stamp, results = _results_stamp(run.benchmark), before.results if before else None
        if before is None or stamp != before.results_stamp:
            results = benchmark_results(run.benchmark, self._chosen_project) if run.benchmark else None
        png = curve.read_bytes() if curve.exists() else b""
        curve_step = next((it.name for it in run.steps if png and it.curve == curve), "")
        return RunSnapshot(run, _tail(log), png, curve_step, results, stamp)


def _results_stamp(run: BenchmarkRun | None) -> object:
    """A result is listed a moment before its scores are written."""
    return run and (run.results, run.is_finished, [run.scores_path(it).exists() for it in run.results])


def _tail(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
        return file.read().decode(errors="replace")


class Following(AsyncJob):
    """A run from its start to its end, for a script that waits for it."""

    def __init__(self, starting: ProcessJob) -> None:
        super().__init__()
        self.value = starting.result()
        self.exit_code: int | None = None
        self._launch, self._results_taken, self._due_s = Launch(self.value), 0, 0.0

    def poll(self) -> State:
        if self.state == "running" and time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + _LOOK_EVERY_S / 4
            report = self._launch.report
            self.results += report.results[self._results_taken :]
            self._results_taken = len(report.results)
            self.message, self.fraction, self.exit_code = report.message, report.fraction, report.exit_code
            self.state, self.warnings, self.errors = report.state, report.warnings, report.errors
            if self.state == "cancelled":
                self.errors = [f"The run in {self.value} was cancelled; resume it to go on."]
            if self.state == "running" and self._has_lost_keeper():
                raise AbdomenCTError(f"The run in {self.value} no longer reports; see {self._launch.log}, and resume.")
        return self.state

    def cancel(self) -> None:
        if self.state == "running":
            self.state = "cancelled"
            self._launch.cancel()

    def _has_lost_keeper(self) -> bool:
        if self._launch.signals.is_running:
            return False
        time.sleep(2 * HEARTBEAT_S)  # The computer may just have woken.
        return not self._launch.signals.is_running and self._launch.report.state == "running"
