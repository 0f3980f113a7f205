"""Timing whole processes, and printing tables."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_gb: float
    last_line: str
    system_seconds: float  # A part of the CPU time, mostly that of providing memory.


def measure(*command, **variables):
    """A child inherits its parent's peak memory, so the caller must have imported nothing large."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, command)]
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True) as process:
        lines = process.stdout.read().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    seconds = time.perf_counter() - started
    peak_gb = usage.ru_maxrss * 1024 / 1e9
    return Run(seconds, usage.ru_utime + usage.ru_stime, peak_gb, "".join(lines[-1:]), usage.ru_stime)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(title, *headings):
    print(f"\n{title}\n")
    row(*headings)
    print("|---" * len(headings) + "|")
