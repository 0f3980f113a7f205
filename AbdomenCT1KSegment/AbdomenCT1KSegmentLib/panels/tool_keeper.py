"""Keeping the active tool. The Segment Editor drops it with each new case, each new draft and each change of module."""

from typing import Any

import slicer

from AbdomenCT1KLib.logic.segments import write_count
from AbdomenCT1KLib.panels.view_memory import shared_view_memory


class ToolKeeper:
    def __init__(self, editor: Any) -> None:
        self._editor = editor
        self._edited: object = None
        self._segment_id = ""

    def poll(self) -> None:
        """While the labels stay the same, a change of tool is the user's."""
        editor, memory = self._editor, shared_view_memory()
        node = editor.segmentationNode() if slicer.util.selectedModule() == "AbdomenCT1KSegment" else None
        before, self._edited = self._edited, (node, write_count(node)) if node and editor.sourceVolumeNode() else None
        if self._edited is None:
            return
        if effect := editor.activeEffect():
            memory.tool = effect.name
        elif self._edited == before:
            memory.tool = ""
        elif memory.tool:
            self._take_up(memory.tool)
        self._segment_id = editor.currentSegmentID()

    def _take_up(self, tool: str) -> None:
        segmentation = self._editor.segmentationNode().GetSegmentation()
        known = segmentation.GetSegmentIDs()
        # Segments that are written anew lose their selection, and most tools need one.
        wanted = (self._editor.currentSegmentID(), self._segment_id, *known)
        if selected := next((identifier for identifier in wanted if identifier in known), ""):
            self._editor.setCurrentSegmentID(selected)
            self._editor.setActiveEffectByName(tool)
