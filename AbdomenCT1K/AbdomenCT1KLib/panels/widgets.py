"""Small pieces that the panels are made of."""

import html
import re
from collections.abc import Callable, Iterable
from typing import Any

import ctk
import qt
from slicer.i18n import tr as _

from abdomenct.core.devices import DEVICES
from AbdomenCT1KLib.logic.engine import shell_line
from AbdomenCT1KLib.logic.error_reporting import reported_to

SPACING_PX = 4
_CHANGE_SIGNALS = (
    (qt.QComboBox, "currentTextChanged(QString)"),
    (qt.QLineEdit, "textChanged(QString)"),
    (qt.QCheckBox, "toggled(bool)"),
    (qt.QSpinBox, "valueChanged(int)"),
    (qt.QDoubleSpinBox, "valueChanged(double)"),
    (ctk.ctkPathLineEdit, "currentPathChanged(QString)"),
)


class _WrappedLabel(qt.QLabel):
    """Its least height is that of its wrapped text. Qt's own label lets a nested layout squash it or its neighbours."""

    def hasHeightForWidth(self) -> bool:
        return False

    def sizeHint(self) -> qt.QSize:
        return qt.QSize(0, max(0, self.heightForWidth(self.width)))  # A long path must not widen the panel.

    def minimumSizeHint(self) -> qt.QSize:
        return self.sizeHint()

    def resizeEvent(self, event: Any) -> None:
        if event.size().width() != event.oldSize().width():
            self.updateGeometry()


def text_label(text: str = "") -> qt.QLabel:
    """Wraps, can be copied, and shows a file's name as text whatever it contains."""
    label = _WrappedLabel()
    label.textFormat, label.wordWrap, label.text = qt.Qt.PlainText, True, text
    label.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
    label.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
    return label


def breakable(text: str) -> str:
    """Lets a word that is wider than a panel wrap, such as a DICOM UID."""
    return re.sub(r"[^\s/-]{30}(?=[^\s/-]{2})", "\\g<0>\N{ZERO WIDTH SPACE}", text)


def show_text(label: qt.QLabel, text: str) -> None:
    label.text, label.visible = breakable(text), bool(text)


def emphasized(widget: qt.QWidget) -> qt.QWidget:
    font = qt.QFont()
    font.setBold(True)
    widget.font = font
    return widget


def button(text: str, tool_tip: str, action: Callable[[], object]) -> qt.QPushButton:
    made = qt.QPushButton(text)
    made.toolTip = tool_tip
    made.connect("clicked()", lambda: action())
    return made


def main_button(text: str, tool_tip: str, action: Callable[[], object]) -> qt.QPushButton:
    """The one that takes the work a step on."""
    made = emphasized(button(text, tool_tip, action))
    highlight(made)
    return made


def highlight(widget: qt.QAbstractButton, is_on: bool = True) -> None:
    """Also for a checked button, which the dark theme hardly sets apart."""
    palette = qt.QPalette()
    for group in (qt.QPalette.Active, qt.QPalette.Inactive) if is_on else ():
        palette.setColor(group, qt.QPalette.Button, qt.QColor(15, 80, 160))
        palette.setColor(group, qt.QPalette.ButtonText, qt.QColor(255, 255, 255))
    widget.palette = palette


def tool_button(text: str, tool_tip: str, action: Callable[[], object] = lambda: None) -> qt.QToolButton:
    """Flat, and no wider than its text."""
    made = qt.QToolButton()
    made.text, made.toolTip, made.autoRaise = text, tool_tip, True
    made.connect("clicked()", lambda: action())
    return made


def menu_button(text: str, tool_tip: str) -> qt.QToolButton:
    made = tool_button(text, tool_tip)
    made.setMenu(qt.QMenu(made))
    made.popupMode, made.menu().toolTipsVisible = qt.QToolButton.InstantPopup, True
    return made


def menu_item(menu: qt.QMenu, text: str, tool_tip: str, action: Callable[[], object]) -> qt.QAction:
    made = menu.addAction(text)
    made.toolTip = tool_tip
    made.connect("triggered()", lambda: action())
    return made


def plain_tip(text: str) -> str:
    """For a tool tip with a user's words, in which Qt would otherwise obey any markup."""
    return f"<p>{html.escape(text)}</p>" if text else ""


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


def refill(box: qt.QComboBox, texts: Iterable[str]) -> None:
    """Keeps what was typed or chosen."""
    typed = box.currentText
    box.clear()
    box.addItems(list(dict.fromkeys(texts)))
    box.setCurrentText(typed)


def device_selector() -> qt.QComboBox:
    return selector(_("What runs the networks. With auto, a GPU if there is one."), [(name, name) for name in DEVICES])


def text_view(tool_tip: str) -> qt.QPlainTextEdit:
    made = qt.QPlainTextEdit()
    made.toolTip, made.readOnly = tool_tip, True
    take_spare_height(made, least_lines=3)
    return made


def more_group(title: str, *rows: Any) -> ctk.ctkCollapsibleGroupBox:
    """A ``form`` that is out of the way until it is opened."""
    group = ctk.ctkCollapsibleGroupBox()
    column(form(*rows), inside=group).layout().setContentsMargins(*[SPACING_PX] * 4)
    group.title, group.collapsed = title, True
    return group


def on_change(widgets: Iterable[qt.QWidget], *changed: Callable[[], None]) -> None:
    for widget in widgets:
        signal = next(signal for kind, signal in _CHANGE_SIGNALS if isinstance(widget, kind))
        widget.connect(signal, lambda _value: [call() for call in changed])


def timer(interval_ms: int, action: Callable[[], object]) -> qt.QTimer:
    made = qt.QTimer()
    made.interval = interval_ms
    made.timeout.connect(action)
    return made


def deferred(action: Callable[[], object], owner: qt.QWidget) -> qt.QTimer:
    """However often it is started, it acts once, at the event loop's next turn, and never after its owner has gone."""
    made = timer(0, action)
    made.setSingleShot(True)
    made.setParent(owner)
    return made


def row(*parts: qt.QWidget, stretch: qt.QWidget = None) -> qt.QHBoxLayout:
    layout = qt.QHBoxLayout()
    layout.setSpacing(SPACING_PX)
    for part in parts:
        layout.addWidget(part, int(part is stretch))
    return layout


def column(*parts: Any, inside: qt.QWidget = None) -> qt.QWidget:
    """Stacks widgets and rows inside a frame, or else in a new widget with no margins."""
    widget = qt.QWidget() if inside is None else inside
    layout = qt.QVBoxLayout(widget)
    layout.setSpacing(SPACING_PX)
    if inside is None:
        layout.setContentsMargins(0, 0, 0, 0)
    for part in parts:
        # PythonQt's classes do not derive from each other in Python, so isinstance would deny that a row is a layout.
        (layout.addLayout if part.inherits("QLayout") else layout.addWidget)(part)
    return widget


class TintedFrame(qt.QWidget):
    """The tint is translucent, so the text keeps the contrast of a light or a dark theme."""

    rgb: tuple[int, int, int] | None = None

    def paintEvent(self, _event: Any) -> None:
        if self.rgb:
            painter = qt.QPainter(self)
            painter.fillRect(self.rect, qt.QColor(*self.rgb, 45))
            painter.fillRect(0, 0, 3, self.height, qt.QColor(*self.rgb))
            painter.end()


def card(*parts: Any) -> qt.QWidget:
    """A ``column`` that stands out as one thing."""
    made = column(*parts, inside=TintedFrame())
    made.rgb = (128, 128, 128)
    made.layout().setContentsMargins(9, 2, 2, 3)
    made.layout().setSpacing(2)
    return made


def form(*rows: Any, inside: qt.QWidget = None) -> qt.QWidget:
    """Each row is a title and its field, or a widget or layout that takes the whole width."""
    widget = qt.QWidget() if inside is None else inside
    layout = qt.QFormLayout(widget)
    layout.setSpacing(SPACING_PX)
    layout.fieldGrowthPolicy = qt.QFormLayout.AllNonFixedFieldsGrow  # On macOS, fields would keep their least width.
    if inside is None:
        layout.setContentsMargins(0, 0, 0, 0)
    for parts in rows:
        layout.addRow(*(parts if isinstance(parts, tuple) else [parts]))
    return widget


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


def take_spare_height(view: qt.QWidget, least_lines: int) -> None:
    """A list that scrolls by itself must not make its page scroll too."""
    view.minimumHeight = least_lines * view.fontMetrics().lineSpacing() + 12
    view.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Ignored)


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
