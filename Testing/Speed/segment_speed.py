"""Times ``abdomenct segment`` beside stock nnU-Net, each as a whole process. Run it on idle cores (Linux).

The network is TotalSegmentator 291's, with random weights and the background's bias raised.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTING = Path(__file__).parents[1]
MAKE_MODEL = "print(write_totalsegmentator_291(*map(Path, sys.argv[1:])))"
RUN_STOCK = "stock_predict(*map(Path, sys.argv[1:]))"


def with_support(statement, *arguments):
    # In a child, because a process inherits its parent's peak memory and torch is large.
    script = f"import sys; from pathlib import Path; from support.nnunet_models import *; {statement}"
    return [sys.executable, "-c", script, *arguments]


def measure(command, environment):
    """Seconds, and peak gigabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of test data")
    data = parser.parse_args().data
    scan = data / "full/hcc_011_ct.nii.gz"
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"PYTHONPATH": str(TESTING), "ABDOMENCT_HOME": f"{scratch}/home"}
        model = subprocess.check_output(with_support(MAKE_MODEL, scratch, data), env=environment, text=True)
        model = model.splitlines()[-1]
        command = [sys.executable, "-m", "abdomenct"]
        subprocess.run([*command, "models", "add", model, "--progress", "none"], env=environment, check=True)
        ours = [*command, "segment", scan, "-o", f"{scratch}/ours.nii.gz", "--locator", "starter", "--device", "cpu"]
        runs = {
            "abdomenct, first run": measure([*ours, "--progress", "none"], environment),
            "abdomenct, converted": measure([*ours, "--overwrite"], environment),
            "stock nnU-Net": measure(with_support(RUN_STOCK, model, scan, f"{scratch}/stock.nii.gz"), environment),
        }
    stock_s, stock_gb = runs["stock nnU-Net"]
    for name, (seconds, peak_gb) in runs.items():
        print(f"{name:22} {seconds:6.1f} s (1/{stock_s / seconds:.1f})  {peak_gb:.2f} GB ({peak_gb / stock_gb:.0%})")


if __name__ == "__main__":
    main()
