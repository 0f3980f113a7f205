"""Showing a scored case in nodes of its own, which nothing saves."""

import colorsys
from collections.abc import Callable
from dataclasses import replace

import vtk

from abdomenct.core.scheme import LabelScheme
from abdomenct.core.terminology import SegmentStyle
from AbdomenCT1KBenchmarkLib.logic.compared_case import ComparedCase
from AbdomenCT1KLib.logic.case_scene import CaseScene
from AbdomenCT1KLib.logic.scene import Node, Scene, nodes_of_class, show_surfaces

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
        self._restore = [
            *map(_hide, nodes_of_class(self._scene, "vtkMRMLSegmentationDisplayNode")),
            *map(_clear_layers, nodes_of_class(self._scene, "vtkMRMLSliceCompositeNode")),
            *map(_note_position, nodes_of_class(self._scene, "vtkMRMLSliceNode")),
        ]
        self.case = case
        nodes = self.nodes = CaseScene(self._scene, f"{case.score.case} (scored)", case.scan, case.scheme)
        nodes.segmentation_node.SetName("Reference")
        nodes.show_labels(case.reference, {})
        styles, segmentation = _styles(case.scheme), nodes.segmentation_node.GetSegmentation()
        for index, style in enumerate(styles):
            segmentation.GetNthSegment(index).SetColor(style.colour_fractions)
        display = nodes.segmentation_node.GetDisplayNode()
        display.SetOpacity2DFill(_REFERENCE_OPACITY)
        display.SetVisibility2DOutline(False)
        if case.prediction:
            predicted = [replace(it, name=f"predicted {it.name}") for it in styles]
            self.prediction_node = nodes.show_overlay("Prediction", case.prediction, predicted)
            self.prediction_node.GetDisplayNode().SetVisibility2DFill(False)
            self.prediction_node.GetDisplayNode().SetSliceIntersectionThickness(2)
            show_surfaces(self.prediction_node)
        nodes.volume_node.CreateDefaultDisplayNodes()
        for node in filter(None, (nodes.volume_node, nodes.segmentation_node, self.prediction_node)):
            for part in filter(None, (node, node.GetDisplayNode())):
                part.SetSaveWithScene(False)
        return nodes

    def set_visible(self, reference: bool, prediction: bool) -> None:
        for node, is_visible in (
            (self.nodes and self.nodes.segmentation_node, reference),
            (self.prediction_node, prediction),
        ):
            if node:
                node.SetDisplayVisibility(is_visible)

    def close(self) -> None:
        if self.nodes:
            self.nodes.remove()
        for restore in self._restore:
            restore()
        self.case, self.nodes, self.prediction_node, self._restore = None, None, None, []


def _styles(scheme: LabelScheme) -> list[SegmentStyle]:
    """Hues far apart, so that one organ taken for another shows. The usual liver and kidney look alike."""
    return [
        replace(SegmentStyle.of(organ), colour_fractions=colorsys.hsv_to_rgb(0.05 + index / len(scheme.organs), 0.8, 1))
        for index, organ in enumerate(scheme.organs)
    ]


def _hide(display: Node) -> Callable[[], None]:
    was_visible = display.GetVisibility()
    display.SetVisibility(False)
    return lambda: display.SetVisibility(was_visible)


def _clear_layers(composite: Node) -> Callable[[], None]:
    def set_layers(*identifiers: str | None) -> None:
        for layer, identifier in zip(layers, identifiers, strict=True):
            getattr(composite, f"Set{layer}VolumeID")(identifier)

    layers = ("Background", "Foreground", "Label")
    before = [getattr(composite, f"Get{layer}VolumeID")() for layer in layers]
    set_layers(None, None, None)
    return lambda: set_layers(*before)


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
