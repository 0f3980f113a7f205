"""What can be told of a panel's layout from its widgets' geometry."""

import itertools

import qt
import slicer

_CONTROLS = ("QPushButton", "QToolButton", "QCheckBox", "QRadioButton", "QComboBox", "QLineEdit", "QAbstractSpinBox")
_VIEWS = ("QAbstractItemView", "QTextEdit", "QPlainTextEdit")
_NARROWEST_FIELD_PX = 45


def is_a(widget, *classes):
    """To isinstance, CTK's widgets are not Qt's."""
    return any(map(widget.inherits, classes))


def module_panel():
    return slicer.util.findChild(slicer.util.mainWindow(), "ModulePanel")


def is_in_sight(widget):
    """All of it, with no scrolling."""
    return widget.visible and widget.visibleRegion().boundingRect() == widget.rect


def faults_in(widget, is_scrolled=False):
    """A sentence for each shown widget that is squashed, clipped, or under another."""
    name, parent = _name(widget), widget.parentWidget()
    if widget.x < 0 or widget.x + widget.width > parent.width:
        yield f"{name} sticks out at the side"
    if not is_scrolled and (widget.y < 0 or widget.y + widget.height > parent.height):
        yield f"{name} is clipped at the top or the bottom"
    if is_a(widget, "QLabel"):
        yield from _label_faults(widget)
    elif is_a(widget, *_CONTROLS, "QProgressBar"):
        least = widget.minimumSizeHint
        least_width = least.width() if is_a(widget, "QAbstractButton") else _NARROWEST_FIELD_PX
        if widget.height < min(least.height(), widget.maximumHeight) or widget.width < min(
            least_width, widget.maximumWidth
        ):
            yield f"{name} is squashed to {widget.width}x{widget.height}"
    elif is_a(widget, *_VIEWS):
        if widget.height < (1 if is_a(widget, "QTextEdit") else 3) * widget.fontMetrics().height():
            yield f"{name} is squashed to {widget.width}x{widget.height}"
    elif is_a(widget, "QScrollArea"):
        yield from faults_in(widget.widget(), is_scrolled=True)
    elif is_a(widget, "QTabBar"):
        if widget.width < widget.sizeHint.width():
            yield f"{name} does not show all its tabs"
    else:
        shown = [
            child for child in widget.children() if child.isWidgetType() and child.visible and not child.isWindow()
        ]
        for child in shown:
            yield from faults_in(child)
        for one, other in itertools.combinations([child for child in shown if not is_a(child, "QTabBar")], 2):
            if one.geometry.intersects(other.geometry):
                yield f"{_name(one)} lies over {_name(other)}"


def _label_faults(label):
    if label.wordWrap:
        fits = label.heightForWidth(label.width) <= label.height
        if label.textFormat == qt.Qt.PlainText:
            room = qt.QRect(0, 0, label.width, 10_000)
            fits &= label.fontMetrics().boundingRect(room, qt.Qt.TextWordWrap, label.text).width() <= label.width
    else:
        needed = label.sizeHint
        fits = needed.width() <= label.width and needed.height() <= label.height
    if label.text and not fits:
        yield f"{_name(label)} is cut at {label.width}x{label.height}"


def _name(widget):
    words = widget.text if is_a(widget, "QLabel", "QAbstractButton") else widget.toolTip
    return f"{widget.className()} '{(words or widget.objectName)[:40]}'"
