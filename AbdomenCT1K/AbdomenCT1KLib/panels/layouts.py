"""The layout of the loop. It is shown only in the two annotation modules; everything else keeps the user's own."""

from collections.abc import Callable
from typing import Any

import slicer

from AbdomenCT1KLib.panels.keys import OUR_MODULES
from AbdomenCT1KLib.panels.settings import get_setting, set_setting

# A saved scene holds its layout's number, and shows no views where that is unknown. So the large axial layout borrows
# the number of one of Slicer's that is in no menu.
_LARGE_AXIAL = slicer.vtkMRMLLayoutNode.SlicerLayoutDefaultView
_SETTING = "Layout"
_VIEW_3D = '<view class="vtkMRMLViewNode" singletontag="1"/>'


class Layouts:
    """One of Slicer's layouts that is chosen in these modules becomes the loop's, also at the next start."""

    def __init__(self, with_3d: bool, on_3d_view_gone: Callable[[], None]) -> None:
        self._manager, self._with_3d, self._on_3d_view_gone = slicer.app.layoutManager(), with_3d, on_3d_view_gone
        self._users_layout: int | None = None  # While the loop's is shown.
        self._shown: int | None = None
        self._slicers_description = self._description(_LARGE_AXIAL)
        self._manager.connect("layoutChanged(int)", self._note_choice)
        # Slicer leaves the module before it stores the layout for its next start.
        slicer.util.moduleSelector().connect("moduleSelected(QString)", self._follow_module)
        scene = slicer.mrmlScene
        for event in (scene.StartCloseEvent, scene.StartImportEvent):
            scene.AddObserver(event, self._give_back, 50)
        # After Slicer has brought back its layout, or that of the scene that it loaded.
        scene.AddObserver(scene.EndBatchProcessEvent, lambda *_: self._follow_module(slicer.util.selectedModule()), -50)
        self._follow_module(slicer.util.selectedModule())

    def show_3d_view(self, with_3d: bool) -> None:
        self._with_3d = with_3d
        if self._users_layout is not None:
            self._show()

    def reset(self) -> None:
        set_setting(_SETTING, "")
        self.show_3d_view(False)

    @property
    def _node(self) -> Any:
        return self._manager.layoutLogic().GetLayoutNode()

    def _follow_module(self, module: str) -> None:
        if module not in OUR_MODULES:
            self._give_back()
        elif self._users_layout is None and not slicer.mrmlScene.IsBatchProcessing():
            self._users_layout = self._manager.layout
            self._show()

    def _give_back(self, *_event: Any) -> None:
        layout, self._users_layout = self._users_layout, None
        if layout is not None:
            self._set(layout, self._slicers_description)

    def _show(self) -> None:
        stored = get_setting(_SETTING)
        chosen = int(stored) if stored.isdecimal() and self._is_slicers(int(stored)) else _LARGE_AXIAL
        self._shown = _LARGE_AXIAL if self._with_3d and not self._has_3d_view(chosen) else chosen
        self._set(self._shown, _large_axial(_VIEW_3D) if self._with_3d else _large_axial())

    def _set(self, layout: int, borrowed_description: str) -> None:
        with slicer.util.NodeModify(self._node):
            self._node.RemoveAllMaximizedViewNodes()
            self._node.SetLayoutDescription(_LARGE_AXIAL, borrowed_description)
            self._node.SetViewArrangement(layout)

    def _note_choice(self, layout: int) -> None:
        if self._users_layout is not None and layout != self._shown and self._is_slicers(layout):
            self._shown = layout
            set_setting(_SETTING, str(layout))
            if self._with_3d and not self._has_3d_view(layout):
                self._on_3d_view_gone()

    def _is_slicers(self, layout: int) -> bool:
        """Another extension's may be unknown at the next start."""
        return bool(layout < self._node.SlicerLayoutFinalView and "<view" in self._description(layout))

    def _has_3d_view(self, layout: int) -> bool:
        return "vtkMRMLViewNode" in self._description(layout)

    def _description(self, layout: int) -> str:
        return str(self._node.GetLayoutDescription(layout)) if self._node.IsLayoutDescription(layout) else ""


_SLICE_VIEW = (
    '<view class="vtkMRMLSliceNode" singletontag="{name}">'
    '<property name="orientation" action="default">{orientation}</property>'
    '<property name="viewlabel" action="default">{label}</property>'
    '<property name="viewcolor" action="default">{colour}</property></view>'
)


def _large_axial(*more_views: str) -> str:
    axial, *others = (
        _SLICE_VIEW.format(name=name, orientation=orientation, label=name[0], colour=colour)
        for name, orientation, colour in (
            ("Red", "Axial", "#F34A33"),
            ("Green", "Coronal", "#6EB04B"),
            ("Yellow", "Sagittal", "#EDD54C"),
        )
    )
    column = "".join(f"<item>{view}</item>" for view in (*others, *more_views))
    return (
        f'<layout type="horizontal" split="true"><item splitSize="670">{axial}</item>'
        f'<item splitSize="330"><layout type="vertical">{column}</layout></item></layout>'
    )
