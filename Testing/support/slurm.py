"""A real Slurm of one node, on loopback, with its own key, ports and state. Like many clusters, it has no sacct."""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

_DAEMON_PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
_CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
# A requeued job waits for its credential to expire; 5 s is the least.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
KillWait=5
GresTypes=gpu
NodeName=node NodeHostname={host} NodeAddr={address} CPUs={cores} RealMemory=64000 Gres=gpu:1
PartitionName=main Nodes=node Default=YES
PartitionName=short Nodes=node MaxTime=10
"""


def hindrance():
    """Why no such Slurm can run here; None if it can."""
    if not all(shutil.which(name, path=_DAEMON_PATH) for name in ("munged", "slurmctld", "slurmd", "sbatch")):
        return "Slurm is not installed; on Debian, install slurm-wlm and munge"
    if not ipaddress.ip_address(_address()).is_loopback:
        return "Slurm listens on the address of this computer's name, which is not a loopback address here"
    return None


def _address():
    return socket.gethostbyname(socket.gethostname())


def _free_ports():
    with socket.create_server((_address(), 0)) as first, socket.create_server((_address(), 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


class Cluster:
    def __init__(self, folder):
        self.folder, self.daemons = folder, []
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf")}

    def ask(self, *command):
        done = subprocess.run(command, env=os.environ | self.environment, capture_output=True, text=True, check=True)
        return done.stdout.splitlines()

    def jobs(self, columns="%i", *filters):
        return self.ask("squeue", "--noheader", "--sort=i", f"--format={columns}", *filters)

    def empty(self):
        if jobs := self.jobs():
            self.ask("scancel", *jobs)
        self.wait_until(lambda: not self.jobs())

    def wait_until(self, condition):
        for _ in range(600):
            if any(daemon.poll() is not None for daemon in self.daemons):
                break
            if condition():
                return
            time.sleep(0.1)
        raise RuntimeError(f"Slurm did not get there:\n{(self.folder / 'log').read_text()}")

    @contextmanager
    def daemon(self, name, *arguments):
        command = [shutil.which(name, path=_DAEMON_PATH), *arguments]
        with (self.folder / "log").open("ab") as log:
            environment = os.environ | self.environment
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        self.daemons.append(process)
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def private_slurm(cores=16):
    """The node claims ``cores`` and one GPU, whatever the computer has."""
    with ExitStack() as stack:
        # Not under pytest's folders, whose paths can be too long for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        cluster, host = Cluster(folder), socket.gethostname().partition(".")[0]
        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        (folder / "slurm.conf").write_text(
            _CONFIGURATION.format(
                folder=folder, host=host, address=_address(), ports=_free_ports(), user=getpass.getuser(), cores=cores
            )
        )
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        # Without --force, munged wants its socket's folder open to every user.
        listening = [f"--socket={folder}/munge.socket", "--origin=127.0.0.1", "--force"]
        stack.enter_context(cluster.daemon("munged", "--foreground", *listening, *files))
        cluster.wait_until((folder / "munge.socket").exists)
        stack.enter_context(cluster.daemon("slurmctld", "-D", "-c"))
        cluster.wait_until(lambda: "Running as primary" in (folder / "log").read_text())
        stack.enter_context(cluster.daemon("slurmd", "-D", "-N", "node"))
        cluster.wait_until(lambda: cluster.ask("sinfo", "--noheader", "--format=%T") == ["idle"])
        stack.callback(cluster.empty)
        yield cluster


@pytest.fixture(scope="session")
def slurm_daemons():
    if reason := hindrance():
        pytest.skip(reason)
    with private_slurm() as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_daemons, monkeypatch):
    """Slurm's commands reach the private cluster, whose queue is empty."""
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_", "SQUEUE_", "SCANCEL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SLURM_CONF", slurm_daemons.environment["SLURM_CONF"])
    yield slurm_daemons
    slurm_daemons.empty()
