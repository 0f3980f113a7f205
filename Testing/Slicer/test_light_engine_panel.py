import os
import shutil
from unittest import mock

import slicer
from slicer_support import PanelTest

from abdomenct.inference.phantom import make_phantom
from AbdomenCT1KLib.logic.light_engine import light_folder, mark_finished
from AbdomenCT1KLib.logic.scene import add_volume
from AbdomenCT1KLib.panels.settings import DEVICE, MODEL, set_setting


def is_shown(widget):
    return not widget.visibleRegion().isEmpty()


class LightEnginePanelTest(PanelTest):
    """The tests' Python stands in for Slicer's own, so that nothing is downloaded."""

    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.dict(os.environ))
        light_folder().mkdir(parents=True)
        self.addCleanup(shutil.rmtree, light_folder())
        mark_finished(os.environ.pop("ABDOMENCT_PYTHON"))
        self.addCleanup(set_setting, DEVICE, "auto")

    def segment(self, box):
        box.segment_button.click()
        self.wait_until(lambda: not box.job_view.busy)

    def test_one_press_drafts_and_a_gpu_brings_the_offer_of_the_full_engine(self):
        panel = self.open_panel("AbdomenCT1KSegment")
        box = panel.draft_box
        set_setting(MODEL, "")
        panel.enter()
        box.volume_selector.setCurrentNode(add_volume(slicer.mrmlScene, make_phantom()[0]))

        self.segment(box)
        self.assertIn("Drafted by starter: liver", box.announcement.label.text)

        box.device_selector.currentText = "cuda"
        self.segment(box)
        self.assertEqual(box.job_view.status_label.text, "A GPU needs the full engine.")
        [button] = box.job_view.notice.buttons
        self.assertEqual(button.text, "Set up full engine (up to 3 GB)")
        self.wait_until(lambda: is_shown(button))
        self.screenshot("engine-offer")

    def test_the_module_that_trains_offers_it_at_once(self):
        pages = self.open_panel("AbdomenCT1KBenchmark").pages
        pages.enter()
        self.wait_until(lambda: pages.engine_notice.buttons and is_shown(pages.engine_notice.buttons[0]), 30)
        self.assertEqual(pages.engine_notice.buttons[0].text, "Set up full engine (up to 3 GB)")
        self.screenshot("engine-offer-benchmark")
