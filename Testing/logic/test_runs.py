"""Starting, finding, cancelling and resuming runs. Testing/Slicer does the same with real trainings."""

import os
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from abdomenct import AbdomenCTError
from abdomenct.jobs.run_folder import RunFolder
from AbdomenCT1KBenchmarkLib.logic import keeper
from AbdomenCT1KBenchmarkLib.logic.commands import start_command
from AbdomenCT1KBenchmarkLib.logic.launch import Launch, Report, known_runs
from AbdomenCT1KBenchmarkLib.logic.starting import start_run
from AbdomenCT1KBenchmarkLib.logic.watching import Watcher, look_at
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.job import Command
from support.scored_runs import scored_run
from support.toy_steps import Toy, command_line, wait_until

WORKING = """
import json, os, time
print(json.dumps({"event": "progress", "message": str(os.getpid()), "fraction": 0.25}), flush=True)
time.sleep(60)
"""


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("ABDOMENCT_HOME", str(tmp_path / "home"))


@contextmanager
def kept(output, line, arguments=("train", "study")):
    launch = Launch.of(output)
    launch.begin(list(arguments))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with ThreadPoolExecutor() as pool:
        future = pool.submit(keeper.keep, launch, Command(line, environment))
        try:
            yield launch
        finally:
            launch.cancel()
            future.result()


def sight_of(watcher):
    watcher.hurry()
    wait_until(watcher.tick)
    assert not watcher.trouble
    return watcher.sight


def test_a_training_is_found_again_and_cancelled_through_files_alone(tmp_path, engine):
    with kept(tmp_path / "model", [sys.executable, "-c", WORKING]):
        (found,) = known_runs()
        run = wait_until(lambda: (it := look_at(found)).status.fraction == 0.25 and it)
        assert (run.is_running, run.can_resume) == (True, False)
        with pytest.raises(AbdomenCTError, match="at work"):
            start_run(found, ["train"], engine)
        start_command(["cancel", str(found)], engine).result()
        stopped = wait_until(lambda: not (it := look_at(found)).is_running and it)
    assert not psutil.pid_exists(int(run.status.message))
    assert (stopped.status.state, stopped.can_resume, stopped.resume_arguments) == ("stopped", True, ["train", "study"])
    assert not found.exists()  # A training refuses a folder with anything in it.


def test_a_benchmarks_steps_and_logs_are_watched_and_it_stops_itself(tmp_path):
    _, record = scored_run(tmp_path)
    first, run, watcher = Toy("first"), RunFolder(record.folder), Watcher()
    second = Toy("second", (first,))
    second.order(run, "wait")
    with kept(run.path, command_line([second], run, "--device=cpu", "--jobs=1", "--progress=json")) as launch:
        watcher.watch(run.path)
        wait_until(lambda: "second: Held" in sight_of(watcher).log)
        seen = watcher.sight.run
        assert [(it.name, it.status.state) for it in seen.steps] == [("first", "done"), ("second", "running")]
        assert seen.status.fraction == 0.75
        watcher.choose_step(seen.steps[0])
        assert sight_of(watcher).log.endswith("Finished\n")
        seen.cancel()
        wait_until(lambda: not launch.is_running)
    assert launch.report.exit_code == 1  # It was not killed, which would leave its jobs in Slurm's queue.
    stopped = sight_of(watcher).run
    assert (stopped.status.state, stopped.steps[1].status.state) == ("stopped", "stopped")


def test_a_refused_start_says_why_and_leaves_the_command_that_resumes(tmp_path, engine):
    launch = Launch.of(tmp_path / "model")
    launch.begin(["train", "study", "--epochs=3"])
    launch.end(Report(["train", "study", "--epochs=3"], state="cancelled"))
    following = start_command(
        ["run", "full", str(tmp_path / "no study"), "-o", str(launch.output), "--rounds=2"], engine
    )
    assert (following.wait(), following.exit_code) == ("failed", 2)
    run = look_at(launch.output)
    assert (run.status.state, run.resume_arguments) == ("failed", ["train", "study", "--epochs=3"])
    assert "Only semi has rounds" in run.status.message and run.status.message in launch.log.read_text()


def test_a_python_without_the_packages_is_told_at_once(tmp_path):
    venv.create(tmp_path / "bare")
    bare = tmp_path / "bare" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    with pytest.raises(AbdomenCTError, match="No module named 'numpy'"):
        start_run(tmp_path / "model", ["train"], Engine(str(bare), os.environ)).result()
    assert known_runs() == []


def test_a_run_whose_computer_was_restarted_is_stopped_and_resumes_as_recorded(tmp_path):
    _, record = scored_run(tmp_path)
    launch = Launch.of(record.folder)
    launch.begin(["benchmark", "run", "full"])
    os.utime(launch.signals.heartbeat, (0, 0))
    run = look_at(record.folder)
    assert (run.status.state, run.resume_arguments) == ("stopped", record.resume_arguments)


def test_a_failure_is_forgotten_once_a_shell_has_finished_the_run(tmp_path):
    _, record = scored_run(tmp_path)
    launch = Launch.of(record.folder)
    launch.end(Report(["benchmark"], state="failed", errors=["No memory."], exit_code=1))
    assert look_at(record.folder).status.message == "No memory."
    os.utime(record.folder / "benchmark.json", (0, 0))
    (record.folder / "report.html").touch()
    assert look_at(record.folder).status.state == "done"


def test_a_run_from_elsewhere_joins_the_list_and_lost_scores_do_not_bar_resuming(tmp_path):
    _, record = scored_run(tmp_path)
    watcher, scores = Watcher(), record.scores_path(record.results[0])
    with pytest.raises(AbdomenCTError, match="holds no benchmark run"):
        watcher.watch(tmp_path)
    scores.rename(tmp_path / "aside")
    watcher.watch(record.folder)
    sight = sight_of(watcher)
    assert known_runs() == [record.folder] and sight.run.can_resume and str(scores) in sight.results.caveats["mine"][0]
    (tmp_path / "aside").rename(scores)
    assert sight_of(watcher).results.organs == ["liver", "spleen"]
