"""Drafting the organs that cases lack, in the open case and the whole project, and describing the result."""

import subprocess

import numpy as np
import qt
import slicer
from slicer_mouse import click_widget
from slicer_support import BATCH, DATA, WorkspaceTest, needs_data, slicer_command

from abdomenct import Source, init_project, load_scheme, read_labels, write_labels

CASES = "crlm_1004", "hcc_002"


@needs_data
class MissingOrgansTest(WorkspaceTest):
    def setUp(self):
        super().setUp()
        (self.folder / "images").mkdir()
        for name in CASES:
            scan = f"{name}_0000.nii.gz"
            (self.folder / "images" / scan).write_bytes((DATA / "cohort/images" / scan).read_bytes())
            labels = read_labels(DATA / f"cohort/labels/{name}.nii.gz", load_scheme())
            liver = labels.with_voxels((labels.voxels_kji == 1).astype(np.uint8))
            write_labels(self.folder / f"labels/{name}.nii.gz", liver, load_scheme())
        source = Source(self.folder / "images", self.folder / "labels", organs="liver")
        self.project = init_project(self.folder / "project", source).project

    def choose(self, item):
        menu = self.panel.project_box.more_button.menu()
        menu.popup(self.panel.project_box.more_button.mapToGlobal(qt.QPoint(0, 20)))
        menu.setActiveAction(item)
        for kind in (qt.QEvent.KeyPress, qt.QEvent.KeyRelease):
            qt.QApplication.sendEvent(menu, qt.QKeyEvent(kind, qt.Qt.Key_Return, qt.Qt.NoModifier))
        self.wait_until(lambda: not self.panel.project_box.job_view.busy)

    def press_segment(self):
        draft_box = self.segment_panel.draft_box
        self.idle(0.1)
        self.segment_panel.tabs.show(draft_box.widget)
        click_widget(draft_box.segment_button)
        self.wait_until(lambda: not draft_box.job_view.busy)

    def test_missing_organs_in_batch_mode(self):
        folder = self.project.folder
        for arguments in (
            ("project", "scheme", folder, "abdomenct1k-12"),
            (folder, "--missing-organs", "--model", "starter", "--case", CASES[0]),
            ("project", "describe", folder, "-o", self.folder / "description"),
        ):
            command = slicer_command(BATCH, *arguments, main_window=False)
            subprocess.run(command, env=slicer.util.startupEnvironment(), check=True)
        table = (self.folder / "description/measurements.csv").read_text()
        self.assertIn("stomach_ml", table)
        self.assertEqual(table.count("liver: imported; kidney: model (starter)"), 1)

    def test_missing_organs_by_mouse(self):
        self.open_as("Ada")
        self.open_row(0)
        draft_box = self.segment_panel.draft_box
        self.press_segment()
        self.assertIn("Drafted by starter: kidney", draft_box.announcement.label.text)
        self.screenshot("missing-organs-open-case")
        self.workspace.session.save()
        self.press_segment()
        self.screenshot("missing-organs-none")
        self.assertFalse(self.workspace.session.is_modified)
        self.assertIn("Nothing is added", draft_box.announcement.label.text)
        click_widget(*draft_box.announcement.buttons)
        self.wait_until(lambda: not draft_box.job_view.busy)
        self.assertIn("Drafted by starter: liver", draft_box.announcement.label.text)
        self.assertEqual(self.workspace.session.shown_revision()[1].origin, "model")
        self.workspace.session.discard_edits()

        self.open_panel("AbdomenCT1K")
        manage = self.panel.project_box
        click_widget(self.panel.drawer.handle(manage.tools_page))
        with self.answering("Draft"):
            self.choose(manage.missing_item)
        self.assertEqual(manage.outcome.label.text, "Cases drafted: 1.")
        for case in self.project.cases():
            before, after = (case.history.labels(number).reoriented("RAS").voxels_kji for number in (1, 2))
            self.assertTrue(np.array_equal(before == 1, after == 1))
            self.assertEqual((np.unique(after).tolist(), case.history.latest().state), ([0, 1, 2, 3, 4], "drafted"))

        self.choose(manage.describe_item)
        self.assertIn("Cases described: 2.", manage.outcome.label.text)
        self.assertTrue((self.project.folder / "description/report.html").is_file())
        self.set_for_this_test(manage.layout_selector, "currentIndex", manage.layout_selector.findData("nnunet"))
        self.assertTrue(manage.exported_organs_edit.visible)
        self.screenshot("missing-organs-manage")

        self.open_row(1)
        table = self.segment_panel.review_box.table
        self.idle(0.1)
        self.segment_panel.tabs.show(self.segment_panel.review_box.widget)
        self.screenshot("missing-organs-review")
        self.assertEqual(table.item(0, 3).text(), "liver: imported; kidney, spleen, pancreas: model (starter)")
