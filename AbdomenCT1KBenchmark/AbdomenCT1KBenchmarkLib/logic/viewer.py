"""Showing a scored case in nodes of its own, which nothing saves."""

import colorsys
from collections.abc import Callable, Sequence
from dataclasses import replace

import vtk

from abdomenct.core.scheme import LabelScheme
from abdomenct.core.terminology import SegmentStyle
from AbdomenCT1KBenchmarkLib.logic.compared_case import ComparedCase
from AbdomenCT1KLib.logic.case_scene import CaseScene
from AbdomenCT1KLib.logic.scene import Node, Scene, nodes_of_class, show_surfaces
from AbdomenCT1KLib.logic.visibility import follow_views

_LAYERS = ("Background", "Foreground", "Label")
_REFERENCE_OPACITY = 0.3


class Viewer:
    """Whatever else the views showed, such as the case that is being drawn, is hidden meanwhile and comes back."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.case: ComparedCase | None = None
        self.nodes: CaseScene | None = None
        self.prediction_node: Node = None
        self._restore: list[Callable[[], None]] = []

    def show(self, case: ComparedCase) -> CaseScene:
        self.close()
        views = nodes_of_class(self._scene, "vtkMRMLSliceCompositeNode")
        self._restore = [
            *map(_note_layers, views),
            *map(_note_position, nodes_of_class(self._scene, "vtkMRMLSliceNode")),
            lambda: follow_views(self._scene),
        ]
        self.case = case
        nodes = self.nodes = CaseScene(self._scene, f"{case.score.case} (scored)", case.scan, case.scheme)
        for view in views:
            _set_layers(view, [None] * len(_LAYERS))
        nodes.segmentation_node.SetName("Reference")
        nodes.show_labels(case.reference, {})
        styles, segmentation = _styles(case.scheme), nodes.segmentation_node.GetSegmentation()
        for index, style in enumerate(styles):
            segmentation.GetNthSegment(index).SetColor(style.colour_fractions)
        display = nodes.segmentation_node.GetDisplayNode()
        display.SetOpacity2DFill(_REFERENCE_OPACITY)
        display.SetVisibility2DOutline(False)
        if case.prediction:
            predicted = [replace(style, name=f"predicted {style.name}") for style in styles]
            self.prediction_node = nodes.show_overlay("Prediction", case.prediction, predicted, as_outline=True)
            show_surfaces(self.prediction_node)
        nodes.volume_node.CreateDefaultDisplayNodes()
        for node in filter(None, (nodes.volume_node, nodes.segmentation_node, self.prediction_node)):
            for part in filter(None, (node, node.GetDisplayNode())):
                part.SetSaveWithScene(False)
        return nodes

    def set_visible(self, reference: bool, prediction: bool) -> None:
        if self.nodes:
            self.nodes.segmentation_node.SetDisplayVisibility(reference)
        if self.prediction_node:
            self.prediction_node.SetDisplayVisibility(prediction)

    def close(self) -> None:
        if self.nodes:
            self.nodes.remove()
        for restore in self._restore:
            restore()
        self.case, self.nodes, self.prediction_node, self._restore = None, None, None, []


def _styles(scheme: LabelScheme) -> list[SegmentStyle]:
    """Hues far apart, so that one organ taken for another shows. A scheme may give several organs one colour."""
    return [
        replace(SegmentStyle.of(organ), colour_fractions=colorsys.hsv_to_rgb(0.05 + index / len(scheme.organs), 0.8, 1))
        for index, organ in enumerate(scheme.organs)
    ]


def _note_layers(composite: Node) -> Callable[[], None]:
    before = [getattr(composite, f"Get{layer}VolumeID")() for layer in _LAYERS]
    return lambda: _set_layers(composite, before)


def _set_layers(composite: Node, identifiers: Sequence[str | None]) -> None:
    for layer, identifier in zip(_LAYERS, identifiers, strict=True):
        getattr(composite, f"Set{layer}VolumeID")(identifier)


def _note_position(view: Node) -> Callable[[], None]:
    slice_to_ras, field_mm, origin_mm = vtk.vtkMatrix4x4(), view.GetFieldOfView(), view.GetXYZOrigin()
    slice_to_ras.DeepCopy(view.GetSliceToRAS())

    def restore() -> None:
        width, height, _ = view.GetDimensions()  # Another module's panel may have another width.
        view.GetSliceToRAS().DeepCopy(slice_to_ras)
        view.SetFieldOfView(field_mm[1] * width / height, *field_mm[1:])
        view.SetXYZOrigin(*origin_mm)
        view.UpdateMatrices()

    return restore
