"""The contact sheet, laid over the views."""

from collections.abc import Callable
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from abdomenct.screening.features import PointRas
from abdomenct.screening.places.place import Place
from AbdomenCT1KLib.panels.keys import Key
from AbdomenCT1KSegmentLib.logic.contact_sheet import ContactSheet
from AbdomenCT1KSegmentLib.logic.place_list import PlaceList


class _Picture(qt.QLabel):
    on_click: Callable[[float, float], None]

    def mouseReleaseEvent(self, event: Any) -> None:
        self.on_click(event.pos().x(), event.pos().y())

    def mousePressEvent(self, _event: Any) -> None:
        """Takes the press, so that the release comes here too."""


class SheetView:
    def __init__(self, go_to: Callable[[PointRas, Place | None], None]) -> None:
        self._go_to = go_to
        self.sheet: ContactSheet | None = None
        self._drawn_for: object = None
        self.picture: Any = None

    def show(self, places: PlaceList, version: object) -> None:
        """Draws it again only if ``version``, the window or the views' size has changed."""
        views, display = slicer.app.layoutManager().viewport(), places.volume_node.GetDisplayNode()
        window_hu = (display.GetWindowLevelMin(), display.GetWindowLevelMax()) if display else (-160, 240)
        if (wanted := (version, views.width, views.height, window_hu)) == self._drawn_for:
            return
        self._drawn_for, picture = wanted, self.picture or self._add_picture(views)
        drawing, ratio = places.drawing(), picture.devicePixelRatioF()
        colours = {
            value: (round(255 * red), round(255 * green), round(255 * blue))
            for segment in reversed(drawing.segments)
            if (value := segment.value_in(places.scheme))
            for red, green, blue in [segment.style.colour_fractions]
        }
        labels, size_px = (
            places.scan.with_voxels(places.labels_in(drawing)),
            (int(views.width * ratio), int(views.height * ratio)),
        )
        self.sheet = ContactSheet(places.scan, labels, colours, places.offered, size_px, window_hu)
        pixmap, (height_px, width_px, _channels) = qt.QPixmap(), self.sheet.rgb.shape
        pixmap.loadFromData(qt.QByteArray(b"P6 %d %d 255\n" % (width_px, height_px) + self.sheet.rgb.tobytes()), "PPM")
        pixmap.setDevicePixelRatio(ratio)
        picture.setPixmap(pixmap)
        picture.setGeometry(views.rect)
        picture.show()
        picture.raise_()

    def hide(self) -> None:
        if self.sheet:
            self.picture.hide()
        self.sheet = self._drawn_for = None

    def _add_picture(self, views: qt.QWidget) -> Any:
        self.picture = picture = _Picture(views)
        picture.on_click, picture.styleSheet = self._on_click, "QLabel { background: black; }"
        picture.alignment = qt.Qt.AlignCenter
        picture.setCursor(qt.QCursor(qt.Qt.PointingHandCursor))
        picture.statusTip = Key.CONTACT_SHEET.tip(_("Click to go there, or go back to the views."))
        return picture

    def _on_click(self, x: float, y: float) -> None:
        if self.sheet:
            ratio, (height_px, width_px, _channels) = self.picture.devicePixelRatioF(), self.sheet.rgb.shape
            x_px = (x - self.picture.width / 2) * ratio + width_px / 2
            y_px = (y - self.picture.height / 2) * ratio + height_px / 2
            if found := self.sheet.at(x_px, y_px):
                self._go_to(*found)
