"""What the measurements inside Slicer share."""

import sys
import tempfile
import time
import traceback
from pathlib import Path

import qt
import slicer

sys.path.append(str(Path(__file__).parents[1] / "Slicer"))


def seconds(action):
    """Until the views show the outcome."""
    started = time.perf_counter()
    action()
    slicer.app.processEvents()
    slicer.util.forceRenderAllViews()
    return time.perf_counter() - started


def until(is_done):
    """In Qt's own loop, as for a person who waits."""
    loop, timer = qt.QEventLoop(), qt.QTimer()
    timer.timeout.connect(lambda: is_done() and loop.quit())
    timer.start(2)
    loop.exec_()
    timer.stop()


def segment_seconds(box):
    """A press of the Segment button, with the starter model."""

    def segment():
        box.segment_button.click()
        job = box.job_view.job
        until(lambda: not box.job_view.busy)
        assert job.state == "done", job.errors

    box.model_selector.currentIndex = box.model_selector.findData("starter")
    return seconds(segment)


def run(measure):
    """Calls it with a temporary folder once the modules are set up, and then ends Slicer."""

    def main():
        status = 1
        try:
            with tempfile.TemporaryDirectory() as scratch:
                measure(Path(scratch))
            status = 0
        except Exception:
            traceback.print_exc()
        finally:
            slicer.util.exit(status)

    qt.QTimer.singleShot(0, main)
