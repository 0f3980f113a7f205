"""Pages that scroll, so that what does not fit is neither squashed nor able to push the rest of a panel away."""

from collections.abc import Sequence
from functools import partial

import qt

from AbdomenCT1KLib.panels.widgets import SPACING_PX, column, highlight, tool_button

_PANEL_WIDTH_DIGITS = 49  # With what Slicer adds for a scroll bar, it holds the widest usual tool, Erase.
_LEAST_PAGE_LINES = 4


def fill_panel(layout: qt.QVBoxLayout, *parts: qt.QWidget, stretching: Sequence[qt.QWidget]) -> None:
    """All three modules ask for the same width, so that the views keep theirs from one to the next."""
    for part in parts:
        layout.addWidget(part, int(any(part is other for other in stretching)))
    layout.setSpacing(SPACING_PX)
    # Not a minimum width, which would overrule what the controls need in another language.
    layout.addStrut(layout.parentWidget().fontMetrics().horizontalAdvance("0" * _PANEL_WIDTH_DIGITS))


def page(content: qt.QWidget) -> qt.QScrollArea:
    """The content stays at the top, unless a part of it expands."""
    holder = column(content)
    holder.layout().setContentsMargins(*[SPACING_PX] * 4)
    holder.layout().setStretch(0, int(_expands(content)))
    holder.layout().addStretch(0 if _expands(content) else 1)
    area = qt.QScrollArea()
    area.widgetResizable, area.frameShape = True, qt.QFrame.NoFrame
    area.setWidget(holder)
    area.minimumHeight = _LEAST_PAGE_LINES * area.fontMetrics().lineSpacing()
    area.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Ignored)
    return area


def _expands(content: qt.QWidget) -> bool:
    return bool(content.sizePolicy.verticalPolicy() == qt.QSizePolicy.Expanding)


def expanding(content: qt.QWidget) -> qt.QWidget:
    """Marks a page's content as one that takes all the height there is."""
    content.setSizePolicy(qt.QSizePolicy.Preferred, qt.QSizePolicy.Expanding)
    return content


class Tabs:
    """Tabs that are known by their content."""

    def __init__(self, *titled: tuple[str, qt.QWidget]) -> None:
        self.widget = qt.QTabWidget()
        self._contents = [content for _title, content in titled]
        for title, content in titled:
            self.widget.addTab(page(content), title)

    @property
    def current(self) -> qt.QWidget:
        return self._contents[self.widget.currentIndex]

    def show(self, content: qt.QWidget) -> None:
        self.widget.currentIndex = self._contents.index(content)

    def offer(self, content: qt.QWidget, offered: bool) -> None:
        if self.widget.isTabVisible(index := self._contents.index(content)) != offered:
            self.widget.setTabVisible(index, offered)


class Drawer:
    """Like tabs, but a second click closes the page and gives its room back. Each has a title and a tool tip."""

    def __init__(self, *titled: tuple[str, str, qt.QWidget]) -> None:
        self.current: qt.QWidget = None
        self.pages, self.handles = qt.QStackedWidget(), qt.QWidget()
        self.pages.frameShape = qt.QFrame.StyledPanel
        self._contents, self._buttons = [content for *_words, content in titled], []
        handles = qt.QHBoxLayout(self.handles)
        handles.setContentsMargins(0, 0, 0, 0)
        handles.setSpacing(0)
        for title, tool_tip, content in titled:
            self.pages.addWidget(page(content))
            handle = tool_button(title, tool_tip, partial(self._toggle, content))
            handle.checkable, handle.autoRaise = True, False
            handle.setSizePolicy(qt.QSizePolicy.Minimum, qt.QSizePolicy.Fixed)
            handles.addWidget(handle)
            self._buttons.append(handle)
        self.show(None)

    def handle(self, content: qt.QWidget) -> qt.QToolButton:
        return self._buttons[self._contents.index(content)]

    def show(self, content: qt.QWidget) -> None:
        """None closes it."""
        self.current, self.pages.visible = content, content is not None
        for index, (other, handle) in enumerate(zip(self._contents, self._buttons, strict=True)):
            handle.checked = other is content
            highlight(handle, other is content)
            if other is content:
                self.pages.currentIndex = index

    def _toggle(self, content: qt.QWidget) -> None:
        self.show(None if content is self.current else content)
