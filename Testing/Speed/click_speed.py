"""Times a click beside Grow from seeds, and a second Segment beside the first. ``make speed-clicks`` runs it."""

import statistics
import sys
from pathlib import Path

import numpy as np
import qt
import slicer
from vtk.util.numpy_support import vtk_to_numpy

sys.path.append(str(Path(__file__).parent))

from in_slicer import run, seconds
from measuring import row, table

SLICES = 900


def until(is_done):
    """In Qt's own loop, as for a person who waits."""
    loop, timer = qt.QEventLoop(), qt.QTimer()
    timer.timeout.connect(lambda: is_done() and loop.quit())
    timer.start(2)
    loop.exec_()
    timer.stop()


def segment_twice(panel):
    """Returns the volume and its draft. A first Segment starts a process and loads the model."""
    from slicer_support import DATA

    from AbdomenCT1KLib.logic.resident import stop_residents

    box, volume_node = panel.draft_box, slicer.util.loadVolume(str(DATA / "full/hcc_011_ct.nii.gz"))
    box.model_selector.currentIndex = box.model_selector.findData("starter")

    def segment():
        box.segment_button.click()
        job = box.job_view.job
        until(lambda: not box.job_view.busy)
        assert job.state == "done", job.errors

    segment()  # Fills the caches on disk.
    pairs = []
    for _ in range(3):
        stop_residents()
        pairs.append([seconds(segment), seconds(segment)])
    first_s, second_s = np.median(pairs, axis=0)
    table("Seconds for Segment with the starter, on hcc_011", "First", "Second", "Ratio")
    row(f"{first_s:.2f}", f"{second_s:.2f}", f"{second_s / first_s:.2f}")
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
    from slicer_mouse import click, click_tool, show
    from slicer_support import PanelTest

    def answer(tool, point_ras, inside):
        click(point_ras, keys=qt.Qt.NoModifier if inside else qt.Qt.ControlModifier)
        until(lambda: not tool.is_busy)

    times_s = []
    for name, point_ras, inside in places:
        tool = click_tool(editor, name)
        show(point_ras)
        until(lambda tool=tool: not tool.is_busy and tool.preview_node is None)
        PanelTest.idle(0.3)
        time_s = seconds(lambda arguments=(tool, point_ras, inside): answer(*arguments))
        times_s += [time_s] if tool.preview_node else []  # An earlier click may have put it right.
    return times_s


def growing_seconds(panel, volume_node, draft_kji):
    """For the liver, from three of its slices: the first preview, and its update after one more dot of paint."""
    from slicer_support import PanelTest

    from abdomenct.core.resampling import bounding_box
    from AbdomenCT1KLib.logic.scene import volume_from_node
    from support.balls import ras_of

    seeds_kji, (along_k, *in_plane) = np.zeros_like(draft_kji), bounding_box(draft_kji == 1)
    drawn_k = np.linspace(along_k.start, along_k.stop - 1, 3).astype(int)
    for k in drawn_k:
        seeds_kji[k, *in_plane] = np.where(draft_kji[k, *in_plane] == 1, 1, 2)
    edit(panel, volume_node, seeds_kji)
    editor = panel.editor_box.editor
    editor.setActiveEffectByName("Grow from seeds")
    effect = editor.activeEffect().self()
    editor.activeEffect().setParameter("AutoUpdate", 0)
    first_s = seconds(effect.onPreview)
    grown = effect.getPreviewNode().GetSegmentation().GetNthSegment(0).GetRepresentation("Binary labelmap")
    if grown.IsEmpty() or np.count_nonzero(vtk_to_numpy(grown.GetPointData().GetScalars())) <= np.count_nonzero(
        seeds_kji
    ):
        effect.onCancel()
        return "it grows nothing in this Slicer", ""
    between_k = drawn_k[:2].mean().astype(int)
    place_kji = between_k, *np.argwhere(draft_kji[between_k] == 1).mean(axis=0)
    PanelTest.paint_dot(editor, "kidney", ras_of(volume_from_node(volume_node), place_kji), 10)
    editor.setActiveEffectByName("Grow from seeds")
    update_s = seconds(effect.onPreview)
    effect.onCancel()
    return f"{first_s:.2f}", f"{update_s:.2f}"


def measure(_scratch):
    from slicer_support import DATA, PanelTest

    from abdomenct import load_scheme, read_labels
    from AbdomenCT1KLib.logic.scene import add_volume, show_surfaces, volume_from_node
    from support.mrml import labels_of

    PanelTest.arrange_window()
    slicer.util.selectModule("AbdomenCT1KSegment")
    panel = slicer.util.getModuleWidget("AbdomenCT1KSegment")
    volume_node, node = segment_twice(panel)
    scan, draft_kji = volume_from_node(volume_node), labels_of(node, volume_node).astype(np.uint8)
    scan = scan.with_voxels(scan.voxels_kji.copy())
    truth_kji = read_labels(DATA / "full/hcc_011_model.nii.gz", load_scheme()).aligned_to(scan).voxels_kji
    places = list(wrong_places(scan, draft_kji, truth_kji))
    headings = "Scan", "Clicks", "Median", "Longest", "Median with 3D", "Grow from seeds: Initialize", "Update"
    table("Seconds from a click on that draft until the views are drawn", *headings)
    for title, shown, labels_kji in scans(scan, draft_kji):
        slicer.mrmlScene.Clear()
        volume_node, editor = add_volume(slicer.mrmlScene, shown), panel.editor_box.editor
        edit(panel, volume_node, labels_kji)
        times_s = click_seconds(editor, places)
        editor.segmentationNode().SetDisplayVisibility(False)
        show_surfaces(node := edit(panel, volume_node, labels_kji))
        with_3d_s = statistics.median(click_seconds(editor, places[::3]))
        node.SetDisplayVisibility(False)
        all_s = statistics.median(times_s), max(times_s), with_3d_s
        row(
            title,
            len(times_s),
            *(f"{time_s:.2f}" for time_s in all_s),
            *growing_seconds(panel, volume_node, labels_kji),
        )


run(measure)
