"""Keeping the keyboard with the loop: fields let go of it, and a press meant for one case never reaches the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import qt
import slicer

from AbdomenCT1KLib.panels.keys import OUR_MODULES
from AbdomenCT1KLib.panels.views import largest_slice_widget
from AbdomenCT1KLib.panels.widgets import deferred

_PRESSES = (qt.QEvent.Shortcut, qt.QEvent.KeyPress, qt.QEvent.MouseButtonPress, qt.QEvent.MouseButtonDblClick)
_ENDING_KEYS = (qt.Qt.Key_Return, qt.Qt.Key_Enter, qt.Qt.Key_Escape)


def focus_views() -> None:
    """So that the arrows change the slice. Otherwise that takes a click in the view, with which a tool would draw."""
    if widget := largest_slice_widget():
        view = widget.sliceView()
        (view.childAt(view.rect.center()) or view).setFocus()


@contextmanager
def presses_dropped() -> Iterator[None]:
    """Also those that are waiting at its end, such as the second half of a double click."""
    dropper = _PressDropper()
    slicer.app.installEventFilter(dropper)
    try:
        yield
        slicer.app.processEvents()
    finally:
        slicer.app.removeEventFilter(dropper)


class _PressDropper(qt.QObject):
    def eventFilter(self, _watched: Any, event: Any) -> bool:
        return event.type() in _PRESSES and not qt.QApplication.activeModalWidget()  # A question needs its answer.


class FieldLeaver(qt.QObject):
    """Return and Esc leave a field of the panel. A letter leaves a number's field too, and acts as the key it is."""

    def __init__(self) -> None:
        super().__init__(slicer.util.mainWindow())
        self._leave_soon = deferred(self._leave, self)  # Once the field has taken the key.
        slicer.app.connect("focusChanged(QWidget*,QWidget*)", self._watch)
        slicer.app.connect("aboutToQuit()", self._stop)

    def eventFilter(self, field: Any, event: Any) -> bool:
        if event.type() == qt.QEvent.ShortcutOverride and _is_panels_field(field):
            if event.key() in _ENDING_KEYS:
                self._leave_soon.start()
            elif field.inherits("QAbstractSpinBox") and qt.Qt.Key_A <= event.key() <= qt.Qt.Key_Z:
                focus_views()
                return True
        return False

    def _watch(self, _left: Any, focused: Any) -> None:
        if _is_panels_field(focused):
            focused.installEventFilter(self)  # Qt keeps it only once.

    def _leave(self) -> None:
        if _is_panels_field(qt.QApplication.focusWidget()):
            focus_views()

    def _stop(self) -> None:
        slicer.app.disconnect("focusChanged(QWidget*,QWidget*)", self._watch)


def _is_panels_field(widget: Any) -> bool:
    if not (widget and (widget.inherits("QLineEdit") or widget.inherits("QAbstractSpinBox"))):
        return False
    module = slicer.util.selectedModule()
    return module in OUR_MODULES and bool(slicer.util.getModule(module).widgetRepresentation().isAncestorOf(widget))
