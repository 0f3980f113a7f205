import csv
import subprocess

import numpy as np
import slicer
from slicer_support import TESTING, PanelTest, WorkspaceTest, slicer_command

from abdomenct import read_labels
from abdomenct.benchmarks.record import read_run
from AbdomenCT1KBenchmarkLib.logic.watching import inspect_run
from AbdomenCT1KLib.panels.views import jump_to
from support.mrml import labels_of
from support.scored_runs import ISLAND_KJI, blocks, scored_run
from support.screening import SCHEME, abdomen, project_of

BATCH = TESTING.parent / "AbdomenCT1KBenchmark/AbdomenCT1KBenchmarkLib/batch.py"
MODULE = "AbdomenCT1KBenchmark"


def cells(table):
    return [[table.item(row, column).text() for column in range(table.columnCount)] for row in range(table.rowCount)]


class BenchmarkPanelTest(PanelTest):
    def setUp(self):
        super().setUp()
        self.pages = self.open_panel(MODULE).pages
        self.runs, self.results = self.pages.runs, self.pages.results
        self.addCleanup(self.pages.results.close_case)

    def make_project(self, output):
        table = "case,split\na,train\nb,train\nc,test\n"
        project = project_of(self.folder, {name: abdomen(seed, step=3) for seed, name in enumerate("abc")}, table)
        self.pages.project_edit.currentPath = str(project.folder)
        self.addCleanup(self.end_run, project.folder / output)
        return project.folder

    def choose_one_short_epoch(self, form):
        self.set_for_this_test(form.preset_selector, "currentText", "cpu")
        self.set_for_this_test(form.epochs_box, "value", 1)

    def end_run(self, folder):
        if folder.exists():
            inspect_run(folder).cancel()
            self.wait_until(lambda: not inspect_run(folder).is_running)

    def press(self, page, button):
        self.pages.tabs.show(page.widget)
        self.wait_until(lambda: button.enabled, 30)
        button.click()
        self.wait_until(lambda: not page.job_view.busy)

    def wait_for_status(self, text):
        label = self.runs.status_label
        self.wait_until(lambda: text in label.text or label.text.startswith(("Failed", "Done")), 1800)
        self.assertIn(text, label.text)

    def batch(self, *arguments, status=0):
        command = slicer_command(BATCH, *arguments, main_window=False)
        ended = subprocess.run(
            command, env=slicer.util.startupEnvironment(), capture_output=True, text=True, check=False
        )
        self.assertEqual(ended.returncode, status, ended.stderr)
        return ended.stdout

    def test_a_benchmark_is_planned_started_cancelled_resumed_and_shown(self):
        folder, form = self.make_project("benchmarks/full") / "benchmarks/full", self.pages.benchmark
        self.choose_one_short_epoch(form)
        self.set_for_this_test(form.jobs_box, "value", 1)
        self.assertRegex(form.command.edit.text, "^abdomenct benchmark run full .* --preset=cpu --epochs=1 .*--jobs=1")
        self.press(form, form.plan_button)
        self.assertRegex(form.plan_view.plainText, r"(?s)^4 of 4 steps are to run.*Split test: 1 case.*Step Train")
        self.assertFalse(folder.exists())
        self.screenshot("benchmark-plan")

        self.press(form, form.start_button)
        self.wait_for_status("Epoch 1 of 1")
        self.runs.cancel_button.click()
        self.wait_for_status("Stopped.")
        self.assertEqual(
            [row[1].split()[0] for row in cells(self.runs.table)[1:]], ["Done", "Stopped", *["Waiting"] * 2]
        )
        self.assertEqual(subprocess.run(["pgrep", "-f", f"run full {self.folder}"], check=False).returncode, 1)
        (prepared,) = folder.glob("steps/prepare*/step.json")
        prepared_ns = prepared.stat().st_mtime_ns
        self.press(self.runs, self.runs.resume_button)
        self.wait_for_status("Done.")
        self.assertEqual(prepared.stat().st_mtime_ns, prepared_ns)
        self.runs.table.selectRow(2)
        self.wait_until(lambda: "Finished" in self.runs.log_view.plainText, 30)
        self.assertFalse(self.runs.curve.pixmap.isNull())
        self.screenshot("benchmark-run")

        self.runs.results_button.click()
        run = read_run(folder)
        with run.scores_path(run.results[0]).open() as file:
            wanted = [f"{100 * float(row['dsc']):.1f}" for row in csv.DictReader(file)]
        self.assertEqual(cells(self.results.case_table), [["c", *wanted]])
        self.assertTrue(self.results.report_button.enabled)
        self.results.case_table.cellClicked(0, 1)
        self.wait_until(lambda: not self.results.job_view.busy)
        nodes, predicted = self.results.viewer.nodes, read_labels(run.prediction_path(run.results[0], "c"), SCHEME)
        shown = nodes.on_scan(labels_of(self.results.viewer.prediction_node, nodes.volume_node))
        np.testing.assert_array_equal(shown.aligned_to(predicted).voxels_kji, predicted.voxels_kji)

    def test_a_benchmark_outlives_its_slicer_and_finishes_in_batch_mode(self):
        project = self.make_project("run")
        folder = project / "run"
        self.batch("run", "full", project, "-o", folder, "--preset", "cpu", "--epochs", "1", "--jobs", "1", "--detach")
        self.runs.watcher.folder = None  # As in a Slicer that has just started.
        self.open_panel("Data")
        self.open_panel(MODULE)
        self.assertEqual((self.runs.watcher.folder, self.pages.tabs.current), (folder.resolve(), self.runs.widget))
        self.wait_until(lambda: self.runs.run and self.runs.run.steps)
        self.runs.cancel_button.click()
        self.wait_for_status("Stopped.")
        self.assertRegex(self.batch("resume", folder), r"DSC \(%\) +cases +liver")
        self.assertTrue(read_run(folder).is_finished)
        self.assertRegex(self.batch("status", folder), r"(?s)run: done, 100%.*NSD \(%\) +cases +liver")

    def test_one_model_is_trained_through_a_cancel_and_chosen_for_drafting(self):
        folder, form = self.make_project("model") / "model", self.pages.training
        self.choose_one_short_epoch(form)
        self.press(form, form.start_button)
        self.wait_for_status("Epoch 1 of 1")
        self.runs.cancel_button.click()
        self.wait_for_status("Stopped.")
        self.assertTrue(self.runs.resume_button.enabled and (folder / "training-in-progress").is_dir())
        self.assertIn("Planning the network", self.runs.log_view.plainText)
        self.assertEqual(subprocess.run(["pgrep", "-f", f"train {self.folder}"], check=False).returncode, 1)
        self.press(self.runs, self.runs.resume_button)
        self.wait_for_status(f"Done. The model is in {folder.resolve()}")
        self.assertFalse(self.runs.resume_button.enabled or self.runs.curve.pixmap.isNull())

        box = self.open_panel("AbdomenCT1KSegment").draft_box
        box.advanced_group.collapsed = False
        self.addCleanup(setattr, box.advanced_group, "collapsed", True)
        box.new_model_edit.currentPath, box.new_name_edit.text = str(folder / "plans.json"), "ours"
        box.add_model_button.click()
        self.wait_until(lambda: not box.job_view.busy)
        self.assertEqual(box.settings.model, "ours", box.job_view.status_label.text)

    def test_the_modules_self_test_passes(self):
        from AbdomenCT1KBenchmark import AbdomenCT1KBenchmarkTest

        AbdomenCT1KBenchmarkTest().runTest()


class BenchmarkBesideOpenCaseTest(WorkspaceTest):
    def test_an_evaluated_case_is_viewed_and_the_unsaved_drawing_comes_back(self):
        project, run = scored_run(self.folder)
        self.open_as("Annotator")
        session, axial = self.open_row(0), slicer.util.getNode("vtkMRMLSliceNodeRed")
        place_ras = list((blocks().ijk_to_ras @ [13, 9, 3, 1])[:3])
        self.paint_dot(self.editor, "pancreas", place_ras, 3)
        jump_to(place_ras)
        drawn_kji, offset_mm = session.nodes.labels()[0].voxels_kji.copy(), axial.GetSliceOffset()

        pages = self.open_panel(MODULE).pages
        form, results = pages.evaluation, pages.results
        folders = {"reference": "labels", "predictions": run.folder / "predicted", "scans": "images"}
        for name, folder in folders.items():
            form.edits[name].currentPath = str(self.folder / folder)
        form.words["organs"].text = "liver,spleen"
        form.start_button.click()
        self.wait_until(lambda: not form.job_view.busy)
        self.assertEqual(cells(results.case_table), [["b", "66.7", "100.0"], ["a", "100.0", "98.2"]])
        self.assertTrue(results.report_button.enabled)
        for row in (0, 1):
            results.case_table.cellClicked(row, 0)
            self.wait_until(lambda: not results.job_view.busy)
        self.assertEqual(results.case_label.text[:31], "a, predicted: spleen DSC 98.2, ")
        self.assertAlmostEqual(axial.GetSliceOffset(), (blocks().ijk_to_ras @ [*ISLAND_KJI[::-1], 1])[2], 3)

        self.open_panel("AbdomenCT1KSegment")
        self.assertFalse(slicer.util.getNodes("Prediction"))
        self.assertIs(self.editor.segmentationNode(), session.nodes.segmentation_node)
        background = slicer.util.getNode("vtkMRMLSliceCompositeNodeRed").GetBackgroundVolumeID()
        self.assertEqual((background, axial.GetSliceOffset()), (session.nodes.volume_node.GetID(), offset_mm))
        self.assertTrue(session.is_modified and session.nodes.segmentation_node.GetDisplayVisibility())
        np.testing.assert_array_equal(session.nodes.labels()[0].voxels_kji, drawn_kji)
        self.assertEqual(project.case("a").history.numbers(), [1])

        self.open_panel(MODULE)
        results.case_table.cellClicked(0, 1)
        self.wait_until(lambda: not results.job_view.busy)
        slicer.mrmlScene.Clear()
        self.assertIsNone(results.viewer.case)
