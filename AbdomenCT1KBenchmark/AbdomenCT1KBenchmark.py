"""The AbdomenCT1KBenchmark module. Slicer runs this file at start-up, so the rest is imported when it is needed."""

from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)


class AbdomenCT1KBenchmark(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        from AbdomenCT1KLib.panels.about import describe_module

        super().__init__(parent)
        help_text = _(
            "Run the paper's benchmarks or train a model on a project; both go on if Slicer quits. Evaluate scores "
            "one folder of labels against another. Under Results, click a score to see its case."
        )
        describe_module(parent, _("AbdomenCT-1K Benchmark"), help_text)
        parent.dependencies = ["AbdomenCT1K", "Segmentations"]


class AbdomenCT1KBenchmarkWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from AbdomenCT1KBenchmarkLib.panels.pages import Pages
        from AbdomenCT1KLib.panels.paging import fill_panel
        from AbdomenCT1KLib.panels.parameters import Parameters

        super().setup()
        self.logic, self.pages = AbdomenCT1KBenchmarkLogic(), Pages()
        fill_panel(self.layout, self.pages.widget, stretching=[self.pages.widget])
        self.parameters = Parameters(self.logic, self.pages.choices)
        scene = slicer.mrmlScene
        self._observer = scene.AddObserver(scene.StartCloseEvent, lambda *_event: self.pages.results.close_case())

    def enter(self) -> None:
        self.pages.enter()

    def exit(self) -> None:
        self.pages.exit()

    def cleanup(self) -> None:
        slicer.mrmlScene.RemoveObserver(self._observer)
        self.parameters.disconnect()
        self.pages.shut_down()


class AbdomenCT1KBenchmarkLogic(ScriptedLoadableModuleLogic):
    def evaluate(self, reference: Any, prediction: Any, output: Any, **options: Any) -> Any:
        """Blocks, and returns the ``Results`` of two folders. ``options`` are the fields of ``EvaluateRequest``."""
        from abdomenct.evaluating.requests import EvaluateRequest
        from AbdomenCT1KBenchmarkLib.logic.evaluating import evaluation_results, start_evaluation
        from AbdomenCT1KLib.panels.settings import current_engine

        request = EvaluateRequest(reference, [prediction], output, **options).absolute()
        job = start_evaluation(request, current_engine())
        job.result()
        return evaluation_results(request, job.warnings)


class AbdomenCT1KBenchmarkTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        self.test_two_folders_are_scored_and_their_case_is_shown()

    def test_two_folders_are_scored_and_their_case_is_shown(self) -> None:
        import tempfile
        from pathlib import Path

        import numpy as np

        from abdomenct.core.files import write_volume
        from abdomenct.core.volume import Volume
        from abdomenct.evaluating.requests import EvaluateRequest
        from AbdomenCT1KBenchmarkLib.logic.evaluating import evaluation_results, start_evaluation
        from AbdomenCT1KBenchmarkLib.logic.viewer import Viewer
        from AbdomenCT1KLib.logic.engine import Engine

        viewer, cube_kji = Viewer(slicer.mrmlScene), np.zeros((24, 16, 16), np.uint8)
        cube_kji[4:12, 4:12, 4:12] = 1
        with tempfile.TemporaryDirectory() as scratch:
            truth, prediction, scores = (Path(scratch, name) for name in ("reference", "prediction", "scores"))
            write_volume(truth / "cube.nii", Volume(cube_kji, np.eye(4)))
            write_volume(prediction / "cube.nii", Volume(np.roll(cube_kji, 4, axis=0), np.eye(4)))
            request = EvaluateRequest(truth, [prediction], scores, organs=["liver"])
            start_evaluation(request, Engine("", {})).result()
            results = evaluation_results(request, [])
            self.assertEqual(results.case_rows("prediction", "dsc"), [["cube", "50.0"]])
            nodes = viewer.show(results.reader("prediction", "cube")())
        try:
            reference, predicted = (
                slicer.util.arrayFromSegmentBinaryLabelmap(node, "Segment_1", nodes.volume_node) > 0
                for node in (nodes.segmentation_node, viewer.prediction_node)
            )
            self.assertEqual((reference.sum(), predicted.sum(), (reference & predicted).sum()), (512, 512, 256))
        finally:
            viewer.close()
