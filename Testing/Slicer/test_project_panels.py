import gc
import subprocess
import weakref
from pathlib import Path

import numpy as np
import qt
import slicer
import vtk
from slicer_support import BATCH, DATA, WorkspaceTest, needs_data, slicer_command

from abdomenct import Source, init_project, load_scheme, open_project, read_labels, read_scan
from abdomenct.core.files import write_volume
from abdomenct.project.autosaves import autosaves_of
from AbdomenCT1KLib.panels.settings import DRAFT_AHEAD, MODEL, PERSON, set_setting
from support.noise import noise_scan
from support.projects import small_project

CASES = {"crlm_1004": "LPS", "crlm_1006": "LAS", "hcc_015": "IPL"}


class ProjectTest(WorkspaceTest):
    def run_tool(self, button):
        button.click()
        self.wait_until(lambda: not self.panel.project_box.job_view.busy)
        self.assertEqual(self.panel.project_box.job_view.status_label.text, "")

    def paint_and_expect(self, expected, organ, value, offset_mm):
        """Drags the brush through the axial view, and works out from the scan's own geometry where it must land."""
        centre_ras = (expected.ijk_to_ras @ [*(np.array(expected.voxels_kji.shape[::-1]) // 2), 1])[:3]
        point_ras = centre_ras + offset_mm
        before = self.workspace.session.nodes.labels()[0].voxels_kji
        self.paint_dot(self.editor, organ, point_ras, diameter_mm=20)
        changed = self.workspace.session.nodes.labels()[0].voxels_kji != before
        places_ras = (expected.ijk_to_ras[:3] @ np.vstack([np.argwhere(changed).T[::-1], np.ones(changed.sum())])).T
        self.assertGreater(len(places_ras), 30)
        self.assertLess(np.linalg.norm(places_ras - point_ras, axis=1).max(), 13)
        expected.voxels_kji[changed] = value

    def test_nothing_of_one_scan_shows_over_another(self):
        small_project(self.folder)
        outside = slicer.util.loadVolume(str(self.folder / "images/c_0000.nii.gz"))
        drawn = slicer.util.loadSegmentation(str(self.folder / "labels/b.nii.gz"))
        self.open_as("ann")
        labels = self.open_row(0).nodes.segmentation_node

        def visible():
            return [bool(node.GetDisplayNode().GetVisibility()) for node in (drawn, labels)]

        self.assertEqual(visible(), [False, True])
        slicer.util.setSliceViewerLayers(background=outside)
        self.idle(0.3)
        self.assertEqual(visible(), [True, False])
        slicer.util.loadVolume(str(self.folder / "images/b_0000.nii.gz"))
        self.idle(0.3)
        self.assertEqual(visible(), [False, False])

    def test_another_slicers_choices_change_neither_the_name_nor_the_model(self):
        small_project(self.folder)
        self.open_as("ann")
        for key, value in ((PERSON, "bob"), (MODEL, "totalsegmentator")):
            qt.QSettings().setValue(f"AbdomenCT1K/{key}", value)
        self.panel.project_box.open_button.click()
        self.assertEqual(self.open_row(0).person, "ann")
        self.assertEqual(self.open_panel("AbdomenCT1KSegment").draft_box.settings.model, "starter")

    def test_a_damaged_case_is_refused_until_it_is_repaired(self):
        (small_project(self.folder).case("a").folder / "case.json").write_text("{}")
        self.open_as("ann")
        with self.answering("OK") as said:
            self.assertIsNone(self.open_row(0))
        self.assertIn("case.json", said[0])
        self.run_tool(self.panel.project_box.repair_button)
        self.assertEqual(self.open_row(0).state, "submitted")

    def test_an_export_names_the_case_that_it_left_out(self):
        (small_project(self.folder).case("a").folder / "case.json").write_text("{}")
        self.open_as("ann")
        box = self.panel.project_box
        box.output_edit.currentPath = str(self.folder / "exported")
        box.export_button.click()
        self.wait_until(lambda: not box.job_view.busy)
        self.assertEqual(box.outcome.label.text, "Cases exported: 1.")
        self.assertTrue(box.job_view.status_label.visible)
        self.assertIn("case.json", box.job_view.status_label.text)

    @needs_data
    def test_three_real_cases_go_from_draft_to_export(self):
        for name, orientation in CASES.items():
            scan = read_scan(DATA / f"cohort/images/{name}_0000.nii.gz").reoriented(orientation)
            write_volume(self.folder / "scans" / f"{name}.nii.gz", scan)
        box = self.panel.project_box
        box.person_edit.text = "annotator"
        box.folder_edit.currentPath, box.images_edit.currentPath = (
            str(self.folder / "project"),
            str(self.folder / "scans"),
        )
        self.panel.drawer.show(box.adding_page)
        self.screenshot("project-new")
        self.run_tool(box.add_button)
        self.run_tool(box.check_button)
        self.assertEqual(box.outcome.label.text, "Problems found: 0.")
        self.assertRegex(box.outcome.details_view.plainText, r"^Patients: 3 in 3 cases\.[^\n]*$")
        set_setting(DRAFT_AHEAD, "yes")
        self.panel.worklist_box.resume_button.click()
        self.assertEqual(slicer.util.selectedModule(), "AbdomenCT1KSegment")

        expected = {}
        for name in CASES:
            self.wait_until(lambda: self.workspace.session.state == "drafted" or self.workspace.drafting_problem)
            self.assertEqual(self.bar.case_label.text.split()[0], name)
            self.assertEqual(self.workspace.session.nodes.volume_node.GetDisplayNode().GetWindow(), 400)
            expected[name] = self.workspace.session.case.history.labels(1)
            self.paint_and_expect(expected[name], "spleen", 3, (-20, -95, 0))
            self.screenshot(f"annotating-{name}")
            with self.answering(past_checks=True):
                self.bar.submit_button.click()

        self.open_as("reviewer")
        self.screenshot("worklist")
        review = self.segment_panel.review_box
        self.open_row(0)
        self.idle(0.1)
        self.assertIs(self.segment_panel.tabs.current, review.widget)
        self.assertEqual((self.bar.approve_button.visible, self.bar.submit_button.visible), (True, False))
        for _ in CASES:
            review.comment_edit.text = "The pancreas is incomplete."
            self.bar.send_back_button.click()

        self.open_as("annotator")
        self.open_row(0)
        for name in CASES:
            shown = self.bar.note_bar.note_label.text
            self.assertRegex(shown, r"^Sent back by reviewer \(pancreas, slice \d+\): The pancreas is incomplete\.$")
            self.paint_and_expect(expected[name], "pancreas", 4, (25, -95, 0))
            with self.answering(past_checks=True):
                self.bar.submit_button.click()

        self.open_as("reviewer")
        self.open_row(0)
        review.compare_button.click()
        self.assertRegex(review.changes_label.text, r"From 3 to 4: pancreas \+\d")
        self.screenshot("review")
        for _ in CASES:
            self.bar.approve_button.click()

        self.open_panel("AbdomenCT1K")
        self.assertEqual(self.panel.worklist_box.counts_label.text, "3 approved")
        self.panel.drawer.show(box.tools_page)
        box.approved_box.checked = True
        box.output_edit.currentPath = str(self.folder / "export")
        self.run_tool(box.export_button)
        self.screenshot("export")
        for name, labels in expected.items():
            exported = read_labels(self.folder / "export/Mask" / f"{name}.nii.gz", load_scheme())
            self.assertTrue(np.array_equal(exported.voxels_kji, labels.voxels_kji))
            self.assertTrue(
                np.allclose(exported.ijk_to_ras, read_scan(self.folder / f"scans/{name}.nii.gz").ijk_to_ras)
            )

    @needs_data
    def test_drafting_over_edits_is_undone_in_one_step(self):
        init_project(self.folder / "project", Source(DATA / "cohort/images/crlm_1004_0000.nii.gz"))
        self.open_as("annotator")
        session = self.open_row(0)
        expected = session.nodes.labels()[0]
        self.paint_and_expect(expected, "kidney", 2, (0, 0, 0))
        self.segment_panel.draft_box.segment_button.click()
        self.wait_until(lambda: not self.segment_panel.draft_box.job_view.busy)
        self.assertGreater(load_scheme().volumes_ml(session.nodes.labels()[0])["liver"], 1000)
        self.editor.undo()
        self.assertTrue(np.array_equal(session.nodes.labels()[0].voxels_kji, expected.voxels_kji))

    def test_an_unknown_segment_and_an_empty_organ_raise_a_question(self):
        project = small_project(self.folder, "", "ab")
        self.open_as("annotator")
        session = self.open_row(0)
        self.editor.findChild(qt.QPushButton, "AddSegmentButton").click()
        session.nodes.segmentation_node.GetSegmentation().GetNthSegment(4).SetName("<b>mine</b>")
        self.paint_dot(self.editor, "<b>mine</b>", (session.nodes.scan.ijk_to_ras @ [6, 5, 3, 1])[:3], diameter_mm=4)
        with self.answering("Cancel"):
            self.bar.next_button.click()
        self.assertIs(self.workspace.session, session)
        with self.answering("spleen", "Not annotated", "Absent", "Not annotated", past_checks=True) as asked:
            self.bar.submit_button.click()
        self.assertIn("'<b>mine</b>'", asked[0])
        self.assertEqual(project.case("a").history.latest().annotated_organs, ["kidney", "spleen"])
        self.assertEqual(project.case("a").history.labels(1).voxels_kji[3, 5, 6], 3)

    def test_a_preview_loose_slices_and_an_edit_of_a_finished_case_raise_a_question(self):
        write_volume(self.folder / "scans/a.nii", noise_scan((20, 60, 60)))
        write_volume(self.folder / "scans/b.nii", noise_scan((20, 60, 60), seed=1))
        project = init_project(self.folder / "project", Source(self.folder / "scans")).project
        self.open_as("annotator")
        scan, box = self.open_row(0).nodes.scan, self.segment_panel.editor_box.completion_box

        def paint(k):
            self.paint_dot(self.editor, "liver", (scan.ijk_to_ras @ [30, 30, k, 1])[:3], diameter_mm=20)
            self.idle(0.15)

        def preview():
            box.complete_button.click()
            self.wait_until(lambda: not box.job_view.busy)

        for k in (5, 10, 15):
            paint(k)
        with self.answering("Cancel") as asked:
            self.bar.submit_button.click()
        self.assertIn("separate slices", asked[0])
        preview()
        with self.answering("Apply", "Absent", "Absent", "Absent", past_checks=True):
            self.bar.submit_button.click()
        self.assertTrue(project.case("a").history.labels(1).voxels_kji[5:16, 30, 30].all())

        self.bar.previous_button.click()
        paint(1)
        with self.answering("Discard my edit"):
            self.bar.next_button.click()
        self.assertEqual(project.case("a").history.numbers(), [1])
        for k in (5, 10):
            paint(k)
        preview()
        self.workspace.step(-1)  # With the preview showing, which must not crash Slicer.
        self.idle(0.15)
        self.assertEqual(len(slicer.util.getNodesByClass("vtkMRMLSegmentationNode")), 1)

    def test_closing_the_scene_saves_and_the_next_case_can_be_painted(self):
        project = small_project(self.folder, "", "ab")
        self.open_as("annotator")
        self.open_row(0)
        for name in "ab":
            self.paint_dot(
                self.editor, "liver", (self.workspace.session.nodes.scan.ijk_to_ras @ [6, 5, 3, 1])[:3], diameter_mm=4
            )
            slicer.mrmlScene.Clear()
            self.assertEqual(project.case(name).history.labels(1).voxels_kji[3, 5, 6], 1)
            slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
            self.assertTrue(self.editor.effectByName("Paint").commonParameterDefined("BrushSphere"))
            if name == "a":
                self.bar.next_button.click()

    def test_the_shortcuts_sorting_and_filter_move_through_the_worklist(self):
        small_project(self.folder, "ab", "c")
        self.open_as("annotator")
        table = self.panel.worklist_box.table
        self.panel.worklist_box.state_selector.currentText = "submitted"
        table.horizontalHeader().sectionClicked(0)
        self.assertEqual([table.item(row, 0).text() for row in range(table.rowCount)], ["b", "a"])
        self.open_row(0)
        for keys, name in (("Ctrl+N", "a"), ("Ctrl+P", "b")):
            [shortcut] = [
                found for found in slicer.util.mainWindow().findChildren(qt.QShortcut) if found.key.toString() == keys
            ]
            self.assertFalse(
                [
                    found
                    for found in slicer.util.mainWindow().findChildren(qt.QAction)
                    if found.shortcut.toString() == keys
                ]
            )
            shortcut.activated()
            self.assertEqual(self.workspace.session.case.name, name)

    def test_a_killed_slicer_loses_under_thirty_seconds_and_a_quitting_one_nothing(self):
        scan = noise_scan((20, 60, 60))
        write_volume(self.folder / "scans/a.nii.gz", scan)
        init_project(self.folder / "project", Source(self.folder / "scans"))
        strokes = self.folder / "strokes"
        command = slicer_command(Path(__file__).with_name("paint_until_stopped.py"), self.folder)
        subprocess.run([*command, "kill"], env=slicer.util.startupEnvironment(), timeout=300, check=False)
        painted = [line.split() for line in strokes.read_text().splitlines()]
        self.assertGreater(float(painted[-1][0]) - float(painted[0][0]), 35)

        self.open_as("annotator")
        with self.answering("Restore"):
            session = self.open_row(0)
        labels_kji = session.nodes.labels()[0].voxels_kji
        lost_s = [float(painted[-1][0]) - float(at_s) for at_s, *kji in painted if not labels_kji[tuple(map(int, kji))]]
        print(f"Of {len(painted)} strokes, those of the last {max(lost_s, default=0):.0f} s were lost")
        self.assertLess(max(lost_s, default=0), 30)
        self.workspace.close()

        strokes.unlink()
        subprocess.run([*command, "quit"], env=slicer.util.startupEnvironment(), timeout=300, check=True)
        case = open_project(self.folder / "project").case("a")
        labels_kji = case.history.labels(case.history.latest().number).voxels_kji
        self.assertEqual(
            {labels_kji[tuple(map(int, line.split()[1:]))] for line in strokes.read_text().splitlines()}, {3}
        )
        self.assertEqual(autosaves_of(case), [])

    def test_batch_mode_exits_with_the_right_status_on_every_path(self):
        project = small_project(self.folder, "a", "b")
        broken = small_project(self.folder / "broken", "", "b")
        broken.case("b").scan_path.write_bytes(b"broken")
        runs = [
            (0, [project.folder, "--model", "starter"], {}),
            (1, [broken.folder, "--model", "starter"], {}),
            (1, [broken.folder], {"ABDOMENCT_PYTHON": str(self.folder / "absent")}),
            (2, [self.folder / "absent"], {}),
            (2, [], {}),
        ]
        for status, arguments, settings in runs:
            command = slicer_command(BATCH, *arguments, main_window=False)
            ran = subprocess.run(command, env=slicer.util.startupEnvironment() | settings, timeout=300, check=False)
            self.assertEqual(ran.returncode, status, arguments)
        self.assertEqual(project.case("b").history.latest().state, "drafted")

    def test_thirty_cases_leave_no_node_and_no_scan_behind(self):
        small_project(self.folder, [f"case_{number}" for number in range(30)], [])
        self.open_as("annotator")
        self.open_row(0)
        nodes, scans, images = slicer.mrmlScene.GetNumberOfNodes(), [], []
        for _ in range(29):
            scans.append(weakref.ref(self.workspace.session.nodes.scan.voxels_kji))
            images.append(vtk.vtkWeakReference())
            images[-1].Set(self.workspace.session.nodes.volume_node.GetImageData())
            self.bar.next_button.click()
            self.idle(0.1)
        gc.collect()
        self.assertEqual(slicer.mrmlScene.GetNumberOfNodes(), nodes)
        self.assertEqual([scan() is None for scan in scans[:-2]], [True] * 27)
        self.assertEqual([image.Get() is None for image in images[:-2]], [True] * 27)

    def test_each_modules_self_test_passes(self):
        for module in ("AbdomenCT1K", "AbdomenCT1KSegment"):
            slicer.selfTests[module]()
        self.assertFalse(slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))
