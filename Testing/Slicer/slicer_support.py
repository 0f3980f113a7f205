"""What the tests inside Slicer share."""

import os
import sys
import tempfile
import time
import unittest
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path

import qt
import slicer

from AbdomenCT1KLib.panels.actions import shared_actions
from AbdomenCT1KLib.panels.settings import DRAFT_AHEAD, MODEL, set_setting
from AbdomenCT1KLib.panels.view_memory import shared_view_memory

TESTING = Path(__file__).parents[1]
MODULES = ("AbdomenCT1K", "AbdomenCT1KSegment", "AbdomenCT1KBenchmark")
BATCH = TESTING.parent / "AbdomenCT1K/AbdomenCT1KLib/batch.py"
DATA = Path(os.environ.get("ABDOMENCT_TEST_DATA") or TESTING.parents[1] / "shared" / "data")
sys.path.append(str(TESTING))

needs_data = unittest.skipUnless(
    DATA.is_dir(), "the real scans are neither at ../shared/data nor at $ABDOMENCT_TEST_DATA"
)


def slicer_command(script, *arguments, main_window=True, modules=MODULES):
    """Another Slicer. Batch mode, which has no window, needs none of the modules."""
    paths = ["--additional-module-paths", *(str(TESTING.parent / name) for name in modules)] if modules else []
    options = [
        "--no-splash",
        "--disable-settings",
        "--ignore-slicerrc",
        *(paths if main_window else ["--no-main-window"]),
    ]
    return [slicer.app.launcherExecutableFilePath, *options, "--python-script", str(script), *map(str, arguments)]


def press(notice, text):
    [button] = [button for button in notice.buttons if button.text == text]
    button.click()


def press_return(widget):
    qt.QApplication.sendEvent(widget, qt.QKeyEvent(qt.QEvent.KeyPress, qt.Qt.Key_Return, qt.Qt.NoModifier))


class PanelTest(unittest.TestCase):
    _answerers = ()  # The last one has the word.

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        slicer.mrmlScene.Clear()
        self.addCleanup(slicer.mrmlScene.Clear)
        self.arrange_window()
        self.enterContext(self.answering())  # A dialog that no test expects must fail it, and not hang it.

    @staticmethod
    def arrange_window():
        window = slicer.util.mainWindow()
        window.resize(1366, 768)  # A laptop's screen.
        window.findChild(qt.QDockWidget, "PanelDockWidget").minimumWidth = 430
        slicer.util.setDataProbeVisible(False)
        shared_view_memory().reset()

    @staticmethod
    def paint_dot(editor, segment_name, point_ras, diameter_mm, effect="Paint"):
        """A click of the real Paint effect in the axial view."""
        editor.setCurrentSegmentID(editor.segmentationNode().GetSegmentation().GetSegmentIdBySegmentName(segment_name))
        editor.setActiveEffectByName(effect)
        editor.activeEffect().setCommonParameter("BrushDiameterIsRelative", 0)
        editor.activeEffect().setCommonParameter("BrushAbsoluteDiameter", diameter_mm)
        view = slicer.app.layoutManager().sliceWidget("Red")
        view.mrmlSliceNode().JumpSliceByCentering(*point_ras)
        slicer.app.processEvents()
        centre = [size // 2 for size in view.mrmlSliceNode().GetDimensions()[:2]]
        view.sliceView().interactor().SetControlKey(0)  # VTK remembers the last key event, even an earlier test's.
        view.sliceView().interactor().SetShiftKey(0)
        slicer.util.clickAndDrag(view, start=centre, end=centre, steps=1)
        slicer.app.processEvents()

    def set_for_this_test(self, widget, name, value):
        """A panel outlives the test, and would keep the choice."""
        self.addCleanup(setattr, widget, name, getattr(widget, name))
        setattr(widget, name, value)

    @contextmanager
    def on_dialogs(self, act):
        """Calls ``act`` with the dialog that is open, again and again until it closes."""
        timer = qt.QTimer()

        def look():
            dialog = qt.QApplication.activeModalWidget()
            if self._answerers[-1] is timer and dialog and not dialog.inherits("QProgressDialog"):  # It asks nothing.
                act(dialog)

        self._answerers = (*self._answerers, timer)
        timer.timeout.connect(look)
        timer.start(50)
        try:
            yield
        finally:
            timer.stop()
            self._answerers = self._answerers[:-1]

    @contextmanager
    def on_one_dialog(self, fill, confirm, picture=""):
        """Exactly one must open, whose parts do not overlap, and ``confirm`` must close it."""
        overlaps = []

        def answer(dialog):
            parts = [part.geometry for part in dialog.children() if part.isWidgetType() and part.visible]
            overlaps.append(any(first.intersects(second) for first, second in combinations(parts, 2)))
            if len(overlaps) > 1:
                dialog.reject()
                return
            fill(dialog)
            if picture and (folder := os.environ.get("ABDOMENCT_SCREENSHOTS")):
                dialog.grab().save(str(Path(folder, f"{picture}.png")))
            confirm(dialog)

        with self.on_dialogs(answer):
            yield
        self.assertEqual(overlaps, [False], "one dialog must open, with no overlap")

    def choosing_file(self, path):
        def choose(dialog):
            dialog.findChild(qt.QLineEdit, "fileNameEdit").text = str(path)
            dialog.accept()

        return self.on_dialogs(choose)

    @contextmanager
    def answering(self, *answers, past_checks=False):
        """Clicks these buttons in the dialogs that open. Yields a list of what the dialogs said.

        ``past_checks`` submits whatever the quick checks say, as they rightly do of dots painted anywhere.
        """
        asked, waiting = [], list(answers)

        def answer(dialog):
            if past_checks and dialog.text.startswith("Before you submit"):
                wanted = "Submit anyway"
            else:
                asked.append(dialog.text)
                wanted = waiting.pop(0) if waiting else None
            buttons = [button for button in dialog.buttons() if button.text.replace("&", "") == wanted]
            buttons[0].click() if buttons else dialog.reject()

        with self.on_dialogs(answer):
            yield asked
        self.assertEqual(len(asked), len(answers), asked)

    def open_panel(self, module):
        slicer.util.selectModule(module)
        return slicer.util.getModuleWidget(module)

    @staticmethod
    def idle(duration_s):
        """As while someone looks at a case: Qt's own loop runs, and Python only when a timer calls it."""
        loop = qt.QEventLoop()
        qt.QTimer.singleShot(int(duration_s * 1000), loop.quit)
        loop.exec_()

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


class WorkspaceTest(PanelTest):
    """With both modules' panels, for a project in the test's folder."""

    def setUp(self):
        super().setUp()
        set_setting(MODEL, "starter")
        set_setting(DRAFT_AHEAD, "no")
        self.segment_panel, self.panel = self.open_panel("AbdomenCT1KSegment"), self.open_panel("AbdomenCT1K")
        self.editor, self.bar = self.segment_panel.editor_box.editor, self.segment_panel.case_bar
        self.workspace = shared_actions().workspace
        self.addCleanup(self.workspace.close)

    def open_as(self, person):
        self.open_panel("AbdomenCT1K")
        self.panel.project_box.folder_edit.currentPath = str(self.folder / "project")
        self.panel.project_box.person_edit.text = person
        self.panel.project_box.open_button.click()

    def select_row(self, number):
        """Qt's selectRow would obey the Ctrl or Shift of the last key that a test pressed."""
        self.open_panel("AbdomenCT1K")
        alone = qt.QItemSelectionModel.ClearAndSelect | qt.QItemSelectionModel.Rows
        self.panel.worklist_box.table.setCurrentCell(number, 0, alone)

    def open_row(self, number):
        self.select_row(number)
        self.panel.worklist_box.open_button.click()
        return self.workspace.session
