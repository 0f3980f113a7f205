"""Small pieces that the panels are made of."""

from collections.abc import Callable

import ctk
import qt


def text_label(text: str = "") -> qt.QLabel:
    """Wraps, can be copied, and shows a file's name as text whatever it contains."""
    label = qt.QLabel(text)
    label.textFormat = qt.Qt.PlainText
    label.wordWrap = True
    label.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
    label.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Preferred)  # A long path must not widen the panel.
    return label


def show_text(label: qt.QLabel, text: str, is_trouble: bool = False) -> None:
    label.styleSheet = "color: #d9412e;" if is_trouble else ""
    label.text, label.visible = text, bool(text)


def button(text: str, tool_tip: str, action: Callable[[], object]) -> qt.QPushButton:
    made = qt.QPushButton(text)
    made.toolTip = tool_tip
    made.connect("clicked()", lambda: action())
    return made


def row(*widgets: qt.QWidget) -> qt.QHBoxLayout:
    layout = qt.QHBoxLayout()
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def section(title: str, collapsed: bool = False) -> ctk.ctkCollapsibleButton:
    made = ctk.ctkCollapsibleButton()
    made.text, made.collapsed = title, collapsed
    return made


def path_edit(folder: bool = True, placeholder: str = "") -> ctk.ctkPathLineEdit:
    edit = ctk.ctkPathLineEdit()
    edit.filters = ctk.ctkPathLineEdit.Dirs if folder else ctk.ctkPathLineEdit.Files
    edit.showHistoryButton = False
    edit.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
    edit.findChild(qt.QLineEdit).placeholderText = placeholder
    return edit


def row_table() -> qt.QTableWidget:
    """A table to choose whole rows from."""
    table = qt.QTableWidget()
    table.editTriggers = qt.QAbstractItemView.NoEditTriggers
    table.selectionBehavior = qt.QAbstractItemView.SelectRows
    table.selectionMode = qt.QAbstractItemView.SingleSelection
    table.wordWrap = False
    table.verticalHeader().hide()
    table.verticalHeader().defaultSectionSize = table.fontMetrics().height() + 6
    table.horizontalHeader().stretchLastSection = True
    return table


def fill_row(table: qt.QTableWidget, number: int, cells: list[str]) -> None:
    for column, cell in enumerate(cells):
        table.setItem(number, column, qt.QTableWidgetItem(cell))


def selected_rows(table: qt.QTableWidget) -> list[int]:
    return sorted(index.row() for index in table.selectionModel().selectedRows())
