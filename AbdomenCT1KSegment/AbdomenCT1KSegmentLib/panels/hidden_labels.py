"""Hiding the labels for a look at the CT, in such a way that nothing is drawn unseen."""

from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _

from AbdomenCT1KLib.logic.label_display import are_hidden, hide, reveal
from AbdomenCT1KLib.logic.scene import Node
from AbdomenCT1KLib.logic.segments import edit_stamp
from AbdomenCT1KLib.panels.keys import OUR_MODULES, Key
from AbdomenCT1KLib.panels.view_notice import shared_view_notice
from AbdomenCT1KLib.panels.views import slice_widgets

_PRESSES = (vtk.vtkCommand.LeftButtonPressEvent, vtk.vtkCommand.LeftButtonDoubleClickEvent)
_AHEAD_OF_THE_EDITOR = 100


class HiddenLabels:
    """However they were hidden, a tool's first press only shows them, and any edit shows them too."""

    def __init__(self, editor: Any) -> None:
        self._editor = editor
        self._hidden_node: Node = None
        self._stamp: object = None
        self._observers: dict[Any, dict[str, int]] = {}  # Each view's interactor, with a tag for each event.

    def toggle(self) -> None:
        self.poll()
        if (node := self._editor.segmentationNode()) and not reveal(node):
            hide(node)
        self.poll()

    def poll(self) -> None:
        node = self._editor.segmentationNode() if slicer.util.selectedModule() in OUR_MODULES else None
        # Elsewhere neither the key nor this guard works.
        if self._hidden_node and (self._hidden_node is not node or edit_stamp(node) != self._stamp):
            reveal(self._hidden_node)
        self._hidden_node = node if node and are_hidden(node) else None
        self._stamp = self._hidden_node and edit_stamp(self._hidden_node)
        notice = _("The labels are hidden; {key} shows them.").format(key=Key.HIDE_LABELS.text)
        shared_view_notice().show(notice if self._hidden_node else "")
        for widget in slice_widgets():
            self._watch(widget.sliceView().interactor())

    def _watch(self, interactor: Any) -> None:
        if interactor not in self._observers:
            self._observers[interactor] = {
                vtk.vtkCommand.GetStringFromEventId(event): interactor.AddObserver(
                    event, self._on_press, _AHEAD_OF_THE_EDITOR
                )
                for event in _PRESSES
            }

    def _on_press(self, interactor: Any, event: str) -> None:
        node = self._editor.segmentationNode()
        if self._editor.activeEffect() and node and are_hidden(node) and reveal(node):
            interactor.GetCommand(self._observers[interactor][event]).AbortFlagOn()
            self.poll()
            shared_view_notice().flash(_("The labels were hidden, so nothing was drawn."))
