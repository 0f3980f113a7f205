"""The chart of correction time and draft DSC, drawn in the panel so that the views keep their layout."""

import math

import qt
from slicer.i18n import tr as _

from abdomenct.improving.effort import CaseEffort, model_changes
from AbdomenCT1KLib.panels.widgets import plain_tip

_TIME_RGB, _DSC_RGB = (47, 127, 209), (230, 110, 20)
_LEAST_LINES, _GAP_PX = 9, 4


class EffortChart(qt.QWidget):
    """A bar for each case's minutes, on the left axis, and a dot for its DSC, on the right."""

    def __init__(self) -> None:
        super().__init__()
        self.efforts: list[CaseEffort] = []
        self.minimumHeight, self.mouseTracking = _LEAST_LINES * self.fontMetrics().height(), True
        self.toolTip = _("The finished cases, in that order. A dashed line marks a change of model.")

    def show_efforts(self, efforts: list[CaseEffort]) -> None:
        self.efforts = efforts
        self.update()

    def mouseMoveEvent(self, event: qt.QMouseEvent) -> None:
        area = self._area()
        index = math.floor((event.pos().x() - area.left()) / area.width() * len(self.efforts))
        if 0 <= index < len(self.efforts):
            self.toolTip = plain_tip(_describe(self.efforts[index]))

    def paintEvent(self, _event: qt.QPaintEvent) -> None:
        painter = qt.QPainter(self)
        painter.setRenderHint(qt.QPainter.Antialiasing)
        if self.efforts:
            self._draw(painter, self._area())
        else:
            painter.drawText(self.rect, qt.Qt.AlignCenter, _("Nobody has finished a case yet."))
        painter.end()

    def _area(self) -> qt.QRectF:
        font = self.fontMetrics()
        side, line = font.horizontalAdvance("0.00") + 2 * _GAP_PX, font.height()
        return qt.QRectF(side, 1.5 * line, max(1, self.width - 2 * side), self.height - 3 * line)

    def _draw(self, painter: qt.QPainter, area: qt.QRectF) -> None:
        efforts, ink = self.efforts, self.palette.color(qt.QPalette.Text)
        most_minutes = 2 * math.ceil(max(effort.seconds or 1 for effort in efforts) / 120)
        least_dsc = max(0, math.floor(10 * min(1 if each.dsc is None else each.dsc for each in efforts) - 0.1) / 10)
        self._draw_axes(painter, area, most_minutes, least_dsc)
        step = area.width() / len(efforts)
        for index, effort in enumerate(efforts):
            x, height = area.left() + (index + 0.5) * step, area.height() * (effort.seconds or 0) / 60 / most_minutes
            painter.fillRect(
                qt.QRectF(x - 0.3 * step, area.bottom() - height, 0.6 * step, height), qt.QColor(*_TIME_RGB, 170)
            )
            if effort.dsc is not None:
                y, radius = area.top() + area.height() * (1 - effort.dsc) / (1 - least_dsc), min(4, max(1.5, step / 2))
                painter.setPen(qt.QPen(qt.Qt.NoPen))
                painter.setBrush(qt.QBrush(qt.QColor(*_DSC_RGB)))
                painter.drawEllipse(qt.QPointF(x, y), radius, radius)
        changes, font = model_changes(efforts), self.fontMetrics()
        painter.setPen(qt.QPen(qt.QBrush(ink), 1, qt.Qt.DashLine))
        for index, end in zip(changes, [*changes[1:], len(efforts)], strict=False):
            x = area.left() + index * step
            if index:
                painter.drawLine(qt.QLineF(x, area.top(), x, self.height))
            room = self.width - x if end == len(efforts) else (end - index) * step
            name = font.elidedText(efforts[index].model, qt.Qt.ElideLeft, int(room - _GAP_PX))
            painter.drawText(qt.QPointF(x + _GAP_PX, self.height - font.descent()), name)

    def _draw_axes(self, painter: qt.QPainter, area: qt.QRectF, most_minutes: int, least_dsc: float) -> None:
        font, ink = self.fontMetrics(), self.palette.color(qt.QPalette.Text)
        for share in (0, 0.5, 1):
            y, minutes = area.bottom() - share * area.height(), f"{share * most_minutes:g}"
            painter.setPen(self.palette.color(qt.QPalette.Mid))
            painter.drawLine(qt.QLineF(area.left(), y, area.right(), y))
            painter.setPen(ink)
            y += font.ascent() / 2 - 1
            painter.drawText(qt.QPointF(area.left() - _GAP_PX - font.horizontalAdvance(minutes), y), minutes)
            painter.drawText(qt.QPointF(area.right() + _GAP_PX, y), f"{least_dsc + share * (1 - least_dsc):.2f}")
        time_title, dsc_title = _("Minutes to correct"), _("DSC of the draft")
        painter.setPen(qt.QColor(*_TIME_RGB))
        painter.drawText(qt.QPointF(_GAP_PX, font.ascent()), time_title)
        painter.setPen(qt.QColor(*_DSC_RGB))
        painter.drawText(qt.QPointF(self.width - _GAP_PX - font.horizontalAdvance(dsc_title), font.ascent()), dsc_title)


def _describe(effort: CaseEffort) -> str:
    parts = [_("{minutes:.1f} min").format(minutes=effort.seconds / 60)] if effort.seconds else []
    parts += [_("drafted by {model}").format(model=effort.model)] if effort.model else []
    parts += [f"{organ} {dsc:.2f}" for organ, dsc in effort.organ_dsc.items()]
    return ", ".join([effort.case, *parts])
