"""Writes the seconds of a second Segment to a file. ``click_speed.py`` runs it with an earlier release's modules."""

import sys
from pathlib import Path

import slicer

sys.path.append(str(Path(__file__).parent))

from in_slicer import run, segment_seconds


def measure(_scratch):
    from slicer_support import PanelTest

    scan, output = sys.argv[1:]
    PanelTest.arrange_window()
    slicer.util.selectModule("AbdomenCT1KSegment")
    slicer.util.loadVolume(scan)
    box = slicer.util.getModuleWidget("AbdomenCT1KSegment").draft_box
    segment_seconds(box)
    Path(output).write_text(str(segment_seconds(box)))


run(measure)
