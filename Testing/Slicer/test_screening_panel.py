import csv
import subprocess

import numpy as np
import slicer
from slicer_support import BATCH, DATA, WorkspaceTest, needs_data, slicer_command

from abdomenct import read_labels, read_scan
from AbdomenCT1KLib.panels.actions import shared_actions
from support.planting import plant_one
from support.screening import KIDNEY, LIVER, SCHEME, SPLEEN, abdomen, project_of, without


class ScreeningTest(WorkspaceTest):
    def screen(self, depth, *answers):
        box = self.panel.screening_box
        self.panel.drawer.show(box.widget)
        box.depth_selector.currentIndex = depth
        with self.answering(*answers) as asked:
            box.start_button.click()
            self.wait_until(lambda: not box.job_view.busy)
        return asked

    def settled_queue(self):
        self.wait_until(lambda: shared_actions().queue and not shared_actions().queue.is_rescoring)
        return shared_actions().queue

    @needs_data
    def test_a_finding_leads_to_the_corrected_label_and_clears(self):
        cases, right, errors = {}, {}, {}
        for name, organ, kind in (
            ("crlm_1006", LIVER, "bite"),
            ("hcc_015", SPLEEN, "skipped"),
            ("hcc_011", KIDNEY, "island"),
        ):
            scan = read_scan(DATA / f"cohort/images/{name}_0000.nii.gz")
            right[name] = read_labels(DATA / f"cohort/labels/{name}.nii.gz", SCHEME).aligned_to(scan)
            wrong, (errors[name],) = plant_one(
                name, scan, right[name], organ, kind, 1, np.random.default_rng(5), SCHEME
            )
            cases[name] = scan, wrong
        project = project_of(self.folder, cases, orientation="IPL")
        self.open_as("Reviewer")
        self.screen(1)
        queue, box, bar = self.settled_queue(), self.panel.screening_box, self.segment_panel.finding_bar
        listed = [tuple(box.list.item(row).text().partition(":")[0].split(", ")) for row in range(box.list.count)]
        self.assertLessEqual({(name, error.organ) for name, error in errors.items()}, set(listed))
        self.screenshot("screening")

        box.list.setCurrentRow(listed.index(("crlm_1006", "liver")))
        box.open_button.click()
        finding, session = queue.opened, self.workspace.session
        self.assertEqual((session.case.name, slicer.util.selectedModule()), ("crlm_1006", "AbdomenCT1KSegment"))
        self.assertAlmostEqual(slicer.util.getNode("vtkMRMLSliceNodeRed").GetSliceOffset(), finding.place_ras[2], 1)
        self.assertFalse(slicer.util.getNode("Prediction").GetDisplayNode().GetVisibility2DFill())
        self.screenshot("finding")
        before = session.nodes.labels()[0].voxels_kji
        bar.take_button.click()
        self.editor.undo()
        np.testing.assert_array_equal(session.nodes.labels()[0].voxels_kji, before)
        bar.take_button.click()
        self.assertEqual(session.case.history.numbers(), [1])
        bar.correct_button.click()
        self.settled_queue()

        self.assertIn("Cleared", bar.reason_label.text)
        self.assertNotIn(("crlm_1006", LIVER), [(listed.case, listed.organ) for listed in queue.suspect])
        self.assertEqual(session.state, "submitted")
        stored = project.case("crlm_1006").labels_on(right["crlm_1006"], 2).voxels_kji
        self.assertGreater((stored[errors["crlm_1006"].wrong_kji] == LIVER.value).mean(), 0.9)
        self.assertLess((stored != right["crlm_1006"].voxels_kji).sum(), 0.25 * errors["crlm_1006"].wrong_kji.sum())
        self.screenshot("finding-cleared")

        bar.next_button.click()
        selected = self.editor.segmentationNode().GetSegmentation().GetSegment(self.editor.currentSegmentID())
        self.assertEqual(selected.GetName(), queue.opened.organ.name)
        self.assertNotEqual(queue.opened.organ, LIVER)  # Which any case opens with.
        sent_back = queue.opened.case
        bar.comment_edit.text = "Please fill in."
        bar.send_back_button.click()
        self.assertRegex(project.case(sent_back).history.latest().comment, r"^Please fill in\. Slice \d+: ")
        self.assertNotIn(sent_back, [listed.case for listed in self.settled_queue().findings])

        bar.next_button.click()
        marked = queue.opened
        bar.right_button.click()
        self.assertNotIn(
            (marked.case, marked.organ), [(listed.case, listed.organ) for listed in self.settled_queue().suspect]
        )
        self.assertTrue(bar.right_button.checked)
        self.assertEqual(project.case(marked.case).history.numbers(), [1])

    def test_five_fold_states_its_cost_first_and_can_be_cancelled(self):
        project_of(self.folder, {f"case{seed}": abdomen(seed, step=3) for seed in range(5)})
        self.open_as("Reviewer")
        box = self.panel.screening_box
        (asked,) = self.screen(2, "Cancel")
        self.assertRegex(asked, r"trainings: 5\. They take (about \d+|under 2) minutes")
        self.assertFalse(list(self.folder.glob("project/screening/steps/train*")))

        with self.answering("Start"):
            box.start_button.click()
            self.wait_until(lambda: "Prepare the cases" in box.job_view.status_label.text)
        self.assertEqual(len(self.settled_queue().findings), 20)  # From the checks, long before any training ends.
        box.job_view.cancel_button.click()
        self.assertEqual(box.job_view.status_label.text, "Cancelled.")
        self.assertEqual(subprocess.run(["pgrep", "-f", str(self.folder)], check=False).returncode, 1)

    def test_submit_runs_the_quick_checks(self):
        scan, labels = abdomen()
        project = project_of(self.folder, {"a": (scan, without(labels, LIVER, np.s_[70:72]))})
        self.open_as("Annotator")
        self.open_row(0)
        with self.answering("Show") as asked:
            self.bar.submit_button.click()
        self.assertIn("The liver is skipped on 2 axial slices.", asked[0])
        self.assertAlmostEqual(slicer.util.getNode("vtkMRMLSliceNodeRed").GetSliceOffset(), 42.5, delta=2)
        self.assertEqual(project.case("a").history.numbers(), [1])
        with self.answering("Submit anyway"):
            self.bar.submit_button.click()
        self.assertEqual(project.case("a").history.numbers(), [1, 2])

    def test_batch_mode_screens(self):
        scan, labels = abdomen()
        project = project_of(self.folder, {"a": (scan, without(labels, SPLEEN, np.s_[:]))})
        command = slicer_command(
            BATCH, project.folder, "--screen", self.folder / "out", "--checks-only", main_window=False
        )
        ended = subprocess.run(
            command, env=slicer.util.startupEnvironment(), capture_output=True, text=True, check=False
        )
        self.assertEqual(ended.returncode, 0, ended.stderr)
        with (self.folder / "out/findings.csv").open() as file:
            self.assertEqual(next(csv.DictReader(file))["reason"], "No spleen is labelled.")
