"""The AbdomenCT1K module. Slicer runs this file at start-up, so the rest is imported when the panel opens."""

from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)


class AbdomenCT1K(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        from AbdomenCT1KLib.panels.about import describe_module

        super().__init__(parent)
        help_text = _(
            "Choose a project's folder and press Open, or make one under New project or cases. Double-click a case "
            "to correct or review it. Find wrong labels ranks the finished labels by how suspect they are."
        )
        describe_module(parent, _("AbdomenCT-1K"), help_text)
        slicer.app.connect("startupCompleted()", register_sample)


class AbdomenCT1KWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from AbdomenCT1KLib.panels.actions import shared_actions
        from AbdomenCT1KLib.panels.engine_box import EngineBox
        from AbdomenCT1KLib.panels.project_box import ProjectBox
        from AbdomenCT1KLib.panels.review_box import ReviewBox
        from AbdomenCT1KLib.panels.screening_box import ScreeningBox
        from AbdomenCT1KLib.panels.worklist_box import WorklistBox

        super().setup()
        actions = self.actions = shared_actions()
        self.project_box, self.worklist_box = ProjectBox(actions), WorklistBox(actions)
        self.review_box, self.engine_box = ReviewBox(actions), EngineBox()
        self.screening_box = ScreeningBox(actions)
        for box in (self.project_box, self.worklist_box, self.review_box, self.screening_box, self.engine_box):
            self.layout.addWidget(box.widget, int(box is self.worklist_box))
        self.layout.setSpacing(2)
        self.screening_box.widget.connect("contentsCollapsed(bool)", self._make_room_for_findings)

    def _make_room_for_findings(self, collapsed: bool) -> None:
        """A laptop's screen holds one of the two lists."""
        self.worklist_box.widget.visible = collapsed
        self.layout.setStretchFactor(self.screening_box.widget, int(not collapsed))
        self.project_box.adding_section.collapsed |= not collapsed

    def enter(self) -> None:
        self.project_box.update()
        self.worklist_box.count_states()
        self.review_box.update()
        self.screening_box.update()
        self.engine_box.refresh()

    def cleanup(self) -> None:
        self.actions.shut_down()
        self.project_box.job_view.shut_down()
        self.screening_box.job_view.shut_down()
        self.engine_box.shut_down()


class AbdomenCT1KTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        self.test_a_case_is_submitted_with_its_voxels_unchanged()

    def test_a_case_is_submitted_with_its_voxels_unchanged(self) -> None:
        from abdomenct.project.revisions import State
        from AbdomenCT1KLib.logic.self_test import phantom_workspace

        with phantom_workspace(slicer.mrmlScene) as workspace:
            session = workspace.resume()
            session.save(State.SUBMITTED)
            history = session.case.history
            self.assertEqual([revision.state for revision in history.all()], [State.IN_PROGRESS, State.SUBMITTED])
            self.assertEqual(history.labels(1).fingerprint(), history.labels(2).fingerprint())


def register_sample() -> None:
    import SampleData

    from abdomenct.inference.sample import SAMPLE_FILE_NAME, SAMPLE_SHA256, SAMPLE_URL

    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category="AbdomenCT-1K",
        sampleName="AbdominalCT",
        uris=SAMPLE_URL,
        fileNames=SAMPLE_FILE_NAME,
        nodeNames="AbdominalCT",
        checksums=f"SHA256:{SAMPLE_SHA256}",
    )
