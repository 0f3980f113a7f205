"""The View button: every control of the views in one menu, each with its key."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from AbdomenCT1KLib.logic.label_display import LabelStyle, are_hidden, reveal
from AbdomenCT1KLib.logic.scene import Node, has_surfaces, hide_surfaces, show_surfaces
from AbdomenCT1KLib.logic.segments import voxels_ras
from AbdomenCT1KLib.panels import keys
from AbdomenCT1KLib.panels.actions import Actions
from AbdomenCT1KLib.panels.key_list import toggle_key_list
from AbdomenCT1KLib.panels.keys import OUR_MODULES, Key
from AbdomenCT1KLib.panels.view_memory import ABDOMEN_WINDOW, LIVER_WINDOW, Window, shared_view_memory
from AbdomenCT1KLib.panels.view_notice import shared_view_notice
from AbdomenCT1KLib.panels.views import aim_cameras, slice_widgets, zoom_in_or_out
from AbdomenCT1KLib.panels.widgets import column, row, timer
from AbdomenCT1KSegmentLib.panels.hidden_labels import HiddenLabels
from AbdomenCT1KSegmentLib.panels.tool_keeper import ToolKeeper

_TICK_MS = 100


class ViewMenu:
    """It acts on whatever the editor edits, in a project or not."""

    def __init__(self, actions: Actions, editor: Any) -> None:
        self._editor, self._memory = editor, shared_view_memory()
        self._hidden_labels, self._tool_keeper = HiddenLabels(editor), ToolKeeper(editor)
        self.button = qt.QToolButton()
        self.button.text, self.button.popupMode = _("View"), qt.QToolButton.InstantPopup
        self.button.toolTip = Key.LIST_KEYS.tip(_("Labels, window, zoom, 3D, and the list of keys."))
        self.button.setSizePolicy(qt.QSizePolicy.Minimum, qt.QSizePolicy.Fixed)
        self.menu = qt.QMenu(self.button)
        self.button.setMenu(self.menu)

        self._hide_action = self._add(_("Hide the labels"), Key.HIDE_LABELS, self._hidden_labels.toggle)
        self._outline_action = self._add(_("Outline only"), Key.OUTLINE, self._toggle_outline)
        self.opacity_slider = self._add_opacity_slider()
        self.menu.addSeparator()
        self._add(_("Abdomen window"), Key.ABDOMEN_WINDOW, lambda: _set_window(ABDOMEN_WINDOW))
        self._add(_("Liver window"), Key.LIVER_WINDOW, lambda: _set_window(LIVER_WINDOW))
        self._add(_("Zoom to the organ, or out"), Key.ZOOM_TO_ORGAN, self._zoom)
        self._3d_action = self._add(_("3D"), Key.SHOW_3D, lambda: self._set_3d(not self._memory.shows_3d))
        self.menu.addSeparator()
        self.menu.addAction(_("Reset the views")).connect("triggered()", self._reset)
        self._add(_("List the keys"), Key.LIST_KEYS, toggle_key_list)
        self.menu.connect("aboutToShow()", self._update_menu)

        editors_button = editor.findChild(qt.QPushButton, "Show3DButton")
        editors_button.toolTip = Key.SHOW_3D.tip()
        editors_button.connect("clicked(bool)", self._set_3d)
        beside = next(layout for layout in editor.findChildren(qt.QBoxLayout) if layout.indexOf(editors_button) >= 0)
        beside.insertWidget(beside.indexOf(editors_button) + 1, self.button)
        actions.before_saving.append(self._tool_keeper.poll)  # The last moment before the case may go.
        actions.listeners.append(lambda _name: self._tool_keeper.poll())
        self._timer = timer(_TICK_MS, self._tick)
        self._timer.start()
        slicer.util.moduleSelector().connect("moduleSelected(QString)", lambda _module: self._tick())
        self.button.connect("destroyed()", self._timer.stop)
        slicer.app.connect("aboutToQuit()", self._timer.stop)

    @property
    def _labels(self) -> Node:
        node = self._editor.segmentationNode()
        return node if node and node.GetDisplayNode() else None

    def _add(self, text: str, key: Key, action: Callable[[], None]) -> qt.QAction:
        entry = self.menu.addAction(f"{text}\t{key.text}")
        entry.connect("triggered()", action)
        if key is not Key.LIST_KEYS:  # It works before this panel exists.
            keys.bind(key, action)
        return entry

    def _add_opacity_slider(self) -> qt.QSlider:
        slider = qt.QSlider(qt.Qt.Horizontal)
        slider.setRange(5, 100)
        slider.toolTip = _("The opacity of the labels' fill.")
        slider.connect("valueChanged(int)", lambda percent: self._restyle(has_fill=True, fill_opacity=percent / 100))
        entry = qt.QWidgetAction(self.menu)
        entry.setDefaultWidget(column(row(qt.QLabel(_("Opacity")), slider), inside=qt.QWidget(self.menu)))
        self.menu.addAction(entry)
        return slider

    def _update_menu(self) -> None:
        node = self._labels
        style = LabelStyle.of(node.GetDisplayNode()) if node else LabelStyle()
        for entry, is_checked in (
            (self._hide_action, bool(node and are_hidden(node))),
            (self._outline_action, not style.has_fill),
            (self._3d_action, self._memory.shows_3d),
        ):
            entry.checkable, entry.checked = True, is_checked
        self._hide_action.enabled = self._outline_action.enabled = self.opacity_slider.enabled = bool(node)
        self.opacity_slider.blockSignals(True)
        self.opacity_slider.value = round(100 * style.fill_opacity)
        self.opacity_slider.blockSignals(False)

    def _tick(self) -> None:
        if not self._timer.active or slicer.mrmlScene.IsBatchProcessing():
            return
        self._hidden_labels.poll()
        self._tool_keeper.poll()
        # Only now, so that a case's slices show without waiting for its surfaces.
        node = self._labels if self._memory.shows_3d and slicer.util.selectedModule() in OUR_MODULES else None
        if node and node.GetSegmentation().GetNumberOfSegments() and not has_surfaces(node):
            show_surfaces(node)
            aim_cameras()

    def _toggle_outline(self) -> None:
        if node := self._labels:
            self._restyle(has_fill=not node.GetDisplayNode().GetVisibility2DFill(), has_outline=True)

    def _restyle(self, **changes: Any) -> None:
        if node := self._labels:
            reveal(node)
            replace(LabelStyle.of(node.GetDisplayNode()), **changes).apply(node.GetDisplayNode())

    def _zoom(self) -> None:
        if (node := self._labels) and (identifier := self._editor.currentSegmentID()):
            if len(points_ras := voxels_ras(node, identifier)):
                zoom_in_or_out(points_ras)
            else:
                name = node.GetSegmentation().GetSegment(identifier).GetName()
                shared_view_notice().flash(_("{segment} is empty.").format(segment=name))

    def _set_3d(self, is_shown: bool) -> None:
        self._memory.set_3d(is_shown)
        if is_shown:
            aim_cameras()
        elif node := self._labels:
            hide_surfaces(node)

    def _reset(self) -> None:
        self._set_3d(False)
        self._memory.reset()
        self._restyle(**vars(LabelStyle()))
        _set_window(ABDOMEN_WINDOW)
        slicer.util.resetSliceViews()


def _set_window(window: Window) -> None:
    for widget in slice_widgets():
        volume_node = widget.sliceLogic().GetBackgroundLayer().GetVolumeNode()
        if volume_node and volume_node.GetClassName() == "vtkMRMLScalarVolumeNode":
            window.apply(volume_node)
