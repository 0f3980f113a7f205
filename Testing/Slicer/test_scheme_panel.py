"""Changing a project's label scheme from its panel."""

from contextlib import contextmanager

import numpy as np
import qt
from slicer_mouse import click_widget
from slicer_support import WorkspaceTest, press_return

from abdomenct.project.revisions import State
from support.screening import abdomen, project_of


class SchemeTest(WorkspaceTest):
    @contextmanager
    def choosing(self, name, drop=False):
        """Types the name into the dialog that opens, and presses Return. Yields a list of what it then showed."""
        shown = []

        def fill(dialog):
            (edit := dialog.findChild(qt.QLineEdit)).selectAll()
            qt.QApplication.sendEvent(edit, qt.QKeyEvent(qt.QEvent.KeyPress, qt.Qt.Key_A, qt.Qt.NoModifier, name))
            shown.append(dialog.findChild(qt.QPlainTextEdit).plainText)
            dialog.findChild(qt.QCheckBox).checked = drop

        with self.on_one_dialog(fill, lambda dialog: press_return(dialog.findChild(qt.QLineEdit)), f"scheme-{name}"):
            yield shown

    def change_to(self, name, drop=False):
        self.open_panel("AbdomenCT1K")
        box = self.panel.project_box
        with self.choosing(name, drop) as shown:
            box.scheme_item.trigger()
        self.wait_until(lambda: not box.job_view.busy)
        return shown[0], self.workspace.worklist.project.scheme.name

    def test_a_scheme_grows_under_an_open_case_and_loses_labels_only_when_told_to(self):
        scan, labels = abdomen(step=2)
        project = project_of(self.folder, {"a": (scan, labels)})
        draft = project.case("a").history.latest().again("ann", 1, "")
        project.case("a").history.save(draft, labels)
        self.open_as("ann")
        self.open_row(0)
        corner_ras = (labels.ijk_to_ras @ [*np.argwhere(labels.voxels_kji == 1).mean(axis=0)[::-1], 1])[:3]
        self.paint_dot(self.editor, "pancreas", corner_ras, 20)
        drawn = self.workspace.session.nodes.labels()[0].voxels_kji == 4

        preview, name = self.change_to("btcv")
        self.assertEqual(("Split by side: kidney." in preview, name), (True, "btcv"))
        [manage] = [button for button in self.panel.parent.findChildren(qt.QAbstractButton) if button.text == "Manage"]
        click_widget(manage)
        self.assertTrue(self.panel.project_box.more_button.visible)
        self.screenshot("scheme-changed")
        click_widget(manage)
        session = self.open_row(0)
        self.assertTrue(np.array_equal(session.nodes.labels()[0].voxels_kji == 11, drawn))
        self.assertEqual(session.nodes.segmentation_node.GetSegmentation().GetNumberOfSegments(), 13)
        self.paint_dot(self.editor, "aorta", corner_ras + np.array([-60, 0, 0]), 20)
        self.screenshot("scheme-case")
        self.assertIn("aorta", session.save(State.IN_PROGRESS).annotated_organs)

        self.assertEqual(self.change_to("abdomenct1k")[1], "btcv")
        self.screenshot("scheme-refused")
        self.assertEqual(self.change_to("abdomenct1k", drop=True)[1], "abdomenct1k")
        click_widget(self.panel.project_box.open_button)
        self.assertEqual(self.open_row(0).nodes.segmentation_node.GetSegmentation().GetNumberOfSegments(), 4)
