"""Putting off the rebuilding of 3D surfaces, which takes far longer than the edit that calls for it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import slicer.util

from AbdomenCT1KLib.logic.scene import Node

_SURFACE = "Closed surface"


@contextmanager
def surfaces_untouched(node: Node) -> Iterator[None]:
    """Edits inside it leave the surfaces out of date.

    Call ``rebuild_surfaces`` before the event loop runs again, or an undo state or an export could take the old ones.
    """
    segmentation = node.GetSegmentation()
    segments = map(segmentation.GetSegment, segmentation.GetSegmentIDs())
    surfaces = [(segment, surface) for segment in segments if (surface := segment.GetRepresentation(_SURFACE))]
    with slicer.util.NodeModify(node):  # A view that saw a surface missing would build it at once.
        for segment, _ in surfaces:
            segment.RemoveRepresentation(_SURFACE)
        try:
            yield
        finally:
            for segment, surface in surfaces:
                segment.AddRepresentation(_SURFACE, surface)


def rebuild_surfaces(node: Node, identifiers: Iterable[str]) -> None:
    """Of those of the segments that have one."""
    segmentation = node.GetSegmentation()
    with slicer.util.NodeModify(node):
        removed = [segmentation.GetSegment(identifier).RemoveRepresentation(_SURFACE) for identifier in identifiers]
        if any(removed):
            segmentation.CreateRepresentation(_SURFACE)  # It makes only the missing ones.
