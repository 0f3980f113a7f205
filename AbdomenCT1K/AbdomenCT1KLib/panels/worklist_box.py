"""The table of a project's cases."""

from collections import Counter
from dataclasses import replace
from typing import Any

import qt
from slicer.i18n import tr as _

from abdomenct.project.revisions import State
from AbdomenCT1KLib.panels.actions import Actions
from AbdomenCT1KLib.panels.display_names import heading_name, state_name
from AbdomenCT1KLib.panels.widgets import (
    button,
    fill_row,
    line_edit,
    row,
    row_table,
    selected_rows,
    selector,
    text_label,
)

_SEARCH_PAUSE_MS = 250


class WorklistBox:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        states = [(_("All states"), ""), *((state_name(state), str(state)) for state in State)]
        self.state_selector = selector(_("List only the cases in this state. Next follows the list."), states)
        self.state_selector.minimumContentsLength = 9
        self.search_edit = line_edit(_("List only the cases with all these words, in any column."), _("Search"))
        self.search_edit.clearButtonEnabled = True
        self.table = row_table(_("Double-click a case to open it. Click a heading to sort."))
        self.table.minimumHeight = 160
        self.table.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Ignored)  # The sections below stay in sight.
        self.counts_label = text_label()
        self.resume_button = button(_("Resume"), _("Open the case at which you stopped."), actions.resume)
        self.open_button = button(_("Open case"), _("Open the selected case. A double-click does too."), self._open)
        refresh_button = button(_("Refresh"), _("Show what others have saved."), actions.refresh_worklist)

        self.widget = qt.QWidget()
        layout = qt.QVBoxLayout(self.widget)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(row(self.state_selector, self.search_edit, refresh_button))
        layout.addWidget(self.table, 1)
        layout.addWidget(self.counts_label)
        layout.addLayout(row(self.resume_button, self.open_button))

        self._search_timer = qt.QTimer()
        self._search_timer.setSingleShot(True)
        self._search_timer.interval = _SEARCH_PAUSE_MS
        self._search_timer.timeout.connect(lambda: self._change_view(search=self.search_edit.text))
        self.search_edit.connect("textChanged(QString)", lambda _text: self._search_timer.start())
        self.state_selector.connect(
            "currentIndexChanged(int)", lambda _index: self._change_view(state=self.state_selector.currentData)
        )
        self.table.horizontalHeader().connect("sectionClicked(int)", self._sort)
        self.table.connect("cellActivated(int, int)", lambda _row, _column: self._open())
        actions.listeners.append(self._on_change)
        self._fill()

    def count_states(self) -> None:
        """Called when the panel is shown, and not for each case, since it looks at every row."""
        if worklist := self._actions.workspace.worklist:
            counts = Counter(cells["State"] for cells in worklist.rows.values())
            self.counts_label.text = ", ".join(
                f"{counts[state]} {state_name(state)}" for state in (*State, "unreadable") if counts[state]
            )

    def _on_change(self, name: str | None) -> None:
        worklist = self._actions.workspace.worklist
        if name is None or worklist is None:
            self._fill()
        elif name in worklist.row_number:
            self._fill_row(name)
            self._select_current()
            if self.widget.visible:
                self.count_states()

    def _fill(self) -> None:
        worklist = self._actions.workspace.worklist
        self.widget.enabled = worklist is not None
        self.table.rowCount = 0
        if worklist is None:
            return
        view, header = worklist.view, self.table.horizontalHeader()
        self.state_selector.currentIndex = self.state_selector.findData(view.state)
        if not self.search_edit.hasFocus():
            self.search_edit.text = view.search
        self.table.columnCount, self.table.rowCount = len(worklist.headings), len(worklist.shown)
        self.table.setHorizontalHeaderLabels([heading_name(it) for it in worklist.headings])
        for name in worklist.shown:
            self._fill_row(name)
        self.table.resizeColumnsToContents()
        if view.sort_by in worklist.headings:
            header.setSortIndicatorShown(True)
            order = qt.Qt.DescendingOrder if view.descending else qt.Qt.AscendingOrder
            header.setSortIndicator(worklist.headings.index(view.sort_by), order)
        self._select_current()
        self.count_states()

    def _fill_row(self, name: str) -> None:
        if worklist := self._actions.workspace.worklist:
            cells = worklist.rows[name] | {"State": state_name(worklist.rows[name]["State"])}
            fill_row(self.table, worklist.row_number[name], [cells.get(it, "") for it in worklist.headings])

    def _select_current(self) -> None:
        if (worklist := self._actions.workspace.worklist) and worklist.current in worklist.row_number:
            self.table.selectRow(worklist.row_number[worklist.current])

    def _change_view(self, **changes: Any) -> None:
        if (worklist := self._actions.workspace.worklist) and (
            view := replace(worklist.view, **changes)
        ) != worklist.view:
            worklist.show(view)
            self._fill()

    def _sort(self, column: int) -> None:
        if worklist := self._actions.workspace.worklist:
            heading, view = worklist.headings[column], worklist.view
            self._change_view(sort_by=heading, descending=heading == view.sort_by and not view.descending)

    def _open(self) -> None:
        if (worklist := self._actions.workspace.worklist) and (rows := selected_rows(self.table)):
            self._actions.open_case(worklist.shown[rows[0]])
