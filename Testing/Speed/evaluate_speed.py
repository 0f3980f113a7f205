"""Times ``abdomenct evaluate`` against surface-distance on 512 x 512 cases, and checks that both score them alike.

    python Testing/Speed/evaluate_speed.py [DATA]

The references are the three model-labelled scans in DATA/full, and each prediction is a seeded warp of one by up to
4 mm. The peer is handed masks that are already in memory; the command starts Python and reads and writes its files.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from abdomenct.core.evaluation.metrics import compare_labels
from abdomenct.core.evaluation.tables import read_scores
from abdomenct.core.files import read_labels, write_labels
from abdomenct.core.scheme import load_scheme
from support.surface_distance_oracle import oracle_metrics

SCHEME = load_scheme()
SCANS = ("hcc_011", "ircad_17", "kits_00000")
CASE_COUNT = 10
WARP_MM = 4


def timed(work, *arguments, **options):
    """The result, and the wall and CPU seconds, those of child processes included."""

    def clocks():
        return np.array([time.perf_counter(), time.process_time() + sum(os.times()[2:4])])

    start = clocks()
    return work(*arguments, **options), clocks() - start


def warped(labels, random):
    voxels_kji = labels.voxels_kji
    for axis, (size, spacing_mm) in enumerate(zip(voxels_kji.shape, labels.spacing_kji_mm, strict=True)):
        moves_mm = WARP_MM / 3**0.5 * np.sin(np.arange(size) * spacing_mm / 15 + random.uniform(0, 2 * np.pi))
        voxels_kji = voxels_kji.take(np.rint(np.arange(size) + moves_mm / spacing_mm).astype(int), axis, mode="clip")
    return labels.with_voxels(voxels_kji)


def peer_scores(reference, prediction, distances):
    scores, seconds = {}, 0
    for organ in SCHEME.organs:
        masks = [labels.voxels_kji == organ.value for labels in (reference, prediction)]
        scores[organ.name], taken = timed(oracle_metrics, *masks, reference.spacing_kji_mm, distances=distances)
        seconds += taken
    return scores, seconds


def show(title, ours, peers):
    ratios = [
        f"{clock} {own:.2f} s against {peer:.2f} s, 1/{peer / own:.1f}"
        for clock, own, peer in zip(("wall", "CPU"), ours, peers, strict=True)
    ]
    print(f"{title}: {'; '.join(ratios)}", flush=True)


def main(data, folder):
    random, expected, peer_seconds = np.random.default_rng(0), {}, 0
    (folder / "scans").mkdir()
    for index in range(CASE_COUNT):
        scan, case = SCANS[index % len(SCANS)], f"case_{index}"
        reference = read_labels(data / "full" / f"{scan}_model.nii.gz", SCHEME)
        prediction = warped(reference, random)
        write_labels(folder / "reference" / f"{case}.nii.gz", reference, SCHEME)
        write_labels(folder / "prediction" / f"{case}.nii.gz", prediction, SCHEME)
        shutil.copyfile(data / "full" / f"{scan}_ct.nii.gz", folder / "scans" / f"{case}.nii.gz")
        if index < len(SCANS):
            tolerances_mm = dict.fromkeys(SCHEME.organs, 1.0)
            runs = [timed(compare_labels, reference, prediction, tolerances_mm, distances=False)[1] for _ in range(3)]
            ours = np.median(runs, axis=0)  # One run is too short to time well.
            show(f"DSC and NSD of {scan}", ours, peer_scores(reference, prediction, distances=False)[1])
        expected[case], taken = peer_scores(reference, prediction, distances=True)
        peer_seconds += taken

    command = [sys.executable, "-m", "abdomenct", "evaluate", folder / "reference", folder / "prediction"]
    command += ["-o", folder / "results", "--progress", "none"]
    for title, more in (("with the report", []), ("with the report and --scans", ["--scans", folder / "scans"])):
        _, ours = timed(subprocess.run, command + more, check=True, stdout=subprocess.DEVNULL)
        show(f"The command on {CASE_COUNT} cases, {title}", ours, peer_seconds)
    scores = read_scores(folder / "results" / "scores.csv")
    gap = np.abs([np.subtract(astuple(it.metrics)[:4], expected[it.case][it.organ]) for it in scores]).max()
    print(f"Largest difference from the peer in {4 * len(scores)} values: {gap:.1e}")
    return 0 if gap <= 1e-6 else 1


if __name__ == "__main__":
    default = os.environ.get("ABDOMENCT_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data"
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else default), Path(scratch)))
