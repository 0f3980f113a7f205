"""The fields that the module's forms share."""

from collections.abc import Callable, Iterable

import ctk
import qt
from slicer.i18n import tr as _

from AbdomenCT1KBenchmarkLib.logic.starting import DEVICES
from AbdomenCT1KBenchmarkLib.logic.vocabulary import PAPER_TOLERANCE_MM
from AbdomenCT1KLib.logic.engine import shell_line
from AbdomenCT1KLib.logic.failures import reported_to
from AbdomenCT1KLib.logic.vocabulary import PRESETS
from AbdomenCT1KLib.panels.widgets import path_edit, row

_CHANGE_SIGNALS = (
    (qt.QComboBox, "currentTextChanged(QString)"),
    (qt.QLineEdit, "textChanged(QString)"),
    (qt.QCheckBox, "toggled(bool)"),
    (qt.QSpinBox, "valueChanged(int)"),
    (qt.QDoubleSpinBox, "valueChanged(double)"),
    (ctk.ctkPathLineEdit, "currentPathChanged(QString)"),
)


def selector(tool_tip: str, items: Iterable[tuple[str, str]] = ()) -> qt.QComboBox:
    """``items`` are each a text and a value."""
    made = qt.QComboBox()
    made.toolTip = tool_tip
    made.sizeAdjustPolicy = qt.QComboBox.AdjustToMinimumContentsLengthWithIcon  # A long name must not widen the panel.
    for text, value in items:
        made.addItem(text, value)
    return made


def folder_edit(tool_tip: str, placeholder: str = "", folder: bool = True) -> ctk.ctkPathLineEdit:
    made = path_edit(folder, placeholder)
    made.toolTip = tool_tip
    return made


def line_edit(tool_tip: str, placeholder: str = "") -> qt.QLineEdit:
    made = qt.QLineEdit()
    made.toolTip, made.placeholderText = tool_tip, placeholder
    return made


def count_box(tool_tip: str, name: str, when_zero: str = "") -> qt.QSpinBox:
    made = qt.QSpinBox()
    made.toolTip, made.specialValueText, made.prefix, made.maximum = tool_tip, when_zero, f"{name} ", 999_999
    return made


def preset_selector() -> qt.QComboBox:
    tool_tip = _("Usual: quick with a CUDA GPU, otherwise cpu.")
    return selector(tool_tip, [(_("Usual"), ""), *((name, name) for name in PRESETS)])


def epochs_box() -> qt.QSpinBox:
    return count_box(_("In place of the preset's number of epochs."), _("Epochs:"), _("Usual epochs"))


def device_selector() -> qt.QComboBox:
    return selector(_("What trains and predicts."), [(name, name) for name in DEVICES])


def tolerance_box() -> qt.QDoubleSpinBox:
    made = qt.QDoubleSpinBox()
    made.minimum, made.singleStep, made.value, made.suffix = 0.01, 0.5, PAPER_TOLERANCE_MM, " mm"
    made.toolTip = _("How far apart two surfaces may lie for NSD. The paper's is 1 mm.")
    return made


def even_row(*widgets: qt.QWidget) -> qt.QHBoxLayout:
    layout = row(*widgets)
    for index in range(len(widgets)):
        layout.setStretch(index, 1)
    return layout


def more_group() -> tuple[ctk.ctkCollapsibleGroupBox, qt.QFormLayout]:
    group = ctk.ctkCollapsibleGroupBox()
    group.title, group.collapsed = _("More"), True
    return group, qt.QFormLayout(group)


def text_view() -> qt.QPlainTextEdit:
    made = qt.QPlainTextEdit()
    made.readOnly, made.minimumHeight = True, 60
    made.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Ignored)
    return made


def on_change(widgets: Iterable[qt.QWidget], changed: Callable[[], None]) -> None:
    for widget in widgets:
        widget.connect(next(it for kind, it in _CHANGE_SIGNALS if isinstance(widget, kind)), lambda _value: changed())


class CommandLine:
    def __init__(self) -> None:
        self.edit = line_edit(_("The same from a shell. Copy it to run it elsewhere."))
        self.edit.readOnly = True

    def show(self, arguments: Callable[[], list[str]]) -> None:
        """Or else what is missing."""
        text = ""
        with reported_to(self.edit.setPlaceholderText):
            text = shell_line(words) if (words := arguments()) else ""
        if text != self.edit.text:  # Setting it would drop the selection that is being copied.
            self.edit.text, self.edit.cursorPosition = text, 0
