"""A line of text over the slice views, where the eyes are."""

import functools
from typing import Any

import slicer
import vtk

from AbdomenCT1KLib.panels.views import slice_widgets
from AbdomenCT1KLib.panels.widgets import timer

_FLASH_MS = 4000
_FONT_PX = 15


class ViewNotice:
    def __init__(self) -> None:
        self._lasting = self._flashed = ""
        self._actors: list[tuple[Any, Any]] = []
        self._timer = timer(_FLASH_MS, lambda: self.flash(""))
        slicer.app.connect("aboutToQuit()", self._timer.stop)

    @property
    def text(self) -> str:
        return self._flashed or self._lasting

    def show(self, text: str) -> None:
        """Until it is replaced, or emptied."""
        if text != self._lasting:
            self._lasting = text
            self.flash("" if text else self._flashed)

    def flash(self, text: str) -> None:
        """For a few seconds."""
        self._flashed = text
        (self._timer.start if text else self._timer.stop)()
        for view, actor in self._actors:
            _renderer(view).RemoveViewProp(actor)
            view.scheduleRender()
        largest = sorted(slice_widgets(), key=lambda widget: -widget.width * widget.height)[:1]
        self._actors = [(widget.sliceView(), self._add_actor(widget.sliceView())) for widget in largest if self.text]

    def _add_actor(self, view: Any) -> Any:
        actor = vtk.vtkTextActor()
        actor.SetInput(self.text)
        actor.GetPositionCoordinate().SetCoordinateSystemToNormalizedViewport()
        actor.SetPosition(0.5, 0.98)
        style = actor.GetTextProperty()
        style.SetFontSize(round(_FONT_PX * view.devicePixelRatioF()))
        style.SetBold(True)
        style.SetBackgroundOpacity(0.7)
        style.SetJustificationToCentered()
        style.SetVerticalJustificationToTop()
        _renderer(view).AddViewProp(actor)
        view.scheduleRender()
        return actor


@functools.cache
def shared_view_notice() -> ViewNotice:
    return ViewNotice()


def _renderer(view: Any) -> Any:
    return view.renderWindow().GetRenderers().GetFirstRenderer()
