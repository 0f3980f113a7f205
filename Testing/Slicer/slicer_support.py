"""What the tests inside Slicer share."""

import os
import sys
import tempfile
import time
import unittest
from pathlib import Path

import qt
import slicer

TESTING = Path(__file__).parents[1]
DATA = Path(os.environ.get("ABDOMENCT_TEST_DATA") or TESTING.parents[1] / "shared" / "data")
sys.path.append(str(TESTING))

needs_data = unittest.skipUnless(
    DATA.is_dir(), "the real scans are neither at ../shared/data nor at $ABDOMENCT_TEST_DATA"
)


class PanelTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        slicer.mrmlScene.Clear()
        self.addCleanup(slicer.mrmlScene.Clear)
        window = slicer.util.mainWindow()
        window.resize(1366, 768)  # A laptop's screen.
        window.findChild(qt.QDockWidget, "PanelDockWidget").minimumWidth = 430
        slicer.util.setDataProbeVisible(False)
        slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)

    def open_panel(self, module):
        slicer.util.selectModule(module)
        return slicer.util.getModuleWidget(module)

    def wait_until(self, condition, timeout_s=600):
        """Runs Slicer's event loop. Returns how long each turn of it took, in seconds."""
        deadline, turns_s = time.monotonic() + timeout_s, []
        while not condition():
            started = time.monotonic()
            self.assertLess(started, deadline, "timed out")
            slicer.app.processEvents()
            turns_s.append(time.monotonic() - started)
            time.sleep(0.02)
        return turns_s

    def screenshot(self, name):
        if folder := os.environ.get("ABDOMENCT_SCREENSHOTS"):
            for _ in range(3):
                slicer.util.forceRenderAllViews()
                slicer.app.processEvents()
            slicer.util.mainWindow().grab().save(str(Path(folder, f"{name}.png")))
