"""Scores the cases of a finished evaluation again with surface-distance, and fails if a score differs.

    python Testing/Speed/evaluate_peer.py REFERENCES PREDICTIONS RESULTS

It prints the peer's CPU seconds and the largest difference. The peer is handed masks that are already in memory.
"""

import sys
import time
from dataclasses import astuple
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from abdomenct.core.evaluation.tables import read_scores
from abdomenct.core.files import read_labels
from abdomenct.core.scheme import load_scheme
from support.surface_distance_oracle import oracle_metrics

SCHEME = load_scheme()


def read_pair(references, predictions, case):
    return [read_labels(Path(folder, f"{case}.nii.gz"), SCHEME) for folder in (references, predictions)]


def peer_scores(reference, prediction, distances=True):
    """Each organ's, and the CPU seconds."""
    scores, seconds = {}, 0
    for organ in SCHEME.organs:
        masks, started = [labels.voxels_kji == organ.value for labels in (reference, prediction)], time.process_time()
        scores[organ.name] = oracle_metrics(*masks, reference.spacing_kji_mm, distances=distances)
        seconds += time.process_time() - started
    return scores, seconds


def main(references, predictions, results):
    ours = read_scores(Path(results, "scores.csv"))
    peers = {case: peer_scores(*read_pair(references, predictions, case)) for case in {score.case for score in ours}}
    gap = np.abs([np.subtract(astuple(score.metrics)[:4], peers[score.case][0][score.organ]) for score in ours]).max()
    print(sum(seconds for _, seconds in peers.values()), gap)
    return 0 if gap <= 1e-6 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
