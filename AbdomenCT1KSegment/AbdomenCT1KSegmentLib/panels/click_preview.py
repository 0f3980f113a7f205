"""The voxels that a click has just changed, drawn over the slice views.

They are no node of the scene, since adding one makes every panel and view of Slicer update itself.
"""

import itertools
from typing import Any

import numpy as np
import slicer
import slicer.util
import vtk
from vtk.util import numpy_support

from abdomenct.core.colours import Rgb, fractions
from abdomenct.core.patches import Patch
from abdomenct.core.volume import Array
from AbdomenCT1KLib.logic.segments import OVERLAY_FILL_OPACITY, OVERLAY_OUTLINE_PX
from AbdomenCT1KLib.panels.views import slice_widgets


class ClickPreview:
    """It follows the views as they scroll, pan and zoom."""

    def __init__(self, voxels: Patch, ijk_to_ras: Array, rgb: Rgb) -> None:
        self.voxels = voxels
        image = vtk.vtkImageData()
        image.SetExtent([int(end) for part in voxels.box[::-1] for end in (part.start, part.stop - 1)])
        image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(voxels.values.view(np.uint8).ravel(), deep=True))
        colours = vtk.vtkLookupTable()
        colours.SetNumberOfTableValues(3)
        colours.SetTableRange(0, 2)
        for value, opacity in enumerate((0, OVERLAY_FILL_OPACITY, 1)):  # Outside, inside, and on the outline.
            colours.SetTableValue(value, *fractions(rgb), opacity)
        self._sections = [_Section(widget, image, ijk_to_ras, colours) for widget in slice_widgets()]

    def remove(self) -> None:
        for section in self._sections:
            section.remove()


class _Section:
    """The image where one view's plane cuts it. Only the pixels round it are computed and drawn."""

    def __init__(self, widget: Any, image: Any, ijk_to_ras: Array, colours: Any) -> None:
        self._view, self._slice_node, self._ijk_to_ras = widget.sliceView(), widget.mrmlSliceNode(), ijk_to_ras
        faces_ijk = np.reshape(image.GetExtent(), (3, 2)) + np.array([-0.5, 0.5])
        self._corners_ijk = np.array(list(itertools.product(*faces_ijk, [1])))
        self._reslice, painter, mapper = vtk.vtkImageReslice(), vtk.vtkImageMapToColors(), vtk.vtkImageMapper()
        self._reslice.SetInputData(image)
        self._reslice.SetOutputSpacing(1, 1, 1)
        outline, outlined = slicer.vtkImageLabelOutline(), vtk.vtkImageMathematics()
        outline.SetInputConnection(self._reslice.GetOutputPort())
        outline.SetOutline(OVERLAY_OUTLINE_PX)
        outlined.SetOperationToAdd()
        for part in (self._reslice, outline):
            outlined.AddInputConnection(part.GetOutputPort())
        painter.SetInputConnection(outlined.GetOutputPort())
        painter.SetLookupTable(colours)
        mapper.SetInputConnection(painter.GetOutputPort())
        mapper.SetColorWindow(255)  # So that the colours pass unchanged.
        mapper.SetColorLevel(127.5)
        self._actor = vtk.vtkActor2D()
        self._actor.SetMapper(mapper)
        self._renderer = self._view.renderWindow().GetRenderers().GetFirstRenderer()
        self._renderer.AddViewProp(self._actor)
        self._observer = self._slice_node.AddObserver(vtk.vtkCommand.ModifiedEvent, lambda *_event: self._place())
        self._place()

    def remove(self) -> None:
        self._slice_node.RemoveObserver(self._observer)
        self._renderer.RemoveViewProp(self._actor)
        if self._actor.GetVisibility() and self._view:  # Closing a scene can destroy a view.
            self._view.scheduleRender()

    def _place(self) -> None:
        xy_to_ijk = np.linalg.solve(self._ijk_to_ras, slicer.util.arrayFromVTKMatrix(self._slice_node.GetXYToRAS()))
        corners_xyz = np.linalg.solve(xy_to_ijk, self._corners_ijk.T)[:3]
        last_xyz = np.array([*self._slice_node.GetDimensions()[:2], 1]) - 1
        low = np.maximum(np.ceil(corners_xyz.min(axis=1)), 0).astype(int)
        high = np.minimum(np.floor(corners_xyz.max(axis=1)), last_xyz).astype(int)
        self._actor.SetVisibility(bool((low <= high).all()))
        if self._actor.GetVisibility():
            self._reslice.SetResliceAxes(slicer.util.vtkMatrixFromArray(xy_to_ijk))
            self._reslice.SetOutputOrigin(low.tolist())
            self._reslice.SetOutputExtent(0, int(high[0] - low[0]), 0, int(high[1] - low[1]), 0, 0)
            self._actor.SetPosition(low[:2].tolist())
