"""Completion as a Segment Editor effect. Slicer finds the class by this file's name, and loads it at start-up."""

from pathlib import Path
from typing import Any

import qt
import slicer
from SegmentEditorEffects import AbstractScriptedSegmentEditorEffect
from slicer.i18n import tr as _


class SegmentEditorCompleteEffect(AbstractScriptedSegmentEditorEffect):
    def __init__(self, scriptedEffect: Any) -> None:
        scriptedEffect.name, scriptedEffect.title = "Complete from slices", _("Complete from slices")
        scriptedEffect.perSegment = False
        self.box: Any = None
        super().__init__(scriptedEffect)

    def clone(self) -> Any:
        effect = slicer.qSlicerSegmentEditorScriptedEffect(None)
        effect.setPythonSource(Path(__file__).as_posix())
        return effect

    def icon(self) -> qt.QIcon:
        return qt.QIcon(str(Path(__file__).parents[2] / "Resources/Icons/AbdomenCT1KSegment.png"))

    def helpText(self) -> str:
        return str(
            _(
                "<html>Complete each segment from a few drawn slices, following the CT<br>. What you drew never "
                "changes, and a draft changes only near your corrections.</html>"
            )
        )

    def createCursor(self, _widget: Any) -> qt.QCursor:
        return qt.QCursor(qt.Qt.ArrowCursor)

    def activate(self) -> None:
        if self.box is None:  # Made only now, since it imports scipy.
            from AbdomenCT1KSegmentLib.panels.completion_box import CompletionBox

            self.box = CompletionBox(self.scriptedEffect.parameterSetNode, self.scriptedEffect.saveStateForUndo)
            self.scriptedEffect.addOptionsWidget(self.box.widget)
        self.box.follow_editor()

    def updateGUIFromMRML(self) -> None:
        if self.box and self.scriptedEffect.active():
            self.box.follow_editor()
