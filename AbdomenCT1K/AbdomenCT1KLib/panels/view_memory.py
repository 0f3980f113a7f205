"""What the views keep from one case to the next."""

import functools
import json
from dataclasses import asdict
from typing import Any, NamedTuple

import slicer
import vtk

from abdomenct.core.typed_json import from_json, parse_json
from AbdomenCT1KLib.logic.label_display import LabelStyle
from AbdomenCT1KLib.logic.scene import Node
from AbdomenCT1KLib.panels.layouts import Layouts
from AbdomenCT1KLib.panels.settings import get_setting, set_setting

_STYLE, _SHOW_3D = "LabelStyle", "Show3D"


class Window(NamedTuple):
    width_hu: float
    level_hu: float

    def apply(self, volume_node: Node) -> None:
        display = volume_node.GetDisplayNode()
        with slicer.util.NodeModify(display):
            display.SetAutoWindowLevel(False)
            display.SetWindowLevel(*self)


ABDOMEN_WINDOW, LIVER_WINDOW = Window(400, 40), Window(150, 80)


class ViewMemory:
    """It watches the display nodes, so a change counts whichever of Slicer's controls made it.

    The style, the layout and 3D outlast Slicer. The window and the tool suit the work at hand, so they do not.
    """

    def __init__(self) -> None:
        self.window, self.tool = ABDOMEN_WINDOW, ""
        self._style = stored_style()
        self._window_display_id = self._style_display_id = ""
        self._layouts = Layouts(self.shows_3d, lambda: self.set_3d(False)) if slicer.util.mainWindow() else None

    @property
    def shows_3d(self) -> bool:
        return get_setting(_SHOW_3D) == "yes"

    def set_3d(self, is_shown: bool) -> None:
        set_setting(_SHOW_3D, "yes" if is_shown else "no")
        if self._layouts:
            self._layouts.show_3d_view(is_shown)

    def keep_window(self, volume_node: Node) -> None:
        volume_node.CreateDefaultDisplayNodes()
        display = volume_node.GetDisplayNode()
        if display.GetAutoWindowLevel():  # A window that the user gave this scan stays.
            self.window.apply(volume_node)
        self._window_display_id = display.GetID()
        display.AddObserver(vtk.vtkCommand.ModifiedEvent, self._note_window)

    def keep_style(self, segmentation_node: Node) -> None:
        display = segmentation_node.GetDisplayNode()
        self._style.apply(display)
        self._style_display_id = display.GetID()
        display.AddObserver(vtk.vtkCommand.ModifiedEvent, self._note_style)

    def reset(self) -> None:
        self.window, self.tool, self._style = ABDOMEN_WINDOW, "", LabelStyle()
        for key in (_STYLE, _SHOW_3D):
            set_setting(key, "")
        if self._layouts:
            self._layouts.reset()

    def _note_window(self, display: Node, *_event: Any) -> None:
        if display.GetID() == self._window_display_id and not display.GetAutoWindowLevel():
            self.window = Window(display.GetWindow(), display.GetLevel())

    def _note_style(self, display: Node, *_event: Any) -> None:
        """No case may open with labels that cannot be seen."""
        style = LabelStyle.of(display)
        if display.GetID() == self._style_display_id and style != self._style and style.is_visible:
            self._style = style
            set_setting(_STYLE, json.dumps(asdict(style)))


@functools.cache
def shared_view_memory() -> ViewMemory:
    return ViewMemory()


def stored_style() -> LabelStyle:
    try:
        style = from_json(LabelStyle, parse_json(get_setting(_STYLE, "{}").encode()))
    except ValueError:
        return LabelStyle()
    return style if style.is_visible else LabelStyle()
