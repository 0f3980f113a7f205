"""Runs in a Slicer of its own: paints a stroke a second and notes each, until it is killed or quits."""

import os
import signal
import sys
import time
import traceback
from pathlib import Path

import qt
import slicer

sys.path.append(str(Path(__file__).parent))
FOLDER, ENDING = Path(sys.argv[1]), sys.argv[2]


def paint(number):
    from slicer_support import PanelTest

    from AbdomenCT1KLib.panels.actions import shared_actions
    from AbdomenCT1KLib.panels.settings import DRAFT_AHEAD, PERSON, set_setting

    actions = shared_actions()
    if number == 0:
        set_setting(PERSON, "annotator")
        set_setting(DRAFT_AHEAD, "no")
        PanelTest.arrange_window()
        actions.open_project(str(FOLDER / "project"))
        actions.resume()
    k, j, i = 2 + number % 16, 10 + number // 16 * 15, 15 if ENDING == "kill" else 45
    editor = slicer.util.getModuleWidget("AbdomenCT1KSegment").editor_box.editor
    point_ras = (actions.workspace.session.nodes.scan.ijk_to_ras @ [i, j, k, 1])[:3]
    PanelTest.paint_dot(editor, "liver" if ENDING == "kill" else "spleen", point_ras, diameter_mm=5)
    with (FOLDER / "strokes").open("a") as strokes:
        strokes.write(f"{time.time()} {k} {j} {i}\n")
    if ENDING == "quit" and number == 2:
        slicer.util.exit(0)
    elif number == 38:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    else:
        schedule(number + 1)


def schedule(number):
    def guarded():
        try:
            paint(number)
        except Exception:
            traceback.print_exc()
            slicer.util.exit(1)

    qt.QTimer.singleShot(1000, guarded)


schedule(0)
