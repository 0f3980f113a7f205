"""An outline of the Draw tool that has not been applied yet."""

from typing import Any

from slicer.i18n import tr as _

from AbdomenCT1KLib.panels import keys
from AbdomenCT1KLib.panels.dialogs import CancelledError, ask
from AbdomenCT1KLib.panels.keys import Key


class OpenOutline:
    """Draw has A and X for it, so it must be made after the panels that bind those keys."""

    def __init__(self, editor: Any) -> None:
        self._editor = editor
        keys.bind(Key.PREVIOUS_PLACE, self._apply, when=self._outlines)
        keys.bind(Key.HIDE_LABELS, self._remove_last_point, when=self._outlines)

    def settle(self) -> None:
        """It looks drawn, but would not be saved."""
        if self._outlines():
            if ask(_("The outline that you drew is not applied yet."), [_("Apply"), _("Discard")]) == 0:
                self._apply()
            for outline in self._outlines():
                outline.resetPolyData()
                outline.positionActors()

    def settle_on_leaving(self) -> None:
        """Slicer's own ways to another module cannot be called off, so the outline goes only if it is discarded."""
        try:
            self.settle()
        except CancelledError:
            self._apply()

    def _outlines(self) -> list[Any]:
        effect = self._editor.activeEffect()
        pipelines = effect.self().drawPipelines.values() if effect and effect.name == "Draw" else ()
        return [pipeline for pipeline in pipelines if pipeline.rasPoints.GetNumberOfPoints() > 1]

    def _apply(self) -> None:
        for outline in self._outlines():
            outline.apply()
            outline.positionActors()

    def _remove_last_point(self) -> None:
        for outline in self._outlines():
            outline.deleteLastPoint()
            outline.positionActors()
