"""Times the worklist and Next inside Slicer. ``make speed-slicer`` runs it, on idle cores (Linux)."""

import gc
import shutil
import statistics
import sys
from pathlib import Path

import slicer

sys.path.append(str(Path(__file__).parent))

from in_slicer import run, seconds


def resident_mb():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def copies_of_one_case(folder, scan, labels, count):
    from abdomenct import Source, init_project

    (folder / "labels").mkdir(parents=True)
    shutil.copy(scan, folder / "case_0.nii.gz")
    shutil.copy(labels, folder / "labels/case_0.nii.gz")
    project = init_project(folder / "project", Source(folder)).project
    for number in range(1, count):
        shutil.copytree(project.case("case_0").folder, project.folder / "cases" / f"case_{number}")
    return str(project.folder)


def measure(scratch):
    from slicer_support import DATA, PanelTest

    from AbdomenCT1KLib.panels.actions import shared_actions

    PanelTest.arrange_window()
    scan, labels, actions = DATA / "full/hcc_011_ct.nii.gz", DATA / "full/hcc_011_model.nii.gz", shared_actions()
    for count, steps in ((1112, 8), (11120, 31)):
        folder = copies_of_one_case(scratch / str(count), scan, labels, count)
        slicer.util.selectModule("AbdomenCT1K")
        opening_s = min(seconds(lambda folder=folder: actions.open_project(folder)) for _ in range(2))
        actions.resume()
        next_s, memory_mb, nodes = [], [], []
        for _ in range(steps):
            PanelTest.idle(2)
            memory_mb.append(resident_mb())
            nodes.append(slicer.mrmlScene.GetNumberOfNodes())
            next_s.append(seconds(lambda: actions.step(+1)))
        print(f"{count} cases: worklist {opening_s:.2f} s, Next {statistics.median(next_s):.3f} s")
    print(f"Over {steps} cases: nodes {min(nodes)} to {max(nodes)}; MB", *(f"{it:.0f}" for it in memory_mb[::3]))
    print(f"Not read ahead: {statistics.median(seconds(lambda: actions.step(-1)) for _ in range(5)):.3f} s")
    actions.workspace.close()
    loading_s = []
    for _ in range(5):
        loading_s.append(
            seconds(lambda: (slicer.util.loadVolume(str(scan)), slicer.util.loadSegmentation(str(labels))))
        )
        for node in [
            *slicer.util.getNodesByClass("vtkMRMLVolumeNode"),
            *slicer.util.getNodesByClass("vtkMRMLSegmentationNode"),
        ]:
            slicer.mrmlScene.RemoveNode(node)
    own_s = statistics.median(loading_s)
    print(f"Slicer's own loading: {own_s:.3f} s; Next takes {statistics.median(next_s) / own_s:.2f} of that")


run(measure)
