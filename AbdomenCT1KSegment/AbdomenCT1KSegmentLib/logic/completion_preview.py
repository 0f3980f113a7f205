"""The preview of a completion: the voxels that it adds to each segment, and those that it removes."""

from dataclasses import replace

import numpy as np

from abdomenct.core.colours import ADDED_RGB, REMOVED_RGB, fractions
from abdomenct.core.drawing import Drawing, Segment
from abdomenct.core.terminology import SegmentStyle
from abdomenct.correction.completion.editing import Change
from AbdomenCT1KLib.logic.scene import Node, ijk_to_local
from AbdomenCT1KLib.logic.segments import add_overlay, write_drawing


def add_preview(volume_node: Node, shape_kji: tuple[int, ...], changes: list[Change]) -> Node:
    """A voxel that passes from one segment to another is in both parts, and shows in a blend of the colours."""
    parts = [(f"Removed from {change.segment.style.name}", REMOVED_RGB, change.removed) for change in changes]
    parts += [(f"Added to {change.segment.style.name}", ADDED_RGB, change.added) for change in changes]
    parts = [(name, rgb, layer) for name, rgb, layer in parts if layer.voxels_kji.size]
    styles = [SegmentStyle(1, name, fractions(rgb)) for name, rgb, _ in parts]
    segments = [Segment(f"Change_{index}", style, index) for index, style in enumerate(styles)]
    layers = [replace(layer, voxels_kji=layer.voxels_kji.view(np.uint8)) for _, _, layer in parts]
    node = add_overlay(volume_node, "Completion preview")
    node.SetHideFromEditors(True)  # Nobody must draw on what is about to be removed.
    write_drawing(node, Drawing(shape_kji, segments, layers), ijk_to_local(volume_node))
    return node
