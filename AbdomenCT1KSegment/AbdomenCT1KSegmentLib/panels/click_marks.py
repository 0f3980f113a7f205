"""What the click effect draws over a slice view: strokes that await their answer, and a change's millilitres."""

from typing import Any

import vtk

from abdomenct.core.colours import ADDED_RGB, REMOVED_RGB

Pixel = tuple[int, int]
_CAPTION_OFFSET_PX = 14


class Mark:
    """One click or stroke, in the view that it was made in."""

    def __init__(self, view: Any, pixel: Pixel, inside: bool) -> None:
        self.view, self.inside, self.pixels = view, inside, [pixel]
        self._colour = [part / 255 for part in (ADDED_RGB if inside else REMOVED_RGB)]
        self._renderer = view.sliceView().renderWindow().GetRenderers().GetFirstRenderer()
        self._mapper, self._actor = vtk.vtkPolyDataMapper2D(), vtk.vtkActor2D()
        self._actor.SetMapper(self._mapper)
        self._actor.GetProperty().SetColor(self._colour)
        self._actor.GetProperty().SetLineWidth(3)
        self._actor.GetProperty().SetPointSize(7)
        self._renderer.AddViewProp(self._actor)
        self.extend(pixel)

    def extend(self, pixel: Pixel) -> None:
        self.pixels.append(pixel)
        points, shape = vtk.vtkPoints(), vtk.vtkPolyData()
        for x, y in self.pixels:
            points.InsertNextPoint(x, y, 0)
        shape.SetPoints(points)
        shape.Allocate(2)
        shape.InsertNextCell(vtk.VTK_VERTEX, 1, [0])
        shape.InsertNextCell(vtk.VTK_POLY_LINE, len(self.pixels), list(range(len(self.pixels))))
        self._mapper.SetInputData(shape)
        self.view.sliceView().scheduleRender()

    def show_caption(self, text: str) -> None:
        """In place of the stroke."""
        self.remove()
        self._actor = vtk.vtkTextActor()
        self._actor.SetInput(text)
        style, (x, y) = self._actor.GetTextProperty(), self.pixels[-1]
        style.SetFontSize(round(16 * self.view.sliceView().devicePixelRatioF()))
        style.SetBold(True)
        style.SetBackgroundOpacity(0.7)
        is_right = x > self._renderer.GetSize()[0] / 2  # It must stay inside the view.
        style.SetJustification(vtk.VTK_TEXT_RIGHT if is_right else vtk.VTK_TEXT_LEFT)
        self._actor.SetPosition(x + (-1 if is_right else 1) * _CAPTION_OFFSET_PX, y)
        self._renderer.AddViewProp(self._actor)

    def remove(self) -> None:
        self._renderer.RemoveViewProp(self._actor)
        self.view.sliceView().scheduleRender()
