"""A mouse and a keyboard, whose events take Qt's own way to Slicer's views."""

import numpy as np
import qt
import slicer


def click_tool(editor, segment_name):
    """Selects the segment, and presses the effect's button."""
    editor.setCurrentSegmentID(editor.segmentationNode().GetSegmentation().GetSegmentIdBySegmentName(segment_name))
    if not (button := editor.findChild(qt.QToolButton, "Click")).checked:
        button.click()
    return editor.activeEffect().self().tool


def show(point_ras, view="Red"):
    slicer.app.layoutManager().sliceWidget(view).mrmlSliceNode().JumpSliceByOffsetting(*point_ras)


def click(*points_ras, view="Red", keys=qt.Qt.NoModifier, is_second=False):
    """Several points make a drag. Qt reports the second of two quick clicks as a double click."""
    show(points_ras[0], view)
    press, left, none = (
        qt.QEvent.MouseButtonDblClick if is_second else qt.QEvent.MouseButtonPress,
        qt.Qt.LeftButton,
        qt.Qt.NoButton,
    )
    _send(view, qt.QEvent.MouseMove, points_ras[0], none, none, keys)
    _send(view, press, points_ras[0], left, left, keys)
    for point_ras in points_ras[1:]:
        _send(view, qt.QEvent.MouseMove, point_ras, none, left, keys)
    _send(view, qt.QEvent.MouseButtonRelease, points_ras[-1], left, none, keys)
    _send(view, qt.QEvent.MouseMove, points_ras[-1], none, none, qt.Qt.NoModifier)  # VTK remembers the keys.


def hover(point_ras, view="Red"):
    """Rests the mouse there. None takes it out of the view."""
    if point_ras is None:
        slice_view = slicer.app.layoutManager().sliceWidget(view).sliceView()
        qt.QApplication.sendEvent(slice_view.childAt(slice_view.rect.center()), qt.QEvent(qt.QEvent.Leave))
    else:
        show(point_ras, view)
        _send(view, qt.QEvent.MouseMove, point_ras, qt.Qt.NoButton, qt.Qt.NoButton, qt.Qt.NoModifier)


def press_key(key, keys=qt.Qt.NoModifier):
    window = slicer.util.mainWindow()
    qt.QApplication.setActiveWindow(window)  # Without a window manager, nothing else makes it so.
    for kind in (qt.QEvent.KeyPress, qt.QEvent.KeyRelease):
        qt.QApplication.sendEvent(window, qt.QKeyEvent(kind, key, keys))


def type_key(key, keys=qt.Qt.NoModifier, text=""):
    """To the widget that has the keyboard, which may keep the key from the shortcuts."""
    qt.QApplication.setActiveWindow(slicer.util.mainWindow())
    for kind in (qt.QEvent.KeyPress, qt.QEvent.KeyRelease):
        focused = qt.QApplication.focusWidget() or slicer.util.mainWindow()
        qt.QApplication.sendEvent(focused, qt.QKeyEvent(kind, key, keys, text))


def click_widget(widget):
    place, left = qt.QPointF(widget.rect.center()), qt.Qt.LeftButton
    for kind, held in ((qt.QEvent.MouseButtonPress, left), (qt.QEvent.MouseButtonRelease, qt.Qt.NoButton)):
        qt.QApplication.sendEvent(widget, qt.QMouseEvent(kind, place, left, held, qt.Qt.NoModifier))


def _send(view, kind, point_ras, button, buttons, keys):
    widget = slicer.app.layoutManager().sliceWidget(view)
    slice_view, xy_to_ras = widget.sliceView(), slicer.util.arrayFromVTKMatrix(widget.mrmlSliceNode().GetXYToRAS())
    x, y = np.rint(np.linalg.solve(xy_to_ras, [*point_ras, 1])[:2] / slice_view.devicePixelRatioF())
    place = qt.QPointF(x, slice_view.height - 1 - y)
    qt.QApplication.sendEvent(slice_view.childAt(place.toPoint()), qt.QMouseEvent(kind, place, button, buttons, keys))
