"""Scored predictions that no network made, for the tests of what shows them."""

import numpy as np

from abdomenct.benchmarks.record import BenchmarkRun, Result
from abdomenct.core.evaluation.plan import plan_evaluation
from abdomenct.core.evaluation.run import run_evaluation
from abdomenct.core.files import write_volume
from abdomenct.core.volume import Volume
from support.noise import grid, noise_scan
from support.screening import project_of

SHAPE_KJI = (14, 12, 16)
ISLAND_KJI = (11, 2, 13)


def blocks(missed_slices=0, with_island=False):
    """A liver of eight slices and a spleen of 27 voxels. The island is one more voxel of spleen."""
    labels_kji = np.zeros(SHAPE_KJI, np.uint8)
    labels_kji[2 + missed_slices : 10, 3:9, 1:6] = 1
    labels_kji[4:7, 4:7, 9:12] = 3
    labels_kji[ISLAND_KJI] = 3 * with_island
    return Volume(labels_kji, grid("LAS"))


def scored_run(folder):
    """Of the result "mine": case a has the island, and b lacks half of its liver. Returns the project and the run."""
    cases = {name: (noise_scan(SHAPE_KJI, grid("LAS"), seed), blocks()) for seed, name in enumerate("ab")}
    project, output = project_of(folder, cases, orientation="IPL"), folder / "run"
    predictions = {name: f"predicted/{name}.nii.gz" for name in cases}
    for name, labels in (("a", blocks(with_island=True)), ("b", blocks(missed_slices=4))):
        write_volume(output / predictions[name], labels.reoriented("RPI"))
    plan = plan_evaluation(folder / "labels", output / "predicted", organs=["liver", "spleen"])
    run_evaluation(plan, output / "results/mine")
    result = Result("mine", "own", "results/mine", "", ["liver", "spleen"], predictions, {"a": 1, "b": 1})
    arguments = ["benchmark", "run", "full", str(project.folder), "--preset=cpu"]
    run = BenchmarkRun(output, "0", "full", str(project.folder), project.identifier, arguments, {}, {}, [], [result])
    run.write()
    return project, run
