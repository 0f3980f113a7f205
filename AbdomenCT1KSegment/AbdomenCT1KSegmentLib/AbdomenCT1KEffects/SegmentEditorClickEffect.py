"""Clicks as a Segment Editor effect. Slicer finds the class by this file's name, and loads it at start-up."""

from pathlib import Path
from typing import Any

import qt
import slicer
from SegmentEditorEffects import AbstractScriptedSegmentEditorEffect
from slicer.i18n import tr as _


class SegmentEditorClickEffect(AbstractScriptedSegmentEditorEffect):
    def __init__(self, scriptedEffect: Any) -> None:
        from AbdomenCT1KSegmentLib.panels.edit_tracker import shared_edit_tracker

        scriptedEffect.name, scriptedEffect.title = "Click", _("Click to correct")
        self.tool: Any = None
        shared_edit_tracker()  # It must see what is painted before the first click.
        super().__init__(scriptedEffect)

    def clone(self) -> Any:
        effect = slicer.qSlicerSegmentEditorScriptedEffect(None)
        effect.setPythonSource(Path(__file__).as_posix())
        return effect

    def icon(self) -> qt.QIcon:
        return qt.QIcon(str(Path(__file__).parents[2] / "Resources/Icons/Click.png"))

    def helpText(self) -> str:
        return str(
            _(
                "<html>Click to add a region in 3D, Ctrl+click to remove one, or drag a stroke<br>. It works in any "
                "slice view, on a draft or an empty segment. What you painted never changes.</html>"
            )
        )

    def made_tool(self) -> Any:
        if self.tool is None:  # Made only now, since it imports scipy.
            from AbdomenCT1KSegmentLib.panels.click_tool import ClickTool

            self.tool = ClickTool(self.scriptedEffect)
            self.scriptedEffect.addOptionsWidget(self.tool.widget)
        return self.tool

    def activate(self) -> None:
        self.made_tool().prepare()

    def deactivate(self) -> None:
        if self.tool:
            self.tool.leave()

    def sourceVolumeNodeChanged(self) -> None:
        if self.tool and self.scriptedEffect.active():
            self.tool.prepare()

    def processInteractionEvents(self, interactor: Any, event: int, view: Any) -> bool:
        return bool(self.tool and view.className() == "qMRMLSliceWidget" and self.tool.handle(interactor, event, view))
