"""The panels lead the way: from a first launch to a draft, from a failure to its remedy, and to a draft that comes."""

import gc
import os
import shutil
from unittest import mock

import numpy as np
import qt
import slicer
from layout_checks import is_in_sight
from scipy.spatial.transform import Rotation
from slicer_support import DATA, WorkspaceTest, needs_data, press

from abdomenct import Source, Volume, init_project
from abdomenct.core.files import write_volume
from abdomenct.models.store import model_folder, remove_model
from AbdomenCT1KLib.logic.light_engine import light_folder, mark_finished
from AbdomenCT1KLib.logic.scene import add_volume, centre_ras
from AbdomenCT1KLib.logic.work import ThreadJob
from AbdomenCT1KLib.panels.settings import DRAFT_AHEAD, MODEL, get_setting, set_setting
from support.scored_runs import scored_run
from support.screening import abdomen, project_of


def segmentations():
    return slicer.util.getNodesByClass("vtkMRMLSegmentationNode")


class GuidanceTest(WorkspaceTest):
    def setUp(self):
        super().setUp()
        self.box = self.open_panel("AbdomenCT1KSegment").draft_box
        self.notice = self.box.job_view.notice
        self.addCleanup(self.editor.setActiveEffect, None)

    def settle(self):
        self.wait_until(lambda: not self.box.job_view.busy)
        self.idle(0.1)

    def assert_ready_to_correct(self):
        self.assertRegex(self.box.announcement.label.text, r"^Drafted by \w+: liver \d+ ml")
        self.assertTrue(is_in_sight(self.box.announcement.widget))
        node = self.editor.segmentationNode()
        axial_mm = slicer.util.getNode("vtkMRMLSliceNodeRed").GetSliceOffset()
        places = self.segment_panel.place_bar.places  # A serious place takes the views from the organs' centre.
        shown_ras = places.world_ras(places.current.position_ras) if places and places.current else centre_ras(node)
        self.assertAlmostEqual(axial_mm, shown_ras[2], delta=6)
        self.assertTrue(node.GetSegmentation().GetSegment(self.editor.currentSegmentID()))
        self.assertTrue(self.editor.activeEffect())
        self.assertIs(self.segment_panel.tabs.current, self.segment_panel.editor_box.layout.options)

    def fail_to_download(self):
        self.box.volume_selector.setCurrentNode(add_volume(slicer.mrmlScene, abdomen(step=2)[0]))
        self.box.model_selector.currentIndex = self.box.model_selector.findData("totalsegmentator")
        self.box.segment_button.click()
        self.settle()
        self.assertRegex(self.notice.label.text, r"^The \w+ totalsegmentator\S* could not be downloaded\.$")

    @needs_data
    def test_two_presses_lead_from_a_first_launch_to_a_draft_of_the_sample(self):
        # The tests' Python stands in for the installation, so that nothing is downloaded.
        self.enterContext(mock.patch.dict(os.environ, ABDOMENCT_MIRROR=(DATA / "sample").as_uri()))
        os.environ["ABDOMENCT_HOME"], python = str(self.folder), os.environ.pop("ABDOMENCT_PYTHON")
        light_folder().mkdir()
        install = mock.Mock(side_effect=lambda *_options: ThreadJob(lambda _progress: mark_finished(python) or ""))
        self.enterContext(mock.patch("AbdomenCT1KLib.panels.remedies.start_setup", install))
        set_setting(MODEL, "")
        self.segment_panel.enter()
        self.idle(0.1)

        self.assertTrue(is_in_sight(self.box.sample_button))
        self.box.sample_button.click()
        self.settle()
        install.assert_not_called()
        self.assertEqual(self.box.segment_button.text, "Set up and segment")
        self.assertTrue(is_in_sight(self.box.segment_button))
        self.box.segment_button.click()
        self.settle()
        self.assert_ready_to_correct()
        self.screenshot("first-draft")

    def test_a_failed_download_offers_three_ways_on_and_the_built_in_model_drafts(self):
        self.fail_to_download()
        offered = [button.text for button in self.notice.buttons]
        self.assertEqual(offered, ["Retry", "Choose a file...", "Use the built-in model"])
        self.assertIn("https://github.com/", self.notice.details_view.plainText)
        self.assertFalse(self.notice.details_view.visible)
        press(self.notice, "Retry")
        self.assertTrue(self.box.job_view.busy)
        self.settle()
        self.assertFalse(segmentations())
        press(self.notice, "Use the built-in model")
        self.settle()
        self.assertEqual(
            (self.box.settings.model, get_setting(MODEL), self.notice.label.text), ("starter",) * 2 + ("",)
        )
        self.assert_ready_to_correct()

    def test_a_file_that_is_chosen_after_a_failed_download_is_installed_and_drafts(self):
        archive = shutil.make_archive(str(self.folder / "carried"), "zip", model_folder("starter"))
        self.fail_to_download()
        with self.choosing_file(archive):
            press(self.notice, "Choose a file...")
        self.settle()
        self.assertIn("Drafted by carried", self.box.announcement.label.text, self.notice.label.text)
        remove_model("carried")

    def test_an_error_goes_when_it_is_dismissed_or_outdated(self):
        add_volume(slicer.mrmlScene, abdomen(step=4)[0], "first")
        selector = self.box.model_selector
        for end in (
            self.notice.dismiss_button.click,
            lambda: self.box.volume_selector.setCurrentNode(add_volume(slicer.mrmlScene, abdomen(step=4)[0])),
            lambda: selector.setCurrentIndex(selector.findData("totalsegmentator-fast")),
        ):
            self.box.open_scan(str(self.folder / "absent.nii"))
            self.settle()
            self.assertTrue(self.notice.widget.visible)
            end()
            self.assertFalse(self.notice.widget.visible)

    def test_a_draft_that_was_made_in_the_background_announces_itself(self):
        scan = abdomen(step=2)[0]
        below = np.repeat(scan.voxels_kji[:1], 20, axis=0)  # So that the organs are off the scan's middle.
        write_volume(self.folder / "scans/a.nii", Volume(np.concatenate([below, scan.voxels_kji]), scan.ijk_to_ras))
        init_project(self.folder / "project", Source(self.folder / "scans"))
        set_setting(DRAFT_AHEAD, "yes")
        self.open_as("annotator")
        session = self.open_row(0)
        self.assertIn("Drafting this case", self.box.announcement.label.text)
        self.wait_until(lambda: session.revision or self.workspace.drafting_problem)
        self.idle(0.1)
        self.assert_ready_to_correct()
        self.assertFalse(session.is_modified)
        self.screenshot("background-draft")
        self.paint_dot(self.editor, "spleen", centre_ras(session.nodes.segmentation_node), diameter_mm=20)
        self.wait_until(lambda: not self.box.announcement.widget.visible, 30)

    def test_every_other_tool_is_under_more(self):
        self.box.volume_selector.setCurrentNode(add_volume(slicer.mrmlScene, abdomen(step=4)[0]))
        self.box.draw_button.click()
        self.assertEqual(self.editor.segmentationNode().GetSegmentation().GetNumberOfSegments(), 4)
        more = self.segment_panel.editor_box.layout.more_button
        more.menu().aboutToShow()
        items = {item.text: item for item in more.menu().actions()}
        self.assertEqual(len(items) + self.editor.effectCount() - 2, len(self.editor.availableEffectNames()))
        items["Islands"].trigger()
        self.idle(0.1)
        self.assertEqual((self.editor.activeEffect().name, more.checked), ("Islands", True))

    def test_the_editor_still_warns_of_views_that_are_oblique_to_a_case(self):
        turn = np.eye(4)
        turn[:3, :3] = Rotation.from_euler("x", 10, degrees=True).as_matrix()
        project_of(self.folder, {"a": [Volume(part.voxels_kji, turn @ part.ijk_to_ras) for part in abdomen(step=4)]})
        gc.collect()  # The editor moves the warning into a layout of its own, which Python must not have freed.
        self.open_as("annotator")
        self.open_row(0)
        self.editor.setActiveEffectByName("Paint")
        slicer.util.getNode("vtkMRMLSliceNodeRed").SetOrientationToAxial()
        self.idle(0.2)
        self.assertTrue(is_in_sight(self.editor.findChild(qt.QWidget, "SliceRotateWarningButton")))


class ConventionsTest(WorkspaceTest):
    def test_a_saved_scene_brings_back_the_choices_and_they_name_no_patient(self):
        project_of(self.folder, {"Doe_Jane": abdomen(step=4)})
        self.open_as("annotator")
        self.open_row(0)
        pages, draft = self.open_panel("AbdomenCT1KBenchmark").pages, self.segment_panel.draft_box

        def choose(index):
            pages.benchmark.benchmark_selector.currentIndex = self.panel.screening_box.depth_selector.currentIndex = (
                index
            )
            pages.training.epochs_box.value, draft.postprocessing_box.checked = 7 * index, not index

        def chosen():
            return [
                *(pages.benchmark.benchmark_selector.currentIndex, pages.benchmark.method_selector.currentData),
                *(self.panel.screening_box.depth_selector.currentIndex, pages.training.epochs_box.value),
                draft.settings.postprocessing,
            ]

        self.addCleanup(choose, 0)
        choose(1)
        saved, path = chosen(), str(self.folder / "scene.mrb")
        for node in slicer.util.getNodesByClass("vtkMRMLScriptedModuleNode"):
            values = " ".join(map(node.GetParameter, node.GetParameterNames()))
            self.assertNotRegex(values, f"Doe|annotator|{self.folder.name}")
        self.assertTrue(slicer.util.saveScene(path))
        slicer.mrmlScene.Clear()
        self.assertEqual(chosen(), saved)
        for clear in (True, False):
            choose(0)
            slicer.util.loadScene(path, {"clear": clear})
            self.assertEqual(chosen(), saved)
        self.assertTrue(segmentations())

    def test_a_script_sets_a_choice_and_what_this_computer_lacks_is_not_taken(self):
        node = slicer.util.getModuleLogic("AbdomenCT1KSegment").getParameterNode()
        box = self.open_panel("AbdomenCT1KSegment").draft_box
        for asked in ("totalsegmentator-fast", "a-colleagues-model"):
            node.SetParameter("Model", asked)
            self.assertEqual([box.settings.model, node.GetParameter("Model")], ["totalsegmentator-fast"] * 2)

    def test_the_logic_opens_a_case_and_scores_two_folders(self):
        project, run = scored_run(self.folder)
        logic = slicer.util.getModuleLogic("AbdomenCT1K")
        self.assertIn("a", logic.open_project(project.folder, "ann").rows)
        self.assertIs(logic.open_case("a").nodes.segmentation_node, self.editor.segmentationNode())
        results = slicer.util.getModuleLogic("AbdomenCT1KBenchmark").evaluate(
            self.folder / "labels", run.folder / "predicted", self.folder / "scores", organs=["liver"]
        )
        self.assertEqual(results.case_rows("predicted", "dsc"), [["b", "66.7"], ["a", "100.0"]])
