"""The click effect, driven by the mouse and the keys."""

import os
import signal
import sys
import unittest
from unittest import mock

import numpy as np
import qt
import slicer
import vtk
from slicer_mouse import click, click_tool, press_key, show
from slicer_support import WorkspaceTest
from vtk.util.numpy_support import vtk_to_numpy

from abdomenct import Source, init_project, load_scheme
from abdomenct.core.colours import ADDED_RGB
from abdomenct.core.drawing import Drawing
from abdomenct.core.files import write_volume
from abdomenct.core.patches import patch_of
from abdomenct.core.resampling import whole_box
from abdomenct.core.terminology import segment_styles
from abdomenct.project.revisions import Origin
from AbdomenCT1KLib.logic.scene import add_volume, show_surfaces
from AbdomenCT1KLib.logic.segments import add_segmentation, write_drawing
from AbdomenCT1KLib.panels.settings import current_engine
from AbdomenCT1KLib.panels.views import show_organs
from AbdomenCT1KSegmentLib.panels.click_preview import ClickPreview
from support.balls import LEFT, MIDDLE, RIGHT, ball, ras_of, scan_of_balls
from support.mrml import labels_of

SCAN = scan_of_balls()
DRAFT = (ball(LEFT) + 2 * ball(MIDDLE)).astype(np.uint8)  # The liver, and the kidney.
CTRL = qt.Qt.ControlModifier


def at(point_kji):
    return ras_of(SCAN, point_kji)


def pixels_yx(widget):
    widget.sliceView().forceRender()
    grabber = vtk.vtkWindowToImageFilter()
    grabber.SetInput(widget.sliceView().renderWindow())
    grabber.Update()
    return vtk_to_numpy(grabber.GetOutput().GetPointData().GetScalars()).reshape(
        *grabber.GetOutput().GetDimensions()[1::-1], -1
    )


class ClickEffectTest(WorkspaceTest):
    def edit_draft(self, module="AbdomenCT1KSegment"):
        """Outside any project."""
        panel = self.open_panel(module)
        self.editor = getattr(panel, "editor", self.editor)
        self.volume_node = add_volume(slicer.mrmlScene, SCAN)
        self.node = add_segmentation(self.volume_node, "draft")
        write_drawing(self.node, Drawing.of_labels(DRAFT, segment_styles(load_scheme(), DRAFT), {}), SCAN.ijk_to_ras)
        self.editor.setSegmentationNode(self.node)
        self.editor.setSourceVolumeNode(self.volume_node)
        slicer.app.processEvents()
        show_organs(self.volume_node, self.node)

    def labels(self):
        return labels_of(self.node, self.volume_node)

    def answered(self, tool):
        self.wait_until(lambda: not tool.is_busy, 120)
        return self.labels()

    def assert_is_ball(self, mask, centre_kji):
        self.assertLess(np.count_nonzero(mask != ball(centre_kji)), 0.4 * ball(centre_kji).sum())

    def test_a_click_adds_and_shows_its_millilitres_and_with_ctrl_removes(self):
        self.edit_draft()
        show_surfaces(self.node)
        press_key(qt.Qt.Key_1)
        self.assertEqual(self.editor.activeEffect().name, "Click")
        tool, nodes = click_tool(self.editor, "liver"), slicer.mrmlScene.GetNumberOfNodes()

        click(at(RIGHT))

        self.assertTrue(np.array_equal(self.labels(), DRAFT))  # The window does not wait for the answer.
        added = self.answered(tool) != DRAFT
        self.assert_is_ball(added, RIGHT)
        self.assertEqual(tool.status_label.text, f"liver +{added.sum() * SCAN.voxel_ml:.1f} ml")
        self.assertTrue(np.array_equal(tool.preview.voxels.within(whole_box(added.shape), False), added))
        self.screenshot("click")
        self.wait_until(lambda: tool.preview is None, 30)
        self.assertEqual(slicer.mrmlScene.GetNumberOfNodes(), nodes)

        click(at(LEFT), keys=CTRL)

        labels_kji = self.answered(tool)
        removed = labels_kji != np.where(added, 1, DRAFT)
        self.assertTrue(removed[LEFT] and ball(LEFT)[removed].all() and not labels_kji[removed].any())
        self.assertEqual(tool.status_label.text, f"liver -{removed.sum() * SCAN.voxel_ml:.1f} ml")
        self.assertFalse({"torch", "openvino"} & set(sys.modules))

    def test_the_preview_covers_its_voxels_in_each_view_and_follows_scrolling(self):
        self.edit_draft()
        preview = ClickPreview(patch_of(ball(RIGHT)), SCAN.ijk_to_ras, ADDED_RGB)
        widgets = [slicer.app.layoutManager().sliceWidget(name) for name in ("Red", "Green", "Yellow")]
        for widget in widgets:
            show(at(np.add(RIGHT, 3)), widget.sliceViewName)
        with_preview = list(map(pixels_yx, widgets))
        preview.remove()
        for widget, shown in zip(widgets, with_preview, strict=True):
            covered = (shown != pixels_yx(widget)).any(axis=2)
            y, x = np.indices(covered.shape).reshape(2, -1)
            xy_to_ras = slicer.util.arrayFromVTKMatrix(widget.mrmlSliceNode().GetXYToRAS())
            kji = np.rint(np.linalg.solve(SCAN.ijk_to_ras, xy_to_ras) @ [x, y, 0 * x, 0 * x + 1])[2::-1].astype(int)
            expected = ball(RIGHT).take(np.ravel_multi_index(kji, DRAFT.shape, mode="clip"))
            self.assertLess(np.count_nonzero(covered.ravel() != expected), 0.02 * expected.sum())
            self.assertTrue((shown[covered] == ADDED_RGB).all(axis=1).any())

    def test_the_editors_masking_applies(self):
        self.edit_draft()
        settings, tool = self.editor.mrmlSegmentEditorNode(), click_tool(self.editor, "liver")
        self.addCleanup(settings.SetMaskMode, settings.GetMaskMode())
        settings.SetMaskMode(slicer.vtkMRMLSegmentationNode.EditAllowedOutsideAllSegments)
        click(at(MIDDLE), at(RIGHT))
        labels_kji = self.answered(tool)
        self.assertTrue(labels_kji[RIGHT] == 1 and (labels_kji[ball(MIDDLE)] == 2).all())

    def test_a_drag_is_one_stroke_and_one_undo_step(self):
        self.edit_draft()
        tool = click_tool(self.editor, "spleen")
        click(*(at((16, 20, i)) for i in range(36, 59, 2)))
        self.assertTrue((self.answered(tool)[16, 20, 36:58] == 3).all())
        press_key(qt.Qt.Key_Z, CTRL)
        self.assertTrue(np.array_equal(self.labels(), DRAFT))

    def test_fast_clicks_in_three_views_queue_and_are_undone_and_redone_one_by_one(self):
        self.edit_draft()
        for name, point, view in (("spleen", RIGHT, "Yellow"), ("pancreas", MIDDLE, "Green"), ("kidney", LEFT, "Red")):
            tool = click_tool(self.editor, name)
            click(at(point), view=view, is_second=view == "Red")
        self.assertEqual(len(tool.session.waiting), 3)
        self.editor.setActiveEffect(None)  # They land all the same.

        last = self.answered(tool)

        self.assertIsNone(slicer.app.layoutManager().layoutLogic().GetLayoutNode().GetMaximizedViewNode(0))
        for expected in ([2, 4, 3], [1, 4, 3], [1, 2, 3]):
            self.assertEqual([self.labels()[point] for point in (LEFT, MIDDLE, RIGHT)], expected)
            press_key(qt.Qt.Key_Z)
        self.assertTrue(np.array_equal(self.labels(), DRAFT))
        for _ in range(3):
            press_key(qt.Qt.Key_Y)
        self.assertTrue(np.array_equal(self.labels(), last))

    def test_a_draft_gives_way_and_painting_does_not_in_either_editor(self):
        for module in ("AbdomenCT1KSegment", "SegmentEditor"):
            with self.subTest(module):
                slicer.mrmlScene.Clear()
                self.edit_draft(module)
                self.editor.setActiveEffectByName("Paint")
                self.idle(0.2)
                self.paint_dot(self.editor, "pancreas", at((16, 20, 40)), 7)
                painted = self.labels() == 4
                self.assertTrue(painted[16, 20, 40])
                tool = click_tool(self.editor, "liver")

                click(at((16, 20, 34)))

                labels_kji = self.answered(tool)
                self.assertTrue(np.array_equal(labels_kji == 4, painted))
                self.assert_is_ball((labels_kji == 1) & (DRAFT != 1), MIDDLE)
                self.assertRegex(tool.status_label.text, r"liver \+\d.* ml, kidney -\d.* ml")
                click(at((16, 20, 40)))
                self.assertTrue(np.array_equal(self.answered(tool), labels_kji))
                self.assertIn("painted by hand", tool.status_label.text)

    def test_slicers_own_editor_outlines_a_new_segment_of_a_loaded_file(self):
        write_volume(path := self.folder / "ct.nii.gz", SCAN)
        self.volume_node = slicer.util.loadVolume(str(path))
        editor = self.open_panel("SegmentEditor").editor
        self.node = editor.segmentationNode()
        editor.findChild(qt.QPushButton, "AddSegmentButton").click()
        tool = click_tool(editor, "Segment_1")
        click(at(MIDDLE))
        self.assert_is_ball(self.answered(tool) > 0, MIDDLE)

    def test_shift_still_pans(self):
        self.edit_draft()
        tool, view = click_tool(self.editor, "liver"), slicer.app.layoutManager().sliceWidget("Red").mrmlSliceNode()
        before = view.GetXYZOrigin()
        click(at(RIGHT), at((16, 24, 52)), keys=qt.Qt.ShiftModifier)
        self.assertTrue(np.array_equal(self.answered(tool), DRAFT))
        self.assertNotEqual(view.GetXYZOrigin(), before)

    @unittest.skipUnless(os.name == "posix", "it stops a process")
    def test_an_engine_that_is_killed_during_a_click_is_replaced(self):
        self.edit_draft()
        tool = click_tool(self.editor, "liver")
        click(at(RIGHT))
        first, process = self.answered(tool), current_engine().resident("clicks").process
        os.kill(process.pid, signal.SIGSTOP)
        click(at(MIDDLE))
        self.idle(0.5)  # It returns, so the window is alive.
        self.assertTrue(tool.is_busy)

        process.kill()

        self.assert_is_ball(self.answered(tool) != first, MIDDLE)
        press_key(qt.Qt.Key_Z)
        self.assertTrue(np.array_equal(self.labels(), first))

    def test_closing_the_scene_during_a_click_leaves_nothing(self):
        self.edit_draft()
        tool = click_tool(self.editor, "liver")
        click(at(RIGHT))
        self.answered(tool)
        click(at(MIDDLE))
        slicer.mrmlScene.Clear()
        self.wait_until(lambda: tool.session is None, 60)
        self.assertFalse(slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))

    def test_without_an_engine_it_says_what_to_press(self):
        self.edit_draft()
        with mock.patch.dict(os.environ, ABDOMENCT_PYTHON=str(self.folder / "absent")):
            tool = click_tool(self.editor, "liver")
            click(at(RIGHT))
            self.assertTrue(np.array_equal(self.answered(tool), DRAFT))
        self.assertIn("The engine's Python is not at", tool.status_label.text)
        self.assertEqual([button.text for button in tool.job_view.notice.buttons], ["Set up engine (100 MB)"])

    def test_next_saves_a_click_that_still_waits_with_its_model_and_the_effect_works_on_the_next_case(self):
        for name in "ab":
            write_volume(self.folder / f"images/{name}_0000.nii.gz", SCAN)
            write_volume(self.folder / f"labels/{name}.nii.gz", SCAN.with_voxels(DRAFT))
        project = init_project(self.folder / "project", Source(self.folder / "images", self.folder / "labels")).project
        self.open_as("ann")
        self.open_row(0)
        for name, centre_kji in (("a", RIGHT), ("b", MIDDLE)):
            click_tool(self.editor, "spleen")
            click(at(centre_kji))

            (self.bar.next_button if name == "a" else self.bar.save_button).click()

            history = project.case(name).history
            revision = history.latest()
            self.assertEqual((revision.author, revision.origin), ("ann", Origin.EDITED))
            self.assertRegex(revision.comment, r"^Corrected with 1 click \(model clicks-\w{8}\)\.$")
            self.assert_is_ball(history.labels(revision.number).voxels_kji == 3, centre_kji)
