"""Runs in a Slicer of its own: drafts a loaded scan and a project, screens, and quits or dies meanwhile."""

import os
import signal
import sys
import traceback
from pathlib import Path

import qt
import slicer

sys.path.append(str(Path(__file__).parent))
FOLDER, ENDING = Path(sys.argv[1]), sys.argv[2]


def work():
    from slicer_support import WorkspaceTest

    try:
        user = WorkspaceTest()
        user.setUp()
        user.folder = FOLDER
        user.open_as("annotator")
        slicer.util.loadVolume(str(FOLDER / "loose.nii"))
        project_box, screening_box, draft_box = (
            user.panel.project_box,
            user.panel.screening_box,
            user.segment_panel.draft_box,
        )
        screening_box.depth_selector.currentIndex = 1
        screening_box.start_button.click()
        user.wait_until((FOLDER / "project/screening/screening.json").exists)
        draft_box.segment_button.click()
        project_box.draft_button.click()
        jobs = [box.job_view.job for box in (screening_box, draft_box, project_box)]
        user.wait_until((jobs[1].folder / "log").exists)
        assert [job.state for job in jobs] == ["running"] * 3
        (FOLDER / "was at work").touch()
    except Exception:
        traceback.print_exc()
    if ENDING == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    slicer.util.exit(0)


qt.QTimer.singleShot(0, work)
