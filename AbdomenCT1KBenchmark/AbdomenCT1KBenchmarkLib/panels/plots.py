"""A training's curve and the spread of scores, drawn in the panel so that the views keep their layout."""

import math
import statistics

import qt

from AbdomenCT1KBenchmarkLib.logic.results import Results

_MARGIN, _TICKS = 12, 4
_DOT_RGBA = (47, 127, 209, 150)


class Picture(qt.QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.png, self.pixmap = b"", qt.QPixmap()

    def show_png(self, png: bytes) -> None:
        if png != self.png:
            self.png, self.pixmap = png, qt.QPixmap()
            if png:
                self.pixmap.loadFromData(qt.QByteArray(png))
            self.update()

    def paintEvent(self, _event: qt.QPaintEvent) -> None:
        if not self.pixmap.isNull():
            fitted = self.pixmap.scaled(self.size, qt.Qt.KeepAspectRatio, qt.Qt.SmoothTransformation)
            painter = qt.QPainter(self)
            painter.drawPixmap((self.width - fitted.width()) // 2, 0, fitted)
            painter.end()


class ScorePlot(qt.QWidget):
    """Under each organ, a line for each result, with a dot for each case and a bar at the mean."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[tuple[str, list[float] | None]] = []  # An organ's heading has no values.
        self._most, self._factor = 1.0, 100

    def show_scores(self, results: Results, metric: str) -> None:
        self.lines = []
        for organ in results.organs:
            self.lines.append((organ, None))
            for name in results.names:
                if values := results.values(name, organ, metric):
                    self.lines.append((name, [value for value in values if math.isfinite(value)]))
        self._most, self._factor = 1.0, 100
        if metric.endswith("_mm"):
            largest = max((value for _, values in self.lines for value in values or ()), default=0)
            self._most, self._factor = _TICKS * math.ceil(largest / _TICKS or 1), 1
        self.minimumHeight = (len(self.lines) + 1) * self.fontMetrics().height()
        self.update()

    def paintEvent(self, _event: qt.QPaintEvent) -> None:
        painter, font = qt.QPainter(self), self.fontMetrics()
        painter.setRenderHint(qt.QPainter.Antialiasing)
        ink, line_height = self.palette.color(qt.QPalette.Text), font.height()
        left = min(self.width // 2, 2 * _MARGIN + max((font.width(name) for name, _ in self.lines), default=0))
        scale = (self.width - left - 2 * _MARGIN) / self._most
        for value in (self._most * tick / _TICKS for tick in range(_TICKS + 1)):
            x, text = left + value * scale, f"{value * self._factor:g}"
            painter.setPen(self.palette.color(qt.QPalette.Mid))
            painter.drawLine(qt.QLineF(x, line_height, x, (len(self.lines) + 1) * line_height))
            painter.setPen(ink)
            painter.drawText(qt.QPointF(x - font.width(text) / 2, font.ascent()), text)
        for number, (name, values) in enumerate(self.lines, 1):
            top, weighted = number * line_height, qt.QFont(self.font)
            weighted.setBold(values is None)
            painter.setFont(weighted)
            painter.setPen(ink)
            text = font.elidedText(name, qt.Qt.ElideMiddle, left - _MARGIN)
            painter.drawText(qt.QPointF(2 if values is None else _MARGIN, top + font.ascent()), text)
            if values:
                mean_x = left + statistics.fmean(values) * scale
                painter.setPen(qt.QPen(qt.Qt.NoPen))
                painter.setBrush(qt.QBrush(qt.QColor(*_DOT_RGBA)))
                for value in values:
                    painter.drawEllipse(qt.QPointF(left + value * scale, top + line_height / 2), 3.5, 3.5)
                painter.fillRect(qt.QRectF(mean_x - 1, top + 2, 2, line_height - 4), ink)
        painter.end()
