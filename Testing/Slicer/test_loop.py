"""Where the keys, the places, the tools and the cases meet."""

import numpy as np
import qt
import slicer
from slicer_mouse import click, click_widget, type_key
from slicer_support import WorkspaceTest

from abdomenct import Source, init_project
from abdomenct.core.files import write_volume
from abdomenct.project.revisions import State
from abdomenct.screening.places.place import Repair
from AbdomenCT1KLib.logic.label_display import are_hidden
from AbdomenCT1KLib.panels.views import jump_to
from support.places import faulty_abdomen
from support.screening import LIVER, abdomen

CTRL = qt.Qt.ControlModifier


def axial_mm():
    return slicer.util.getNode("vtkMRMLSliceNodeRed").GetSliceOffset()


class LoopTest(WorkspaceTest):
    def open_cases(self, first=None):
        for name, (scan, labels) in {"a": first or abdomen(step=3), "b": abdomen(1, 3), "c": abdomen(2, 3)}.items():
            write_volume(self.folder / f"images/{name}.nii", scan)
            write_volume(self.folder / f"labels/{name}.nii", labels)
        source = Source(self.folder / "images", self.folder / "labels", state=State.DRAFTED)
        self.project = init_project(self.folder / "project", source).project
        qt.QApplication.setActiveWindow(slicer.util.mainWindow())
        self.open_as("Ada")
        session, self.place_bar = self.open_row(0), self.segment_panel.place_bar
        self.addCleanup(setattr, self.place_bar.sheet_button, "checked", False)
        self.wait_for_places()
        return session

    def wait_for_places(self):
        self.wait_until(lambda: self.place_bar.places and not self.place_bar.places.is_searching, 60)
        self.idle(0.1)

    def draw_outline(self):
        """From the middle of the liver to beyond it."""
        labels = self.workspace.session.nodes.labels()[0]
        middle_ras = labels.ijk_to_ras @ [*np.argwhere(labels.voxels_kji == LIVER.value).mean(axis=0)[::-1].round(), 1]
        click(*(middle_ras[:3] + step for step in ((0, 0, 0), (-100, 0, 0), (-100, 30, 0), (0, 30, 0))))

    def test_a_second_press_of_submit_while_the_next_case_opens_is_dropped(self):
        self.open_cases()
        for press, opened in (
            (lambda: type_key(qt.Qt.Key_Return, CTRL), "b"),
            (lambda: click_widget(self.bar.submit_button), "c"),
        ):
            qt.QTimer.singleShot(0, press)
            press()
            self.idle(0.1)
            self.assertEqual((self.workspace.session.case.name, self.workspace.session.state), (opened, State.DRAFTED))

    def test_the_arrows_work_in_a_case_and_in_the_worklist_without_a_click(self):
        self.open_cases()
        before_mm = axial_mm()
        type_key(qt.Qt.Key_Right)
        self.assertGreater(axial_mm(), before_mm)
        type_key(qt.Qt.Key_L, CTRL)
        self.idle(0.1)
        type_key(qt.Qt.Key_Down)
        type_key(qt.Qt.Key_Return)
        self.assertEqual(self.workspace.session.case.name, "b")

    def test_a_field_gives_the_keys_back(self):
        self.open_cases()
        type_key(qt.Qt.Key_2)
        self.idle(0.1)
        brush = next(
            box for box in self.editor.activeEffect().optionsFrame().findChildren(qt.QDoubleSpinBox) if box.visible
        )
        brush.setFocus()
        before = self.editor.currentSegmentID()
        type_key(qt.Qt.Key_W, text="w")
        self.assertNotEqual(self.editor.currentSegmentID(), before)

        review = self.segment_panel.review_box
        self.segment_panel.tabs.show(review.widget)
        for ending in (qt.Qt.Key_Return, qt.Qt.Key_Escape):
            review.comment_edit.setFocus()
            before = self.editor.currentSegmentID()
            type_key(qt.Qt.Key_W, text="w")
            self.assertEqual(self.editor.currentSegmentID(), before)
            type_key(ending)
            self.idle(0.1)
            type_key(qt.Qt.Key_W, text="w")
            self.assertNotEqual(self.editor.currentSegmentID(), before)
        self.assertEqual(review.comment_edit.text, "ww")

    def test_an_open_outline_keeps_draws_keys_and_is_not_lost_with_the_case(self):
        session = self.open_cases()
        type_key(qt.Qt.Key_4)
        self.draw_outline()
        [outline] = self.editor.activeEffect().self().drawPipelines.values()
        points = outline.rasPoints.GetNumberOfPoints()
        type_key(qt.Qt.Key_X)
        self.assertEqual(outline.rasPoints.GetNumberOfPoints(), points - 1)
        self.assertFalse(are_hidden(session.nodes.segmentation_node))
        type_key(qt.Qt.Key_A)
        self.assertTrue(session.is_modified)
        type_key(qt.Qt.Key_Z)

        self.draw_outline()
        with self.answering("Apply"):
            type_key(qt.Qt.Key_N, CTRL)
        draft, saved = (self.project.case("a").history.labels(number).voxels_kji for number in (1, 2))
        self.assertEqual(set(saved[saved != draft]), {LIVER.value})

        type_key(qt.Qt.Key_Z)  # Nothing of the last case is left to undo.
        self.draw_outline()
        with self.answering("Discard"):
            type_key(qt.Qt.Key_N, CTRL)
        self.assertEqual(self.project.case("b").history.numbers(), [1])

    def test_the_organ_that_is_given_a_component_is_the_one_to_go_on_with(self):
        scan, _, wrong = faulty_abdomen()
        session = self.open_cases((scan, wrong))
        for _ in range(10):
            type_key(qt.Qt.Key_D)
            if self.place_bar.places.current.repair == Repair.GIVE:
                break
        type_key(qt.Qt.Key_E)
        self.assertEqual(self.editor.currentSegmentID(), session.nodes.segment_id(LIVER))

    def test_the_sheet_stays_for_the_next_case_but_gives_way_to_whatever_the_views_go_to(self):
        self.open_cases()
        type_key(qt.Qt.Key_C)
        type_key(qt.Qt.Key_Return, CTRL)
        self.wait_for_places()
        self.assertTrue(self.place_bar.sheet_view.picture.visible)
        jump_to((0, 0, axial_mm() + 30))
        self.idle(0.2)
        self.assertFalse(self.place_bar.sheet_view.picture.visible)

    def test_the_scene_closes_on_a_tool_a_ring_the_sheet_and_hidden_labels(self):
        scan, _, wrong = faulty_abdomen()
        self.open_cases((scan, wrong))
        for key in (qt.Qt.Key_2, qt.Qt.Key_D, qt.Qt.Key_E, qt.Qt.Key_D, qt.Qt.Key_X, qt.Qt.Key_C):
            type_key(key)
        edited_kji = self.workspace.session.nodes.labels()[0].voxels_kji
        slicer.mrmlScene.Clear()
        self.idle(0.2)
        self.assertFalse(self.place_bar.sheet_view.picture.visible or self.editor.activeEffect())
        for key in (qt.Qt.Key_D, qt.Qt.Key_E, qt.Qt.Key_X, qt.Qt.Key_2):
            type_key(key)
        session = self.open_row(0)
        self.assertEqual(session.revision.number, 2)
        np.testing.assert_array_equal(session.nodes.labels()[0].voxels_kji, edited_kji)
        self.assertFalse(are_hidden(session.nodes.segmentation_node))

    def test_the_panel_keeps_its_width_after_the_last_verdict(self):
        self.open_cases()
        type_key(qt.Qt.Key_Return, CTRL)
        self.open_as("Ben")
        self.open_row(0)
        self.wait_for_places()
        dock = slicer.util.mainWindow().findChild(qt.QDockWidget, "PanelDockWidget")
        width_px = dock.width
        click_widget(self.bar.approve_button)
        self.idle(0.2)
        self.assertEqual((self.workspace.session.state, dock.width), (State.APPROVED, width_px))
