"""How every panel tells of a failure, a warning or news: one sentence, its buttons, and the details behind a link."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import qt
from slicer.i18n import tr as _

from AbdomenCT1KLib.logic.failures import Failure
from AbdomenCT1KLib.panels import widgets as ui

_ERROR_RGB, _WARNING_RGB, _NEWS_RGB = (225, 60, 45), (235, 165, 20), (45, 130, 220)


class Remedy(NamedTuple):
    text: str
    tool_tip: str
    action: Callable[[], object]


class Notice:
    def __init__(self) -> None:
        self.label = ui.text_label()
        self.dismiss_button = ui.tool_button("\N{MULTIPLICATION SIGN}", _("Dismiss this message."), self.clear)
        self.details_link = qt.QLabel()
        self.details_link.connect("linkActivated(QString)", lambda _address: self.toggle_details())
        self.details_view = ui.text_view(_("The whole message, to read or to copy into a report."))
        self.details_view.setFixedHeight(5 * self.details_view.fontMetrics().lineSpacing() + 12)
        self.details_view.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Fixed)
        self.buttons: list[qt.QPushButton] = []
        self._followed = "", ""
        self._buttons_row = qt.QHBoxLayout()
        self._buttons_row.addStretch(1)
        heading = self._heading = ui.row(self.label, self.dismiss_button, stretch=self.label)
        heading.setAlignment(self.dismiss_button, qt.Qt.AlignTop)
        self.widget = ui.column(heading, self._buttons_row, self.details_view, inside=ui.TintedFrame())
        self.widget.layout().setSpacing(2)
        self.widget.setSizePolicy(qt.QSizePolicy.Preferred, qt.QSizePolicy.Fixed)
        self.clear()

    def clear(self) -> None:
        self._show("", None)

    def say(self, text: str) -> None:
        """Plain text that its owner replaces, such as a job's progress."""
        self._show(text, None)

    def announce(self, text: str, remedies: Sequence[Remedy] = (), details: str = "") -> None:
        self._show(text, _NEWS_RGB, remedies, details)

    def warn(self, warning: Failure, remedies: Sequence[Remedy] = ()) -> None:
        self._show(warning.sentence, _WARNING_RGB, remedies, warning.details, warning.more)

    def fail(self, failure: Failure, remedies: Sequence[Remedy] = ()) -> None:
        self._show(failure.sentence, _ERROR_RGB, remedies, failure.details, failure.more)

    def follow(self, problem: str, subject: str = "") -> None:
        """For a problem that lasts: it shows until it ends or is dismissed, and again for another subject."""
        if (problem, subject) != self._followed:
            self._followed = problem, subject
            self.fail(Failure.of([problem])) if problem else self.clear()

    def toggle_details(self) -> None:
        self.details_view.visible = self.details_view.isHidden()

    def _show(
        self,
        text: str,
        rgb: tuple[int, int, int] | None,
        remedies: Sequence[Remedy] = (),
        details: str = "",
        more: int = 0,
    ) -> None:
        for button in self.buttons:
            button.hide()
            button.deleteLater()  # It may be the one that is being clicked.
        self.buttons = [ui.button(*remedy) for remedy in remedies]
        for index, button in enumerate(self.buttons):
            self._buttons_row.insertWidget(index, button)
        link = _("{count} more").format(count=more) if more else _("Details")
        self.details_link.clear()  # A link keeps the colour of the theme in which it was set.
        self.details_link.text, self.details_link.visible = f'<a href="#">{link}</a>', bool(details)
        # The link takes a line of its own only beside buttons.
        self._buttons_row.addWidget(self.details_link) if remedies else self._heading.insertWidget(1, self.details_link)
        self.details_view.plainText, self.details_view.visible = details, False
        self.label.text, self.dismiss_button.visible = ui.breakable(text), bool(rgb)
        self.widget.layout().setContentsMargins(*((9, 3, 3, 3) if rgb else (0, 0, 0, 0)))
        self.widget.rgb, self.widget.visible = rgb, bool(text)
        self.widget.update()
