"""Writes the seconds of a second Segment to a file. ``click_speed.py`` runs it with an earlier release's modules."""

import sys
from pathlib import Path

import slicer

sys.path.append(str(Path(__file__).parent))

from in_slicer import run, segment_seconds


def measure(_scratch):
    scan, output = sys.argv[1:]
    slicer.util.mainWindow().resize(1366, 768)  # As arrange_window does, whose file needs this release.
    slicer.util.setDataProbeVisible(False)
    slicer.util.selectModule("AbdomenCT1KSegment")
    slicer.util.loadVolume(scan)
    box = slicer.util.getModuleWidget("AbdomenCT1KSegment").draft_box
    segment_seconds(box)
    Path(output).write_text(str(segment_seconds(box)))


run(measure)
