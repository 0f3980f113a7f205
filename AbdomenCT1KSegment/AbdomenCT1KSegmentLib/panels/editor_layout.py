"""Slicer's Segment Editor, rearranged for a laptop: one row of named tools, the segments, and the options apart."""

from typing import Any

import qt
from slicer.i18n import tr as _

from AbdomenCT1KLib.panels import widgets as ui
from AbdomenCT1KLib.panels.keys import Key

_USUAL_TOOLS = {  # The editor gives them the digits in this order.
    "Click": Key.CLICK_TOOL,
    "Paint": Key.PAINT_TOOL,
    "Erase": Key.ERASE_TOOL,
    "Draw": Key.DRAW_TOOL,
    "Scissors": Key.SCISSORS_TOOL,
}
_OTHER_BUTTONS = {"NULL": Key.NO_TOOL, "UndoButton": Key.UNDO, "RedoButton": Key.REDO}
_MORE_ICON = ":/Icons/Medium/SlicerConfigure.png"
_LEAST_ROWS, _MOST_ROWS, _LEAST_TABLE_DIGITS = 4, 16, 18


class EditorLayout:
    """The editor keeps its own buttons and table, and so all their behaviour."""

    def __init__(self, editor: Any) -> None:
        self._editor = editor
        editor.switchToSegmentationsButtonVisible = editor.unorderedEffectsVisible = False
        editor.effectButtonStyle = qt.Qt.ToolButtonTextUnderIcon
        editor.effectColumnCount = len(_USUAL_TOOLS) + 1
        editor.setEffectNameOrder(list(_USUAL_TOOLS))
        self.more_button = ui.menu_button(_("More"), _("The Segment Editor's other tools."))
        self.more_button.menu().connect("aboutToShow()", self._list_other_tools)
        self.table = self._part("SegmentsTableView")
        self.hint_label = ui.text_label(_("Select an organ, and then a tool. Start with Click, which corrects in 3D."))
        self._masking, self._is_masked = self._part("MaskingGroupBox"), False
        self._masking.collapsed = True
        self.options = ui.column(self.hint_label, self._options_box(), self._masking)
        self.tools = self._tools_row()
        grid = editor.layout()
        grid.addWidget(self._segments_row(), 2, 0)
        # No layout may be removed: Python would free it, and the editor still moves its oblique-view warning there.
        editor.findChild(qt.QBoxLayout, "SegmentActionsLayout").insertWidget(0, self.tools, 1)
        for name in ("verticalLayout", "verticalLayout_3"):
            emptied = editor.findChild(qt.QBoxLayout, name)
            emptied.itemAt(emptied.count() - 1).spacerItem().changeSize(
                0, 0, qt.QSizePolicy.Fixed, qt.QSizePolicy.Fixed
            )
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(ui.SPACING_PX)
        editor.setSizePolicy(qt.QSizePolicy.Preferred, qt.QSizePolicy.Preferred)

    def show_active_tool(self) -> None:
        effect = self._editor.activeEffect()
        is_other = bool(effect and effect.name not in _USUAL_TOOLS)
        self.more_button.checked = is_other
        self.more_button.icon = self._part(effect.name).icon if is_other else qt.QIcon(_MORE_ICON)
        for button in self.tools.findChildren(qt.QToolButton):
            ui.highlight(button, bool(effect and button.checked))
        self.hint_label.visible = effect is None
        node = self._editor.mrmlSegmentEditorNode()
        if (is_masked := bool(node.GetSourceVolumeIntensityMask() or node.GetMaskMode())) != self._is_masked:
            self._is_masked = is_masked
            self._masking.collapsed &= not is_masked  # A mask out of sight would look like a tool that does nothing.
        for form in effect.optionsFrame().findChildren(qt.QFormLayout) if is_other else ():
            form.rowWrapPolicy = qt.QFormLayout.WrapLongRows  # Mask volume is wider than the panel.

    def fit_table(self) -> None:
        """Room for four organs, and for more where the screen has it."""
        view = self.table.findChild(qt.QTableView)
        row_px = max(view.rowHeight(0), view.fontMetrics().height() + 6)
        rows = min(max(self.table.segmentCount, _LEAST_ROWS), _MOST_ROWS)
        self.table.minimumHeight = _LEAST_ROWS * row_px + 2 * view.frameWidth
        self._editor.layout().invalidate()  # The selectors may just have been hidden.
        self._editor.layout().activate()
        self._editor.maximumHeight = self._editor.minimumSizeHint.height() + (rows - _LEAST_ROWS) * row_px

    def _part(self, name: str) -> Any:
        return self._editor.findChild(qt.QWidget, name)

    def _options_box(self) -> qt.QGroupBox:
        box = self._part("OptionsGroupBox")
        box.flat = True
        box.layout().setContentsMargins(0, 0, 0, 0)
        return box

    def _tools_row(self) -> qt.QWidget:
        effects, history = self._part("EffectsGroupBox"), self._part("UndoRedoGroupBox")
        for frame in (effects, history):
            frame.frameShape = qt.QFrame.NoFrame
            frame.layout().setContentsMargins(0, 0, 0, 0)
            frame.layout().setSpacing(0)
        effects.layout().addWidget(self.more_button, 0, len(_USUAL_TOOLS) + 1)
        self.more_button.checkable, self.more_button.toolButtonStyle = True, qt.Qt.ToolButtonTextUnderIcon
        self.more_button.setSizePolicy(qt.QSizePolicy.Minimum, qt.QSizePolicy.Preferred)
        if click_button := self._editor.findChild(qt.QToolButton, "Click"):
            click_button.text = _("Click")
        for button in (*effects.findChildren(qt.QToolButton), *history.findChildren(qt.QToolButton)):
            button.autoRaise = button.parentWidget() is effects
            if key := (_USUAL_TOOLS | _OTHER_BUTTONS).get(button.objectName):
                button.toolTip = key.tip()
        for button in history.findChildren(qt.QToolButton):
            button.toolButtonStyle, button.iconSize = (
                qt.Qt.ToolButtonTextBesideIcon,
                self._part("AddSegmentButton").iconSize,
            )
        history.layout().setSpacing(ui.SPACING_PX)
        made = ui.column(effects)
        made.setSizePolicy(qt.QSizePolicy.Preferred, qt.QSizePolicy.Fixed)
        return made

    def _segments_row(self) -> qt.QWidget:
        self.table.headerVisible = self.table.statusColumnVisible = False
        self.table.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Ignored)
        self.table.minimumWidth = self.table.fontMetrics().horizontalAdvance("0" * _LEAST_TABLE_DIGITS)
        add, remove, show_3d = map(self._part, ("AddSegmentButton", "RemoveSegmentButton", "Show3DButton"))
        buttons = ui.column(self._part("UndoRedoGroupBox"), ui.row(show_3d), ui.row(add, remove))
        buttons.layout().setSpacing(1)
        buttons.layout().addStretch(1)
        made = ui.column(ui.row(self.table, buttons, stretch=self.table))
        self._part("SegmentsTableResizableFrame").hide()
        return made

    def _list_other_tools(self) -> None:
        menu, editor = self.more_button.menu(), self._editor
        menu.clear()
        for effect in map(editor.effectByName, editor.availableEffectNames()):
            if effect.name not in _USUAL_TOOLS:
                button = self._part(effect.name)
                item = menu.addAction(button.icon, button.text)
                item.enabled = button.enabled
                item.connect("triggered()", lambda name=effect.name: editor.setActiveEffectByName(name))
