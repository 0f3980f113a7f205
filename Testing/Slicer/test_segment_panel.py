import os
import sys

import numpy as np
import SampleData
import slicer
from slicer_support import DATA, PanelTest, needs_data, press

from abdomenct import load_scheme, read_labels, read_scan
from abdomenct.core.files import write_volume
from abdomenct.inference.phantom import make_phantom
from AbdomenCT1KLib.logic.scene import add_volume
from support.mrml import labels_of


class SegmentPanelTest(PanelTest):
    def setUp(self):
        super().setUp()
        self.panel = self.open_panel("AbdomenCT1KSegment")
        self.box = self.panel.draft_box
        self.box.model_selector.currentIndex = self.box.model_selector.findData("starter")

    def start_on_phantom(self):
        self.box.volume_selector.setCurrentNode(add_volume(slicer.mrmlScene, make_phantom()[0]))
        self.box.segment_button.click()
        return self.box.job_view.job

    @needs_data
    def test_a_real_ct_is_segmented_while_the_window_stays_responsive(self):
        scan = read_scan(DATA / "dicom/crlm_1004")
        write_volume(self.folder / "crlm_1004.nii.gz", scan)
        volume_node = slicer.util.loadVolume(str(self.folder / "crlm_1004.nii.gz"))
        self.assertIs(self.box.volume_selector.currentNode(), volume_node)
        view, messages = self.box.job_view, set()

        self.box.segment_button.click()
        self.assertFalse(self.box.segment_button.enabled)
        turns_s = self.wait_until(lambda: messages.add(view.status_label.text) or not view.busy)

        print(f"{len(turns_s)} turns of the event loop; the slowest took {np.round(sorted(turns_s)[-3:], 2)} s")
        self.assertGreater(len([message for message in messages if "tile" in message]), 3, messages)
        [node] = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
        reference = read_labels(DATA / "cohort/labels/crlm_1004.nii.gz", load_scheme())
        labels_kji = labels_of(node, volume_node)
        for organ, expected_ml in load_scheme().volumes_ml(reference).items():
            found_ml = np.count_nonzero(labels_kji == load_scheme().find(organ).value) * scan.voxel_ml
            self.assertAlmostEqual(found_ml / expected_ml, 1, delta=0.25)
            self.assertIn(f"{organ} {found_ml:.0f} ml", self.box.announcement.label.text)
        entry = slicer.vtkSlicerTerminologyEntry()
        liver = node.GetSegmentation().GetNthSegment(0)
        self.assertTrue(slicer.modules.terminologies.logic().DeserializeTerminologyEntry(liver.GetTerminology(), entry))
        self.assertEqual(entry.GetTypeObject().GetCodeValue(), "10200004")
        self.assertTrue(node.GetModifiedSinceRead())
        self.assertNotIn("torch", sys.modules)
        self.screenshot("segment")

    @needs_data
    def test_a_wrong_header_is_refused_until_the_orientation_is_stated(self):
        scan = read_scan(DATA / "cohort/images/crlm_1006_0000.nii.gz")
        reference = read_labels(DATA / "cohort/labels/crlm_1006.nii.gz", load_scheme()).aligned_to(scan)
        volume_node = add_volume(slicer.mrmlScene, scan.with_voxels(scan.voxels_kji[::-1].copy()))
        self.box.volume_selector.setCurrentNode(volume_node)
        self.box.segment_button.click()
        self.wait_until(lambda: not self.box.job_view.busy)
        self.assertIn("head and feet swapped", self.box.job_view.status_label.text)
        self.assertFalse(slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))
        self.assertNotIn("--", self.box.job_view.status_label.text)
        self.screenshot("segment-orientation")

        press(self.box.job_view.notice, "The header is wrong")
        self.wait_until(lambda: not self.box.job_view.busy)
        [node] = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
        self.assertGreater(np.mean(labels_of(node, volume_node)[::-1][reference.voxels_kji == 2] == 2), 0.9)
        self.box.volume_selector.setCurrentNode(add_volume(slicer.mrmlScene, scan))
        self.assertIsNone(self.box.settings.orientation)

    def test_cancel_ends_the_engine_and_adds_nothing(self):
        job = self.start_on_phantom()
        self.wait_until(lambda: job.fraction is not None)
        self.screenshot("segment-running")
        self.box.job_view.cancel_button.click()
        self.assertEqual((job.state, job.folder.exists()), ("cancelled", False))
        self.assertTrue(self.box.segment_button.enabled)
        self.assertFalse(slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))
        if os.name == "posix":
            self.assertRaises(ProcessLookupError, os.killpg, job._process.pid, 0)

    def test_open_shows_a_scan_or_says_why_it_cannot(self):
        write_volume(path := self.folder / "phantom.nii", make_phantom()[0])
        self.box.open_scan(str(path))
        self.wait_until(lambda: not self.box.job_view.busy)
        node = self.box.volume_selector.currentNode()
        self.assertEqual((node.GetName(), node.GetDisplayNode().GetWindow()), ("phantom", 400))
        path.write_bytes(path.read_bytes()[:-1000])
        self.box.open_scan(str(path))
        self.wait_until(lambda: not self.box.job_view.busy)
        self.assertIn("cut short", self.box.job_view.status_label.text)
        self.assertEqual(slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode"), [node])

    def test_a_truncated_file_that_slicer_loads_is_not_drafted(self):
        write_volume(path := self.folder / "phantom.nii.gz", make_phantom()[0])
        path.write_bytes(path.read_bytes()[:-10_000])
        for name in (str(path), os.path.relpath(path)):
            self.box.volume_selector.setCurrentNode(slicer.util.loadVolume(name))
            self.box.segment_button.click()
            self.wait_until(lambda: not self.box.job_view.busy)
            self.assertIn("cut short", self.box.job_view.status_label.text)
        self.assertFalse(slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))

    def test_closing_the_scene_cancels(self):
        job = self.start_on_phantom()
        slicer.mrmlScene.Clear()
        self.assertEqual(job.state, "cancelled")

    def test_a_failed_download_is_shown_and_no_other_model_runs(self):
        self.box.model_selector.currentIndex = self.box.model_selector.findData("totalsegmentator")
        self.start_on_phantom()
        self.wait_until(lambda: not self.box.job_view.busy)
        self.assertIn("could not be downloaded", self.box.job_view.status_label.text)
        self.assertFalse(slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))
        self.screenshot("segment-failed")

    def test_the_logic_segments_without_the_panel(self):
        scan, truth = make_phantom()
        volume_node = add_volume(slicer.mrmlScene, scan)
        node = slicer.util.getModuleLogic("AbdomenCT1KSegment").segment(volume_node, model="starter")
        self.assertGreater(np.mean(labels_of(node, volume_node)[truth.voxels_kji == 1] == 1), 0.8)
        self.assertTrue(node.GetSegmentation().ContainsRepresentation("Closed surface"))

    def test_the_engine_check_reports_each_device(self):
        box = self.open_panel("AbdomenCT1K").engine_box
        box.python_edit.setFocus()
        box.python_edit.text = ""
        box.refresh()
        self.assertEqual(box.python_edit.text, os.environ["ABDOMENCT_PYTHON"])
        box.check_button.click()
        self.wait_until(lambda: not box.job_view.busy)
        self.assertIn("found all four organs", box.report_label.text)
        self.screenshot("engine")

    def test_the_sample_is_registered(self):
        self.assertIn("example_ct.nii.gz", SampleData.SampleDataLogic().sourceForSampleName("AbdominalCT").fileNames)
