"""Times a click beside Grow from seeds, and a second Segment beside the first. ``make speed-clicks`` runs it.

``ABDOMENCT_EARLIER`` may name the folder of an earlier release, whose Segment is then timed too. For a Slicer that was
built without the filter of Grow from seeds, ``ABDOMENCT_GROWCUT_PYTHON`` names a Python that has ``itk-growcut``.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import qt
import slicer
from vtk.util.numpy_support import vtk_to_numpy

sys.path.append(str(Path(__file__).parent))

from in_slicer import run, seconds, segment_seconds, until
from measuring import row, table

HERE = Path(__file__).parent
SLICES = 900
DOT_MM = 10


def earlier_segment_seconds(release, scan_path, scratch):
    """In a Slicer of its own, while this one waits."""
    from slicer_support import MODULES, slicer_command

    modules, output = [Path(release, name).absolute() for name in MODULES], scratch / "earlier.txt"
    command = slicer_command(HERE / "earlier_segment.py", scan_path, output, modules=modules)
    environment = slicer.util.startupEnvironment() | {"ABDOMENCT_HOME": str(scratch / "earlier home")}
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    return float(output.read_text())


def time_segment(panel, scan_path, scratch):
    """Returns a volume and its draft. A first Segment starts a process and loads the model."""
    from AbdomenCT1KLib.logic.resident import stop_residents

    def press():
        slicer.app.processEvents()
        time_s = segment_seconds(panel.draft_box)
        if effect := panel.editor_box.editor.activeEffect():  # The click tool now gets ready, unseen.
            until(lambda: not effect.self().tool.is_busy)
        return time_s

    pairs_s = []
    for index in range(2):  # Each pair on a new file in an empty scene, as for another patient.
        slicer.mrmlScene.Clear()
        volume_node = slicer.util.loadVolume(str(shutil.copyfile(scan_path, scratch / f"ct_{index}.nii.gz")))
        pairs_s.append([press(), press()])
    stop_residents()
    opening_s, again_s = np.transpose(pairs_s)
    times_s = {
        "The first": opening_s[0],
        "A second, on the same scan": np.median(again_s),
        "A second, on another file": opening_s[1],
    }
    release = os.environ.get("ABDOMENCT_EARLIER")
    earlier_s = release and earlier_segment_seconds(release, scan_path, scratch)
    table("Segment with the starter, on hcc_011", "Segment", "Seconds", "Share of the earlier release's second")
    for title, time_s in (times_s | ({"The earlier release's second": earlier_s} if release else {})).items():
        row(title, f"{time_s:.2f}", f"{time_s / earlier_s:.2f}" if release else "")
    return volume_node, panel.editor_box.editor.segmentationNode()


def wrong_places(scan, draft_kji, truth_kji):
    """Where each organ of the draft is most wrong, on every 16th slice: its name, the place and the direction."""
    from abdomenct import load_scheme
    from support.balls import ras_of
    from support.simulated_user import next_click

    for organ in load_scheme().organs:
        for k in range(0, len(draft_kji), 16):
            masks = (labels_kji[k, None] == organ.value for labels_kji in (draft_kji, truth_kji))
            if found := next_click(*masks, scan.spacing_kji_mm):
                yield organ.name, ras_of(scan, (k, *found[0][1:])), found[1]


def scans(scan, draft_kji):
    """The scan, a long one with the same organs, and one with thin slices, whose organs have ten times the voxels."""
    from abdomenct import Volume

    count = len(draft_kji)
    yield f"512x512x{count}", scan, draft_kji
    padding = ((0, SLICES - count), (0, 0), (0, 0))
    yield (
        f"{SLICES}, long",
        Volume(np.pad(scan.voxels_kji, padding, "edge"), scan.ijk_to_ras),
        np.pad(draft_kji, padding),
    )
    order, thinner = np.arange(SLICES) * count // SLICES, np.diag([1, 1, count / SLICES, 1])
    thinner[2, 3] = (count / SLICES - 1) / 2
    yield f"{SLICES}, thin", Volume(scan.voxels_kji[order], scan.ijk_to_ras @ thinner), draft_kji[order]


def edit(panel, volume_node, labels_kji):
    from abdomenct import load_scheme
    from abdomenct.core.drawing import Drawing
    from abdomenct.core.terminology import segment_styles
    from AbdomenCT1KLib.logic.scene import ijk_to_local
    from AbdomenCT1KLib.logic.segments import add_segmentation, write_drawing
    from AbdomenCT1KLib.panels.views import show_organs

    node, styles = add_segmentation(volume_node, "labels"), segment_styles(load_scheme(), labels_kji)
    write_drawing(node, Drawing.of_labels(labels_kji, styles, {}), ijk_to_local(volume_node))
    panel.editor_box.edit(volume_node, node)
    show_organs(volume_node, node)
    return node


def click_seconds(editor, places):
    """For each click: until the window is on the screen with the change in it, and until all that follows is done."""
    from slicer_mouse import click, click_tool, show
    from slicer_support import PanelTest

    def time_click(tool, point_ras, inside):
        earlier, shown_s = tool.preview, []

        def note_frame():
            if tool.preview not in (None, earlier):
                shown_s.append(time.perf_counter() - started)

        def answer():
            click(point_ras, keys=qt.Qt.NoModifier if inside else qt.Qt.ControlModifier)
            until(lambda: not tool.is_busy)

        canvas.connect("frameSwapped()", note_frame)
        started = time.perf_counter()
        done_s = seconds(answer)
        canvas.disconnect("frameSwapped()", note_frame)
        return [(shown_s[0], done_s)] if shown_s else []  # An earlier click may have put it right.

    view = slicer.app.layoutManager().sliceWidget("Red").sliceView()
    canvas, times_s = view.childAt(view.rect.center()), []
    for name, point_ras, inside in places:
        tool = click_tool(editor, name)
        show(point_ras)
        until(lambda tool=tool: not tool.is_busy)
        slicer.app.processEvents()
        PanelTest.idle(0.2)
        times_s += time_click(tool, point_ras, inside)
    return np.array(times_s)


def time_growing(panel, volume_node, draft_kji, scratch):
    """For the liver, from three of its slices: the first preview, and its update after one more dot of paint."""
    from slicer_support import PanelTest

    from abdomenct.core.resampling import bounding_box
    from AbdomenCT1KLib.logic.scene import volume_from_node
    from support.balls import ras_of
    from support.mrml import labels_of

    seeds_kji, (along_k, *in_plane) = np.zeros_like(draft_kji), bounding_box(draft_kji == 1)
    drawn_k = np.linspace(along_k.start, along_k.stop - 1, 3).astype(int)
    for k in drawn_k:
        seeds_kji[k, *in_plane] = np.where(draft_kji[k, *in_plane] == 1, 1, 2)
    node, editor, scan = edit(panel, volume_node, seeds_kji), panel.editor_box.editor, volume_from_node(volume_node)
    editor.setActiveEffectByName("Grow from seeds")
    effect = editor.activeEffect().self()
    editor.activeEffect().setParameter("AutoUpdate", 0)
    first_s = seconds(effect.onPreview)
    grown = effect.getPreviewNode().GetSegmentation().GetNthSegment(0).GetRepresentation("Binary labelmap")
    grown_count = 0 if grown.IsEmpty() else np.count_nonzero(vtk_to_numpy(grown.GetPointData().GetScalars()))
    box = tuple(slice(low, high + 1) for low, high in np.reshape(effect.clippedMasterImageData.GetExtent(), (3, 2)))[
        ::-1
    ]
    between_k = drawn_k[:2].mean().astype(int)
    place_kji = between_k, *np.argwhere(draft_kji[between_k] == 1).mean(axis=0)
    PanelTest.paint_dot(editor, "kidney", ras_of(scan, place_kji), DOT_MM)
    editor.setActiveEffectByName("Grow from seeds")
    if grown_count > np.count_nonzero(seeds_kji):
        timed, times_s = "Slicer's effect", (first_s, seconds(effect.onPreview))
    elif python := os.environ.get("ABDOMENCT_GROWCUT_PYTHON"):
        arrays = {"scan_kji": scan.voxels_kji, "seeds_kji": seeds_kji, "more_seeds_kji": labels_of(node, volume_node)}
        arrays = {
            name: values[box].astype(np.uint8 if "seeds" in name else np.int16) for name, values in arrays.items()
        }
        np.savez(scratch / "growing.npz", spacing_ijk_mm=scan.spacing_ijk_mm, **arrays)
        command = [python, HERE / "growcut_filter.py", scratch / "growing.npz"]
        times_s = map(float, subprocess.check_output(command, env=slicer.util.startupEnvironment()).split())
        timed = (
            "This Slicer lacks the filter, so itk-growcut's alone, on the effect's region and seeds, with no drawing"
        )
    else:
        timed, times_s = "Nothing: this Slicer lacks the filter, and ABDOMENCT_GROWCUT_PYTHON is not set", ()
    effect.onCancel()
    table("Seconds for Grow from seeds, on the first scan", "Timed", "Region", "Initialize", "Update")
    row(timed, "x".join(map(str, seeds_kji[box].shape[::-1])), *(f"{time_s:.2f}" for time_s in times_s))


def measure(scratch):
    from slicer_support import DATA, PanelTest

    from abdomenct import load_scheme, read_labels
    from AbdomenCT1KLib.logic.scene import add_volume, show_surfaces, volume_from_node
    from support.mrml import labels_of

    PanelTest.arrange_window()
    slicer.util.selectModule("AbdomenCT1KSegment")
    panel = slicer.util.getModuleWidget("AbdomenCT1KSegment")
    volume_node, node = time_segment(panel, DATA / "full/hcc_011_ct.nii.gz", scratch)
    scan, draft_kji = volume_from_node(volume_node), labels_of(node, volume_node).astype(np.uint8)
    scan = scan.with_voxels(scan.voxels_kji.copy())
    truth_kji = read_labels(DATA / "full/hcc_011_model.nii.gz", load_scheme()).aligned_to(scan).voxels_kji
    places = list(wrong_places(scan, draft_kji, truth_kji))
    headings = "Scan", "Clicks", "Shown", "Longest", "Done", "With 3D: shown", "With 3D: done"
    table("Median seconds from a click until the slice views show it, and until all views are drawn again", *headings)
    for title, shown, labels_kji in scans(scan, draft_kji):
        slicer.mrmlScene.Clear()
        volume_node, editor = add_volume(slicer.mrmlScene, shown), panel.editor_box.editor
        edit(panel, volume_node, labels_kji)
        shown_s, done_s = click_seconds(editor, places).T
        editor.segmentationNode().SetDisplayVisibility(False)
        show_surfaces(edit(panel, volume_node, labels_kji))
        with_3d_s = np.median(click_seconds(editor, places[::4]), axis=0)
        all_s = np.median(shown_s), shown_s.max(), np.median(done_s), *with_3d_s
        row(title, len(shown_s), *(f"{time_s:.2f}" for time_s in all_s))
    slicer.mrmlScene.Clear()
    time_growing(panel, add_volume(slicer.mrmlScene, scan), draft_kji, scratch)


run(measure)
