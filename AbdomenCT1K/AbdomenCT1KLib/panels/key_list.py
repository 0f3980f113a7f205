"""The list of keys, in a window of its own."""

import functools
import html

import qt
import slicer
from slicer.i18n import tr as _

from AbdomenCT1KLib.panels.keys import HEADINGS, Key


def toggle_key_list() -> None:
    key_list().visible = not key_list().visible


@functools.cache
def key_list() -> qt.QDialog:
    """It leaves the keyboard to the main window, so that the keys can be tried while it shows."""
    dialog = qt.QDialog(slicer.util.mainWindow(), qt.Qt.Tool)
    dialog.windowTitle = _("AbdomenCT-1K keys")
    dialog.setAttribute(qt.Qt.WA_ShowWithoutActivating)
    layout, keys = qt.QHBoxLayout(dialog), list(Key)
    first, last = keys.index(Key.SUBMIT), keys.index(Key.CLICK_TOOL)
    for column in (keys[:first] + keys[last:], keys[first:last]):
        label = qt.QLabel(f"<table cellpadding='2'>{''.join(map(_rows, column))}</table>")
        layout.addWidget(label, 0, qt.Qt.AlignTop)
    layout.setSpacing(24)
    return dialog


def _rows(key: Key) -> str:
    heading = f"<tr><td colspan='2'><h3>{html.escape(HEADINGS[key])}</h3></td></tr>" if key in HEADINGS else ""
    return f"{heading}<tr><td><b>{html.escape(key.text)}</b> &nbsp;</td><td>{html.escape(key.description)}</td></tr>"
