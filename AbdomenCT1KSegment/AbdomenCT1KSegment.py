"""The AbdomenCT1KSegment module. Slicer runs this file at start-up, so the rest is imported when it is needed."""

from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleWidget,
)
from slicer.util import VTKObservationMixin


class AbdomenCT1KSegment(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("AbdomenCT-1K Segment")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.dependencies = ["AbdomenCT1K", "Segmentations"]
        parent.contributors = ["The AbdomenCT-1K for 3D Slicer developers"]
        parent.helpText = _("Draft the liver, kidneys, spleen and pancreas of a CT with nnU-Net. For research only.")
        parent.acknowledgementText = _("Built on nnU-Net. The default model is TotalSegmentator's.")


class AbdomenCT1KSegmentWidget(ScriptedLoadableModuleWidget, VTKObservationMixin):
    def __init__(self, parent: Any = None) -> None:
        ScriptedLoadableModuleWidget.__init__(self, parent)
        VTKObservationMixin.__init__(self)

    def setup(self) -> None:
        from AbdomenCT1KLib.panels.engine_box import EngineBox
        from AbdomenCT1KSegmentLib.logic.drafting import Drafting
        from AbdomenCT1KSegmentLib.panels.draft_box import DraftBox

        super().setup()
        self.logic = AbdomenCT1KSegmentLogic()
        self.draft_box = DraftBox(Drafting(slicer.mrmlScene))
        self.engine_box = EngineBox()
        self.layout.addWidget(self.draft_box.widget)
        self.layout.addWidget(self.engine_box.widget)
        self.layout.addStretch(1)
        self.addObserver(slicer.mrmlScene, slicer.mrmlScene.StartCloseEvent, self._on_scene_closing)

    def enter(self) -> None:
        self.draft_box.refresh_models()
        self.engine_box.refresh()

    def cleanup(self) -> None:
        self.removeObservers()
        self.draft_box.job_view.cancel()
        self.engine_box.job_view.cancel()

    def _on_scene_closing(self, *_event: Any) -> None:
        self.draft_box.job_view.cancel()


class AbdomenCT1KSegmentLogic(ScriptedLoadableModuleLogic):
    def segment(self, volume_node: Any, **settings: str) -> Any:
        """Blocks, and returns a new segmentation node. ``settings`` are ``model``, ``locator`` and ``device``."""
        from AbdomenCT1KLib.panels.settings import current_engine
        from AbdomenCT1KSegmentLib.logic.drafting import Drafting, DraftSettings

        return Drafting(slicer.mrmlScene).start(volume_node, DraftSettings(**settings), current_engine()).result()
