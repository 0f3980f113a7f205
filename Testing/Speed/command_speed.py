"""Times a team's commands on a project and on one with ten times the cases, through each interface, in CPU seconds.

    python Testing/Speed/command_speed.py DATA [--cases N ...] [--full] [--through shell|python|slicer ...]

The cases are the cohort's labelled scans at half their resolution, or with ``--full`` the three of 512 x 512, each with
noise of its own. ``slicer`` is the batch mode of $SLICER, for its commands. ``python`` leaves out the start.
"""

import argparse
import io
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
from measuring import row, table

from abdomenct import Volume, load_scheme, read_labels, read_scan
from abdomenct.cli.main import main as run_command
from abdomenct.core.files import write_volume

BATCH = Path(__file__).parents[2] / "AbdomenCT1K/AbdomenCT1KLib/batch.py"
# In this order, and whether batch mode has it.
COMMANDS = {
    "project init study --images ../images --labels ../ann --cases ../cases.csv": False,
    "project status study": True,
    "project check study": False,
    "project describe study -o described": True,
    "project export study -o exported": False,
    "project export study -o nnunet --format nnunet": False,
    "project export study -o volumes.csv --format volumes": False,
    "benchmark run weak study -o weak --dry-run": False,
    "benchmark export weak study -o sparse": False,
    "project add study --images ../images --labels ../bob --rater bob --first-rater ann": False,
    "project agreement study -o agreement": True,
    "project consensus study": True,
    "project assign study --to cy": True,
    "project notes study": True,
    "project scheme study abdomenct1k-12": True,
    "project export study -o twelve --state drafted": False,
}


def write_cases(data, folder, count, is_full):
    """The second rater's labels lie one voxel off."""
    patterns = ("full/*_ct.*", "full/*_model.*") if is_full else ("cohort/images/*", "cohort/labels/*")
    scans, label_maps = (sorted(data.glob(pattern)) for pattern in patterns)
    step, rows = 1 if is_full else 2, ["case,split"]
    for number in range(count):
        file = label_maps[index := number % len(label_maps)]
        stem = file.name.removesuffix(".nii.gz").removesuffix("_model")
        scan, labels = read_scan(next(it for it in scans if it.name.startswith(stem))), read_labels(file, load_scheme())
        hu_kji, labels_kji = (each.voxels_kji[::step, ::step, ::step] for each in (scan, labels))
        noise_hu = np.random.default_rng(number).integers(-5, 6, hu_kji.shape, np.int16)
        volumes = {"images": hu_kji + noise_hu, "ann": labels_kji, "bob": np.roll(labels_kji, 1, 2)}
        for kind, voxels_kji in volumes.items():
            volume = Volume(voxels_kji, scan.ijk_to_ras @ np.diag([step, step, step, 1]))
            write_volume(folder / kind / f"case_{number}.nii.gz", volume)
        rows.append(f"case_{number},{'train' if index else 'test'}")
    (folder / "cases.csv").write_text("\n".join(rows))


def in_process(*start):
    return lambda words: subprocess.run([*start, *words], capture_output=True, check=False).returncode


def in_python(words):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        return run_command(words)


INTERFACES = {
    "shell": in_process(sys.executable, "-m", "abdomenct"),
    "python": in_python,
    "slicer": in_process(
        os.environ.get("SLICER", "Slicer"), "--no-splash", "--no-main-window", "--python-script", BATCH
    ),
}


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def column(interface, folder):
    (folder / "work").mkdir()
    with chdir(folder / "work"):
        for command, is_in_batch_mode in COMMANDS.items():
            is_timed, started_s = is_in_batch_mode or interface != "slicer", cpu_seconds()
            status = INTERFACES[interface if is_timed else "python"](command.split())
            yield f"{cpu_seconds() - started_s:.2f}" * is_timed + f" (exit status {status})" * bool(status)
    shutil.rmtree(folder / "work")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", type=int, nargs="+", default=[30, 300])
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--through", choices=INTERFACES, nargs="+", default=["shell", "python"])
    options, columns = parser.parse_args(), {}
    os.environ.update(OMP_NUM_THREADS="1", ABDOMENCT_PYTHON=sys.executable)
    for count in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            write_cases(options.data, Path(scratch), count, options.full)
            for interface in options.through:
                columns[f"{count} cases, {interface}"] = list(column(interface, Path(scratch)))
    table("A team's commands, in CPU seconds", "Command", *columns)
    for cells in zip(COMMANDS, *columns.values(), strict=True):
        row(*cells)


if __name__ == "__main__":
    main()
