"""The AbdomenCT1K module. Slicer runs this file at start-up, so the rest is imported when the panel opens."""

from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleWidget


class AbdomenCT1K(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("AbdomenCT-1K")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.contributors = ["The AbdomenCT-1K for 3D Slicer developers"]
        parent.helpText = _("Set up the engine that runs the models. For research only.")
        parent.acknowledgementText = _("Follows Ma et al., AbdomenCT-1K (arXiv:2010.14808). Built on nnU-Net.")
        slicer.app.connect("startupCompleted()", register_sample)


class AbdomenCT1KWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from AbdomenCT1KLib.panels.engine_box import EngineBox

        super().setup()
        self.engine_box = EngineBox()
        self.engine_box.widget.collapsed = False
        self.layout.addWidget(self.engine_box.widget)
        self.layout.addStretch(1)

    def enter(self) -> None:
        self.engine_box.refresh()

    def cleanup(self) -> None:
        self.engine_box.job_view.cancel()


def register_sample() -> None:
    import SampleData

    from abdomenct.core.sample import SAMPLE_FILE_NAME, SAMPLE_SHA256, SAMPLE_URL

    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category="AbdomenCT-1K",
        sampleName="AbdominalCT",
        uris=SAMPLE_URL,
        fileNames=SAMPLE_FILE_NAME,
        nodeNames="AbdominalCT",
        checksums=f"SHA256:{SAMPLE_SHA256}",
    )
