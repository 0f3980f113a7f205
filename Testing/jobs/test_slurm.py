import ipaddress
import signal

import psutil
import pytest

from abdomenct import AbdomenCTError, Progress, UsageError
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.runner import ExecutionConfig
from abdomenct.jobs.slurm_options import SlurmOptions
from support.toy_steps import GpuToy, Toy, command, go, going, processes_of, states, wait_until

A = Toy("a")
B = Toy("b", (A,))


def on_slurm(device="cpu", jobs=None, **settings):
    return ExecutionConfig.choose(device, jobs, settings)


def job_numbers(step, run):
    return [attempt["environment"]["SLURM_JOB_ID"] for attempt in step.attempts(run)]


def test_the_test_cluster_listens_only_on_loopback(slurm):
    sockets = [socket for daemon in slurm.daemons for socket in psutil.Process(daemon.pid).net_connections()]
    addresses = [socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN]
    assert [ipaddress.ip_address(address).is_loopback for address in addresses] == [True, True]


def test_a_failure_spares_independent_steps_and_a_second_run_does_the_rest(slurm, folder):
    other = Toy("other")
    A.order(folder, "fail")
    with pytest.raises(AbdomenCTError, match=r"^The step 'a' failed\. It was told to fail\. The same"):
        go([B, other], folder, on_slurm(cpus_per_task="3"))
    assert (states(folder), slurm.jobs()) == ({"a": "failed", "b": "waiting", "other": "done"}, [])
    environment = other.attempts(folder)[0]["environment"]
    assert (environment["OMP_NUM_THREADS"], environment["nnUNet_n_proc_DA"]) == ("3", "3")
    log = other.folder_in(folder).log.read_text()
    assert all(line in log for line in (f"Slurm job {environment['SLURM_JOB_ID']} on node", "other prints", "Finished"))

    A.order(folder, "")
    go([B, other], folder, ExecutionConfig.choose("cpu", 1))
    assert [len(step.attempts(folder)) for step in (A, B, other)] == [2, 1, 1]


def test_a_sites_sbatch_variables_do_not_overrule_the_runs_options(slurm, folder, monkeypatch):
    site = {"PARTITION": "main", "JOB_NAME": "site", "EXPORT": "NONE", "OUTPUT": "/dev/null"}
    for name, value in site.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    monkeypatch.setenv("nnUNet_n_proc_DA", "7")
    go([A], folder, on_slurm(partition="short"))
    (job,) = slurm.jobs("%P %j", "--states=all", f"--jobs={job_numbers(A, folder)[0]}")
    assert job.startswith("short a-") and "a prints" in A.folder_in(folder).log.read_text()
    assert A.attempts(folder)[0]["environment"]["nnUNet_n_proc_DA"] == "7"


def test_jobs_outlive_the_terminal_are_adopted_and_resume_after_the_time_limit(slurm, folder, monkeypatch):
    A.order(folder, "wait")
    with command([B], folder, "--slurm") as process:
        wait_until(lambda: A.attempts(folder) and len(slurm.jobs()) == 2)
        process.send_signal(signal.SIGHUP)
        assert process.wait() == -signal.SIGHUP
    first, second = slurm.jobs()
    assert slurm.jobs("%E")[1].startswith(f"afterok:{first}")

    slurm.ask("scancel", "--batch", "--signal=USR2", first)
    wait_until(lambda: slurm.jobs("%T") == ["PENDING", "PENDING"])
    assert not list(folder.path.rglob(".partial-*"))
    A.order(folder, "")
    monkeypatch.setenv("SQUEUE_PARTITION", "short")
    go([B], folder, on_slurm())
    monkeypatch.delenv("SQUEUE_PARTITION")

    assert (job_numbers(A, folder), job_numbers(B, folder)) == ([first, first], [second])
    assert B.result(folder).read_text() == "ab"
    assert "Queued again at the time limit" in A.folder_in(folder).log.read_text()
    assert slurm.jobs("%i", "--states=all")[-1] == second


def test_a_step_that_gets_no_further_is_not_requeued_for_ever(slurm, folder):
    A.order(folder, "wait")
    with going([B], folder, on_slurm()) as future:
        wait_until(lambda: A.attempts(folder))
        (A.folder_in(folder).path / "slurm/reached.txt").write_text("0.1\n0.5\n0.5\n")
        slurm.ask("scancel", "--batch", "--signal=USR2", *job_numbers(A, folder))
        with pytest.raises(AbdomenCTError, match="met its time limit 3 times and got no further; give more"):
            future.result()
    assert slurm.jobs() == []


def test_ctrl_c_cancels_the_jobs(slurm, folder):
    A.order(folder, "wait")
    with command([B], folder, "--slurm") as process:
        wait_until(lambda: A.attempts(folder))
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].endswith("Error: Stopped; run the same command again to go on.\n")
    wait_until(lambda: not slurm.jobs())
    assert (processes_of(folder), list(folder.path.rglob(".partial-*"))) == ([], [])
    assert states(folder) == {"a": "stopped", "b": "waiting"}


def test_a_file_cancels_jobs_that_have_lost_their_command(slurm, folder):
    def lost_terminal(_event):
        raise BrokenPipeError

    A.order(folder, "wait")
    with pytest.raises(BrokenPipeError):
        go([B, Toy("later")], folder, on_slurm(jobs=1), Progress(lost_terminal))
    wait_until(lambda: A.attempts(folder))
    assert slurm.jobs("%T") == ["RUNNING", "PENDING", "PENDING"]
    assert folder.is_running

    folder.cancel()

    wait_until(lambda: not slurm.jobs())
    assert slurm.jobs("%T", "--states=all")[-3:] == ["CANCELLED"] * 3
    assert (processes_of(folder), folder.is_running) == ([], False)


def test_only_steps_that_use_a_gpu_ask_for_one(slurm, folder):
    execution, events = on_slurm("auto", hold="", time="2:00:00", **{"cpu:partition": "short", "cpu:time": "5"}), []
    assert execution.device == "cuda"
    with going([GpuToy("train"), A], folder, execution, Progress(events.append)) as future:
        wait_until(lambda: any("(Slurm: JobHeldUser)" in event.message for event in events))
        assert slurm.jobs("%b %c %P %l") == ["gres:gpu:1 8 main 2:00:00", "N/A 4 short 5:00"]
        folder.cancel()
        assert isinstance(future.exception(), KeyboardInterrupt)
    assert slurm.jobs() == []


def test_a_job_that_someone_else_cancels_is_named(slurm, folder):
    with going([B], folder, on_slurm(hold="")) as future:
        first, _ = wait_until(lambda: len(jobs := slurm.jobs()) == 2 and jobs)
        slurm.ask("scancel", first)
        with pytest.raises(AbdomenCTError, match=f"^The step 'a' failed. It stopped .Slurm job {first} was cancelled"):
            future.result()
    assert slurm.jobs() == []


@pytest.mark.parametrize(
    ("given", "with_gpu", "without"),
    [
        ({"gres": "gpu:a100:1"}, {"gres": "gpu:a100:1"}, {}),
        ({"gpus": "1", "mem-per-gpu": "9G"}, {"gpus": "1", "mem-per-gpu": "9G"}, {}),
        ({"gres": "disk:5"}, {"gres": "disk:5,gpu:1"}, {"gres": "disk:5"}),
        ({"cpu:gres": "gpu:t4:1"}, {"gres": "gpu:1"}, {"gres": "gpu:t4:1"}),
    ],
)
def test_the_users_own_gpu_options_replace_ours(given, with_gpu, without):
    options, common = SlurmOptions(given, "cuda", None), {"nodes": "1", "ntasks": "1"}
    assert options.for_job(with_gpu=True) == common | {"cpus-per-task": "8"} | with_gpu
    assert options.for_job(with_gpu=False) == common | {"cpus-per-task": "4"} | without


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"partiton": "main"}, "unrecognized option '--partiton=main'"),
        ({"partition": "absent"}, "invalid partition specified: absent"),
        ({"time": "soon"}, "Invalid --time"),
        ({"gres": "gpu:7"}, "--gres=gpu:7.*or choose the device cpu"),
        ({"depend": "afterok:1"}, "'depend' would disturb"),
        ({"p": "main"}, "use sbatch's long names"),
        ({"comment": "two\nlines"}, "not a setting"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_queued(slurm, settings, message):
    with pytest.raises(UsageError, match=message) as refusal:
        on_slurm("auto", **settings)
    assert ("\n" in str(refusal.value), slurm.jobs()) == (False, [])


def test_a_path_that_slurm_would_rewrite_is_refused(slurm, tmp_path):
    with pytest.raises(UsageError, match="choose a path without %"):
        go([A], RunFolder(tmp_path / "15%jobs"), on_slurm())


def test_without_slurm_the_message_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="Slurm's commands were not found"):
        on_slurm()
