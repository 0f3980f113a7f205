"""A team's work from the keyboard and the panels."""

import subprocess
from contextlib import contextmanager

import numpy as np
import qt
import slicer
from slicer_mouse import hover, press_key, show
from slicer_support import BATCH, WorkspaceTest, press_return, slicer_command

from abdomenct import Source, assign_cases, init_project, list_notes, project_status
from abdomenct.core.files import write_volume
from abdomenct.project.autosaves import autosaves_of
from support.screening import abdomen

CTRL, SHIFT = qt.Qt.ControlModifier, qt.Qt.ShiftModifier
MARKUP = "<b>cyst</b> & <img src=x>?"


class TeamTest(WorkspaceTest):
    def make_project(self, names, state="drafted"):
        for seed, name in enumerate(names):
            self.scan, self.labels = abdomen(seed, step=2)
            write_volume(self.folder / f"images/{name}.nii", self.scan)
            write_volume(self.folder / f"labels/{name}.nii", self.labels)
        source = Source(self.folder / "images", self.folder / "labels", state=state)
        return init_project(self.folder / "project", source).project

    def inside(self, value):
        """A voxel of an organ: its slice and its place."""
        voxels_kji = np.argwhere(self.labels.voxels_kji == value)
        k, j, i = voxels_kji[np.linalg.norm(voxels_kji - voxels_kji.mean(axis=0), axis=1).argmin()]
        return k, (self.labels.ijk_to_ras @ [i, j, k, 1])[:3]

    @contextmanager
    def typing(self, text, tick=(), picture="", confirm=press_return):
        """Fills in the one dialog that opens, and presses Return. Yields a list of its labels and cells."""
        shown = []

        def fill(dialog):
            shown.extend(label.text for label in dialog.findChildren(qt.QLabel))
            for table in dialog.findChildren(qt.QTableWidget):
                rows, columns = range(table.rowCount), range(table.columnCount)
                shown.extend([table.item(row, column).text() for column in columns] for row in rows)
            for name in tick:
                dialog.findChild(qt.QListWidget).findItems(name, qt.Qt.MatchExactly)[0].setCheckState(qt.Qt.Checked)
            for edit in dialog.findChildren(qt.QLineEdit):
                edit.text = text

        with self.on_one_dialog(fill, confirm, picture):
            yield shown

    def choose(self, text):
        [item] = [item for item in self.panel.worklist_box.team_button.menu().actions() if item.text.startswith(text)]
        self.assertTrue(item.enabled)
        item.trigger()

    def submit(self):
        with self.answering(past_checks=True):
            press_key(qt.Qt.Key_Return, CTRL)
        return self.workspace.session.case.name

    def view_of_note(self):
        """The axial slice, the selected segment and the line under the case's name."""
        plane = slicer.util.arrayFromVTKMatrix(slicer.util.getNode("vtkMRMLSliceNodeRed").GetSliceToRAS())
        segment = self.editor.segmentationNode().GetSegmentation().GetSegment(self.editor.currentSegmentID())
        k = round(np.linalg.solve(self.scan.ijk_to_ras, plane[:, 3])[2])
        return k, segment.GetName(), self.bar.note_bar.note_label.text

    def test_a_returned_case_comes_first_and_opens_at_the_reviewers_comments(self):
        project = self.make_project("abcd")
        assign_cases(project.folder, ["ann"], ["a", "c", "d"])
        assign_cases(project.folder, ["bob"], ["b"])
        self.open_as("ann")
        self.panel.worklist_box.resume_button.click()
        self.assertEqual([self.submit(), self.submit()], ["c", "d"])

        self.open_as("rev")
        session = self.open_row(0)
        with self.answering("Cancel") as asked:
            press_key(qt.Qt.Key_Return, CTRL)
        self.assertIn("already submitted by ann", asked[0])
        press_key(qt.Qt.Key_L, CTRL)
        self.panel.worklist_box.resume_button.click()
        self.assertEqual((slicer.util.selectedModule(), self.workspace.session), ("AbdomenCT1KSegment", session))
        (spleen_k, spleen_ras), (kidney_k, kidney_ras) = self.inside(3), self.inside(2)
        hover(np.add(spleen_ras, [0, 0, -30]))
        show(spleen_ras)  # As with the arrow keys, while the mouse rests.
        with self.typing(MARKUP, picture="team-note") as shown:
            press_key(qt.Qt.Key_N)
        self.assertEqual(shown, [f"Your note on slice {spleen_k}:"])
        hover(None)
        show(kidney_ras)
        self.segment_panel.review_box.comment_edit.text = "The kidney leaks."
        press_key(qt.Qt.Key_R, CTRL)
        self.assertEqual((self.workspace.session.case.name, self.segment_panel.review_box.comment_edit.text), ("c", ""))
        press_key(qt.Qt.Key_Return, CTRL | SHIFT)
        self.assertEqual(self.bar.note_bar.standing_label.text, "No other free case awaits review.")
        self.assertLess(np.linalg.norm(list_notes(project.folder)[0].note.place_ras - spleen_ras), 3)

        self.open_as("ann")
        self.open_row(3)
        self.assertEqual(self.submit(), "a")
        first = spleen_k, "spleen", f"Sent back by rev (spleen, slice {spleen_k}): {MARKUP}"
        self.assertEqual(self.view_of_note(), first)
        self.assertNotIn("<img", self.bar.note_bar.note_label.toolTip)
        self.assertIsNotNone(slicer.mrmlScene.GetFirstNodeByName("Note"))
        self.screenshot("team-returned")
        press_key(qt.Qt.Key_N, SHIFT)
        second = kidney_k, "kidney", f"Sent back by rev (kidney, slice {kidney_k}): The kidney leaks."
        self.assertEqual(self.view_of_note(), second)
        self.assertEqual((self.submit(), self.bar.note_bar.standing_label.text), ("a", "No other free case needs you."))

        with self.answering("Cancel") as asked:
            press_key(qt.Qt.Key_Return, CTRL | SHIFT)
        self.assertEqual(("your own work" in asked[0], self.workspace.session.state), (True, "submitted"))
        with self.answering("Approve my own work"):
            press_key(qt.Qt.Key_Return, CTRL | SHIFT)
        self.assertEqual(
            (project.case("a").history.latest().state, self.workspace.session.case.name), ("approved", "d")
        )
        self.assertIsNone(slicer.mrmlScene.GetFirstNodeByName("Note"))

    def test_approving_a_draft_that_nobody_submitted_asks_first(self):
        history = self.make_project("a").case("a").history
        self.open_as("ann")
        self.open_row(0)
        with self.answering("Cancel") as asked:
            press_key(qt.Qt.Key_Return, CTRL | SHIFT)
        self.assertEqual(("Nobody has submitted a" in asked[0], history.latest().state), (True, "drafted"))
        with self.answering("Approve"):
            press_key(qt.Qt.Key_Return, CTRL | SHIFT)
        self.assertEqual(history.latest().state, "approved")

    def test_send_back_asks_for_the_comment_that_it_lacks(self):
        project = self.make_project("a", "submitted")
        self.open_as("rev")
        self.open_row(0)
        stayed_open = []

        def try_and_cancel(dialog):
            press_return(dialog)
            stayed_open.append(dialog.visible)
            dialog.reject()

        with self.typing(" ", confirm=try_and_cancel):
            self.segment_panel.review_box.send_back_button.click()
        self.assertEqual(stayed_open, [True])
        self.assertEqual(project.case("a").history.numbers(), [1])
        with self.typing("The tail of the pancreas"):
            press_key(qt.Qt.Key_R, CTRL)
        [listed] = list_notes(project.folder)
        self.assertEqual((listed.is_request, listed.note.organ), (True, "pancreas"))

    def test_cases_are_shared_out_excluded_and_counted(self):
        project = self.make_project("abcd")
        self.open_as("ann")
        table = self.panel.worklist_box.table
        self.assertTrue(table.isColumnHidden(2))
        with self.typing("Smith", tick=["ann"], picture="team-assign"):
            self.choose("Share out")
        self.assertEqual([table.item(row, 2).text() for row in range(4)], ["ann", "Smith"] * 2)
        self.assertFalse(table.isColumnHidden(2))
        self.select_row(3)
        self.choose("Unassign")
        self.assertEqual(project_status(project.folder).unassigned, ["d"])

        self.open_row(0)
        with self.typing("A note"):
            self.bar.note_item.trigger()
        press_key(qt.Qt.Key_N, CTRL | SHIFT)
        self.assertEqual((list_notes(project.folder), self.bar.note_bar.widget.visible), ([], False))
        with self.typing(MARKUP, picture="team-exclude"):
            press_key(qt.Qt.Key_E, CTRL)
        self.assertEqual([self.workspace.session.case.name, self.submit()], ["c", "d"])
        press_key(qt.Qt.Key_L, CTRL)
        self.assertEqual(slicer.util.selectedModule(), "AbdomenCT1K")
        self.assertEqual((table.item(0, 1).text(), table.item(0, 3).text()), ("excluded", MARKUP))
        self.screenshot("team-worklist")
        with self.typing("", picture="team-status") as shown:
            self.choose("Status")
        self.assertEqual([row[:4] for row in shown[1:]], [["Smith", "1", "1", "0"], ["ann", "1", "0", "1"]])

        self.open_row(1)
        self.assertEqual(self.bar.note_bar.standing_label.text, "This case is with Smith.")
        self.open_row(0)
        self.assertEqual(self.bar.note_bar.standing_label.text, f"Excluded by ann: {MARKUP}")
        self.screenshot("team-excluded")
        self.bar.note_bar.include_button.click()
        self.assertEqual((project_status(project.folder).excluded, table.item(0, 1).text()), ({}, "drafted"))

    def test_a_stroke_that_was_undone_raises_no_question_and_leaves_no_trace(self):
        project = self.make_project("ab", "submitted")
        self.open_as("rev")
        for row, name in enumerate("ab"):
            session = self.open_row(row)
            for diameter_mm in (15, 30):  # Over the spleen, and the second time on a slice that is drawn already.
                self.paint_dot(self.editor, "liver", self.inside(3)[1], diameter_mm)
                self.idle(0.2)
            for drawn in (["liver"], []):
                self.assertIn("not saved yet", self.bar.case_label.text)
                self.editor.undo()
                self.idle(0.2)
                self.assertEqual(list(session.shown_labels().drawn), drawn)
            self.assertEqual((session.is_modified, self.bar.case_label.text.split(": ")[1]), (False, "submitted"))
            if name == "a":
                self.bar.next_button.click()
        self.segment_panel.review_box.approve_button.click()
        self.assertEqual((project.case("a").history.numbers(), autosaves_of(project.case("a"))), ([1], []))
        first, approved = project.case("b").history.all()
        self.assertEqual((approved.origin, approved.drawn_slices), (first.origin, {}))

    def test_batch_mode_leaves_a_note_at_a_place(self):
        project = self.make_project("a")
        words = "project", "note", project.folder, "a", "a cyst", "--at", -1.5, 2, -3, "--organ", "kidney"
        command = slicer_command(BATCH, *words, main_window=False)
        subprocess.run(command, env=slicer.util.startupEnvironment(), timeout=300, check=True)
        [listed] = list_notes(project.folder)
        self.assertEqual((listed.note.text, listed.note.place_ras), ("a cyst", (-1.5, 2, -3)))
