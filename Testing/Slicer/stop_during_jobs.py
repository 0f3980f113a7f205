"""Runs in a Slicer of its own: clicks, drafts a loaded scan and a project, screens, and quits or dies meanwhile."""

import os
import signal
import sys
import traceback
from pathlib import Path

import qt
import slicer

sys.path.append(str(Path(__file__).parent))
FOLDER, ENDING = Path(sys.argv[1]), sys.argv[2]


def click_once(user, volume_node):
    """The engine for clicks then stays, with the scan."""
    from slicer_mouse import click, click_tool

    from AbdomenCT1KLib.logic.segments import add_segmentation

    user.open_panel("AbdomenCT1KSegment")
    node = add_segmentation(volume_node, "clicked")
    node.GetSegmentation().AddEmptySegment("", "liver")
    user.segment_panel.editor_box.edit(volume_node, node)
    tool, bounds = click_tool(user.editor, "liver"), [0.0] * 6
    volume_node.GetRASBounds(bounds)
    click([(low + high) / 2 for low, high in zip(bounds[::2], bounds[1::2], strict=True)])
    user.wait_until(lambda: not tool.is_busy)
    assert " ml" in tool.status_label.text


def work():
    from slicer_support import WorkspaceTest

    try:
        user = WorkspaceTest()
        user.setUp()
        user.folder = FOLDER
        user.open_as("annotator")
        click_once(user, slicer.util.loadVolume(str(FOLDER / "loose.nii")))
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
