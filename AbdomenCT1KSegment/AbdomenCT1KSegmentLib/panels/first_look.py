"""Whether a case is still as it opened. Only then may a search that ends choose its organ and move its views."""

from typing import Any

import qt
import slicer

from AbdomenCT1KLib.logic.scene import Node, nodes_of_class
from AbdomenCT1KLib.logic.segments import edit_stamp, write_count
from AbdomenCT1KLib.panels.views import slice_widgets

_MOUSE_EVENTS = (qt.QEvent.MouseButtonPress, qt.QEvent.Wheel)


class FirstLook(qt.QObject):
    """Call ``poll`` often. Once it has ended, only another case begins it again."""

    def __init__(self, editor: Any) -> None:
        super().__init__()
        self._editor = editor
        self._node: Node = None
        self.awaits_draft = False
        self._writes = 0
        self._at_start: object = None

    def begin(self, segmentation_node: Node, awaits_draft: bool) -> None:
        self._node, self.awaits_draft = segmentation_node, awaits_draft
        self._writes, self._at_start = write_count(segmentation_node), self._state()
        slicer.app.installEventFilter(self)

    def end(self) -> None:
        self._node = None
        slicer.app.removeEventFilter(self)

    def poll(self) -> bool:
        """Whether it lasts."""
        if self._node and self.awaits_draft and write_count(self._node) != self._writes:
            self.begin(self._node, awaits_draft=False)  # The first draft selects an organ and places the views.
        elif self._node and self._state() != self._at_start:
            self.end()
        return self._node is not None

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """A click that awaits its answer, or one on the organ that is selected already, shows in no state."""
        is_mouse = event.type() in _MOUSE_EVENTS and watched.isWidgetType()
        if is_mouse and any(widget.isAncestorOf(watched) for widget in (self._editor, *slice_widgets())):
            self.end()
        return False

    def _state(self) -> object:
        return self._editor.currentSegmentID(), slice_offsets(), edit_stamp(self._node)


def slice_offsets() -> list[float]:
    return [view.GetSliceOffset() for view in nodes_of_class(slicer.mrmlScene, "vtkMRMLSliceNode")]
