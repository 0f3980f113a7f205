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
