import os
import sys
import time
import venv

import psutil
import pytest

from abdomenct import AbdomenCTError
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.job import Command, ProcessJob
from support.projects import small_project

STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(60)"
WITH_A_WORKER = f"""
import json, os, subprocess, sys, time
worker = subprocess.Popen([sys.executable, "-c", {STUBBORN!r}], stdout=subprocess.PIPE)
worker.stdout.readline()
print(json.dumps({{"event": "result", "pids": [os.getpid(), worker.pid]}}), flush=True)
time.sleep(60)
"""


def python(script):
    return Command([sys.executable, "-c", script], os.environ)


def started_tree():
    job = ProcessJob().start([python(WITH_A_WORKER)])
    while job.poll() == "running" and not job.results:
        time.sleep(0.02)
    return job, [psutil.Process(pid) for pid in job.results[0]["pids"]]


def all_end(processes):
    return all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(processes, timeout=2)[1])


def test_cancel_ends_the_whole_process_tree_and_removes_the_scratch_folder():
    job, processes = started_tree()
    job.cancel()
    assert (job.poll(), job.folder.exists()) == ("cancelled", False)
    assert all_end(processes)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no out-of-memory killer")
def test_a_killed_engine_is_reported_and_leaves_no_worker():
    job, processes = started_tree()
    processes[0].kill()
    with pytest.raises(AbdomenCTError, match="lack of memory"):
        job.result()
    assert all_end(processes)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a named pipe")
def test_the_engine_ends_and_the_copy_of_the_scan_goes_when_slicer_crashes(tmp_path):
    os.mkfifo(tmp_path / "screening.json")  # Keeps the engine waiting for ever.
    project = small_project(tmp_path).folder
    script = f"""
import os, sys, time
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.job import ProcessJob
job = ProcessJob()
(job.folder / "scan.nii").touch()
job.start([Engine(sys.executable, os.environ).command("screen", {str(project)!r}, "-o", {str(tmp_path)!r})])
time.sleep(60)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(tmp_path)}
    slicer = psutil.Popen([sys.executable, "-c", script], env=environment)
    with (tmp_path / "screening.json").open("w"):  # Opens once the engine does.
        children, copies = slicer.children(), list(tmp_path.glob("abdomenct-*/scan.nii"))
        slicer.kill()
        slicer.wait()
        assert (len(children), len(copies), all_end(children)) == (2, 1, True)
        assert not copies[0].parent.exists()


def test_a_copy_of_a_scan_that_a_power_cut_left_goes_with_a_later_job(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    left, in_use = (ProcessJob().folder / "scan.nii" for _ in range(2))
    (users := tmp_path / "abdomenct-demo/scan.nii").parent.mkdir()
    for path in (left, users):
        path.touch()
        os.utime(path, (0, 0))
    in_use.touch()
    ProcessJob().cancel()
    assert (left.exists(), in_use.exists(), users.exists()) == (False, True, True)


def test_a_job_that_is_cancelled_while_it_prepares_runs_no_command_and_leaves_nothing(tmp_path):
    def prepare(progress):
        while True:
            (job.folder / "scan.nii").touch()
            progress.update("writing")

    job, before = ProcessJob(), psutil.Process().children()
    command = Command(
        [sys.executable, "-c", f"open({str(tmp_path / 'ran')!r}, 'w')"], os.environ, ends_with_parent=True
    )
    assert job.start([command], prepare=prepare).poll() == "running"
    job.cancel()
    assert (job.poll(), job.folder.exists(), (tmp_path / "ran").exists()) == ("cancelled", False, False)
    assert psutil.Process().children() == before


def test_events_survive_noise_and_arriving_in_pieces():
    script = r"""
import sys, time
sys.stdout.buffer.write(b'\xff noise\n42\n{"event": "warning", "mess'); sys.stdout.flush(); time.sleep(0.2)
print('age": "gr\\u00fcn"}')
"""
    job = ProcessJob().start([python(script), python("pass")], finish=lambda: "loaded")
    assert (job.result(), job.warnings) == ("loaded", ["grün"])


def test_a_failed_command_stops_the_rest_and_shows_its_last_words(tmp_path):
    job = ProcessJob().start(
        [python("raise SystemExit('no such wheel')"), python(f"open({str(tmp_path / 'ran')!r}, 'w')")]
    )
    with pytest.raises(AbdomenCTError, match="no such wheel"):
        job.result()
    assert not (tmp_path / "ran").exists()


def test_an_engine_that_is_not_set_up_says_what_to_do():
    with pytest.raises(AbdomenCTError, match="Set up engine"):
        Engine("", {}).start("doctor")


def test_a_python_without_the_packages_is_told_apart(tmp_path):
    venv.create(tmp_path)
    bare = tmp_path / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    with pytest.raises(AbdomenCTError, match="numpy cannot be imported"):
        Engine(str(bare), os.environ).start("doctor").result()
