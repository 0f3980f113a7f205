"""Times ``abdomenct evaluate`` against surface-distance on 512 x 512 cases, and checks that both score them alike.

    python Testing/Speed/evaluate_speed.py [DATA]

The references are the three model-labelled scans in DATA/full. A prediction is a seeded warp of one by up to 4 mm, or
the starter model's. Times are CPU seconds, and ours are the median of three runs. The peer is handed masks that are
already in memory; the command starts Python and reads and writes its files.
"""

import os
import shutil
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from evaluate_peer import SCHEME, peer_scores, read_pair
from measuring import measure, row, table
from scale_inputs import warped

from abdomenct.core.evaluation.metrics import compare_labels
from abdomenct.core.files import read_labels, write_labels

SCANS = ("hcc_011", "ircad_17", "kits_00000")
RUNS = 3


def copy_cases(data, folder, count):
    for kind, ending in (("reference", "model"), ("scans", "ct")):
        (folder / kind).mkdir(parents=True)
        for index in range(count):
            shutil.copyfile(
                data / f"full/{SCANS[index % len(SCANS)]}_{ending}.nii.gz", folder / kind / f"{index}.nii.gz"
            )


def show(title, seconds, peer_seconds, gap=""):
    row(
        title, f"{np.median(seconds):.2f} s", f"{peer_seconds:.1f} s", f"1/{peer_seconds / np.median(seconds):.1f}", gap
    )


def time_overlaps(folder):
    for index, scan in enumerate(SCANS):
        pair = read_pair(folder / "reference", folder / "prediction", index)
        timer = timeit.Timer(
            lambda pair=pair: compare_labels(*pair, dict.fromkeys(SCHEME.organs, 1.0), False), timer=time.process_time
        )
        show(f"DSC and NSD of {scan}, in memory", timer.repeat(RUNS, 1), peer_scores(*pair, distances=False)[1])


def command_seconds(folder, *options):
    inputs = folder / "reference", folder / "prediction", "-o", folder / "results", "--progress", "none"
    return [
        measure("-m", "abdomenct", "evaluate", *inputs, *options, OMP_NUM_THREADS="1").cpu_seconds for _ in range(RUNS)
    ]


def time_command(title, folder):
    """Returns the peer's seconds."""
    options = {"": [], ", `--no-report`": ["--no-report"], ", `--scans`": ["--scans", folder / "scans"]}
    ours = {title + name: command_seconds(folder, *words) for name, words in options.items()}
    inputs = (folder / name for name in ("reference", "prediction", "results"))
    peer_seconds, gap = map(float, measure(Path(__file__).with_name("evaluate_peer.py"), *inputs).last_line.split())
    for name, seconds in ours.items():
        show(name, seconds, peer_seconds, f"{gap:.0e}")
    return peer_seconds


def main(data, folder):
    table("Evaluating", "Work", "CPU time", "The peer's", "Share", "Largest difference")
    random = np.random.default_rng(0)
    copy_cases(data, ten := folder / "ten", 10)
    for index in range(10):
        reference = read_labels(ten / f"reference/{index}.nii.gz", SCHEME)
        write_labels(ten / f"prediction/{index}.nii.gz", warped(reference, random), SCHEME)
    time_overlaps(ten)
    peer_seconds = time_command("10 warped cases", ten)

    for kind in ("reference", "prediction"):
        (hundred := folder / "hundred" / kind).mkdir(parents=True)
        for index in range(100):
            shutil.copyfile(ten / kind / f"{index % 10}.nii.gz", hundred / f"{index}.nii.gz")
    show("Those ten times over, against ten times the peer's", command_seconds(hundred.parent), 10 * peer_seconds)

    copy_cases(data, real := folder / "starter", len(SCANS))
    measure(
        "-m", "abdomenct", "segment", real / "scans", "-o", real / "prediction", "--model=starter", "--progress=none"
    )
    time_command("3 predictions of `starter`", real)


if __name__ == "__main__":
    default = os.environ.get("ABDOMENCT_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data"
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else default), Path(scratch))
