"""Small pieces that the panels are made of."""

from collections.abc import Callable, Iterable
from typing import Any

import ctk
import qt
from slicer.i18n import tr as _

from abdomenct.core.devices import DEVICES
from AbdomenCT1KLib.logic.engine import shell_line
from AbdomenCT1KLib.logic.error_reporting import reported_to

_CHANGE_SIGNALS = (
    (qt.QComboBox, "currentTextChanged(QString)"),
    (qt.QLineEdit, "textChanged(QString)"),
    (qt.QCheckBox, "toggled(bool)"),
    (qt.QSpinBox, "valueChanged(int)"),
    (qt.QDoubleSpinBox, "valueChanged(double)"),
    (ctk.ctkPathLineEdit, "currentPathChanged(QString)"),
)


def text_label(text: str = "") -> qt.QLabel:
    """Wraps, can be copied, and shows a file's name as text whatever it contains."""
    label = qt.QLabel(text)
    label.textFormat = qt.Qt.PlainText
    label.wordWrap = True
    label.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
    label.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Preferred)  # A long path must not widen the panel.
    return label


def show_text(label: qt.QLabel, text: str, is_error: bool = False) -> None:
    label.styleSheet = "color: #d9412e;" if is_error else ""
    label.text, label.visible = text, bool(text)


def button(text: str, tool_tip: str, action: Callable[[], object]) -> qt.QPushButton:
    made = qt.QPushButton(text)
    made.toolTip = tool_tip
    made.connect("clicked()", lambda: action())
    return made


def check_box(text: str, tool_tip: str, checked: bool = False) -> qt.QCheckBox:
    made = qt.QCheckBox(text)
    made.toolTip, made.checked = tool_tip, checked
    return made


def line_edit(tool_tip: str, placeholder: str = "") -> qt.QLineEdit:
    made = qt.QLineEdit()
    made.toolTip, made.placeholderText = tool_tip, placeholder
    return made


def selector(tool_tip: str, items: Iterable[tuple[str, str]] = ()) -> qt.QComboBox:
    """``items`` are each a text and a value."""
    made = qt.QComboBox()
    made.toolTip = tool_tip
    made.sizeAdjustPolicy = qt.QComboBox.AdjustToMinimumContentsLengthWithIcon  # A long name must not widen the panel.
    for text, value in items:
        made.addItem(text, value)
    return made


def device_selector() -> qt.QComboBox:
    return selector(_("What runs the networks. With auto, a GPU if there is one."), [(name, name) for name in DEVICES])


def text_view(tool_tip: str) -> qt.QPlainTextEdit:
    made = qt.QPlainTextEdit()
    made.toolTip, made.readOnly, made.minimumHeight = tool_tip, True, 60
    made.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Ignored)
    return made


def more_group(title: str) -> tuple[ctk.ctkCollapsibleGroupBox, qt.QFormLayout]:
    group = ctk.ctkCollapsibleGroupBox()
    group.title, group.collapsed = title, True
    return group, qt.QFormLayout(group)


def on_change(widgets: Iterable[qt.QWidget], changed: Callable[[], None]) -> None:
    for widget in widgets:
        signal = next(signal for kind, signal in _CHANGE_SIGNALS if isinstance(widget, kind))
        widget.connect(signal, lambda _value: changed())


def timer(interval_ms: int, action: Callable[[], object]) -> qt.QTimer:
    made = qt.QTimer()
    made.interval = interval_ms
    made.timeout.connect(action)
    return made


def row(*parts: qt.QWidget, stretch: qt.QWidget = None) -> qt.QHBoxLayout:
    layout = qt.QHBoxLayout()
    for part in parts:
        layout.addWidget(part, int(part is stretch))
    return layout


def column(*parts: Any, inside: qt.QWidget = None) -> qt.QWidget:
    """Stacks widgets and rows inside a frame, or else in a new widget with no margins."""
    widget = qt.QWidget() if inside is None else inside
    layout = qt.QVBoxLayout(widget)
    if inside is None:
        layout.setContentsMargins(0, 0, 0, 0)
    for part in parts:
        # PythonQt's classes do not derive from each other in Python, so isinstance would deny that a row is a layout.
        (layout.addLayout if part.inherits("QLayout") else layout.addWidget)(part)
    return widget


def section(title: str, collapsed: bool = False) -> ctk.ctkCollapsibleButton:
    made = ctk.ctkCollapsibleButton()
    made.text, made.collapsed = title, collapsed
    return made


def path_edit(tool_tip: str, placeholder: str = "", folder: bool = True) -> ctk.ctkPathLineEdit:
    edit = ctk.ctkPathLineEdit()
    edit.toolTip = tool_tip
    edit.filters = ctk.ctkPathLineEdit.Dirs if folder else ctk.ctkPathLineEdit.Files
    edit.showHistoryButton = False
    edit.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
    edit.findChild(qt.QLineEdit).placeholderText = placeholder
    return edit


def row_table(tool_tip: str) -> qt.QTableWidget:
    """A table to choose whole rows from."""
    table = qt.QTableWidget()
    table.toolTip = tool_tip
    table.editTriggers = qt.QAbstractItemView.NoEditTriggers
    table.selectionBehavior = qt.QAbstractItemView.SelectRows
    table.selectionMode = qt.QAbstractItemView.SingleSelection
    table.wordWrap = False
    table.verticalHeader().hide()
    table.verticalHeader().defaultSectionSize = table.fontMetrics().height() + 6
    table.horizontalHeader().stretchLastSection = True
    return table


def fill_row(table: qt.QTableWidget, number: int, cells: list[str]) -> None:
    for index, cell in enumerate(cells):
        table.setItem(number, index, qt.QTableWidgetItem(cell))


def fill_table(table: qt.QTableWidget, headings: list[str], rows: list[list[str]]) -> None:
    table.columnCount, table.rowCount = len(headings), len(rows)
    table.setHorizontalHeaderLabels(headings)
    for number, cells in enumerate(rows):
        fill_row(table, number, cells)
    table.resizeColumnsToContents()


def selected_rows(table: qt.QTableWidget) -> list[int]:
    return sorted(index.row() for index in table.selectionModel().selectedRows())


class CommandLine:
    def __init__(self) -> None:
        self.edit = line_edit(_("The same from a shell. Copy it to run it elsewhere."))
        self.edit.readOnly = True

    def show(self, arguments: Callable[[], list[str]]) -> None:
        """Shows the command, or what is still missing for one."""
        text = ""
        with reported_to(self.edit.setPlaceholderText):
            text = shell_line(words) if (words := arguments()) else ""
        if text != self.edit.text:  # Setting it would drop the selection that is being copied.
            self.edit.text, self.edit.cursorPosition = text, 0
