"""How a segmentation is drawn in the slice views, and whether it can be seen there at all."""

from dataclasses import dataclass, replace

from AbdomenCT1KLib.logic.scene import Node
from AbdomenCT1KLib.logic.visibility import is_put_away

_FAINTEST_OPACITY = 0.1


@dataclass(frozen=True)
class LabelStyle:
    has_fill: bool = True
    has_outline: bool = True
    fill_opacity: float = 0.2  # At Slicer's 0.5, a lesion is hard to see inside its organ.
    outline_opacity: float = 1.0
    opacity: float = 1.0  # Of both. Slicer's G key sets it to 0.

    @classmethod
    def of(cls, display: Node) -> "LabelStyle":
        return cls(
            bool(display.GetVisibility2DFill()),
            bool(display.GetVisibility2DOutline()),
            display.GetOpacity2DFill(),
            display.GetOpacity2DOutline(),
            display.GetOpacity(),
        )

    @property
    def is_visible(self) -> bool:
        strongest = max(self.has_fill * self.fill_opacity, self.has_outline * self.outline_opacity)
        return strongest * self.opacity >= _FAINTEST_OPACITY

    def apply(self, display: Node) -> None:
        was_modifying = display.StartModify()
        display.SetVisibility2DFill(self.has_fill)
        display.SetVisibility2DOutline(self.has_outline)
        display.SetOpacity2DFill(self.fill_opacity)
        display.SetOpacity2DOutline(self.outline_opacity)
        display.SetOpacity(self.opacity)
        display.SetSliceIntersectionThickness(1 if self.has_fill else 2)  # A thin line alone has no clear colour.
        display.EndModify(was_modifying)


def are_hidden(segmentation_node: Node) -> bool:
    """In any way that the Segment Editor does not notice. It asks about a closed eye by itself."""
    display = segmentation_node.GetDisplayNode()
    return bool(display) and not (display.GetVisibility2D() and LabelStyle.of(display).is_visible)


def hide(segmentation_node: Node) -> None:
    segmentation_node.GetDisplayNode().SetVisibility2D(False)


def reveal(segmentation_node: Node) -> bool:
    """Whether the labels had been hidden. Those of a scan that the views do not show stay away."""
    display = segmentation_node.GetDisplayNode()
    if not display or is_put_away(display) or (display.GetVisibility() and not are_hidden(segmentation_node)):
        return False
    style = LabelStyle.of(display)
    next(found for found in (style, replace(style, opacity=1.0), LabelStyle()) if found.is_visible).apply(display)
    display.SetVisibility(True)
    display.SetVisibility2D(True)
    return True
