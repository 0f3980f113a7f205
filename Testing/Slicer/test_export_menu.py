import shutil
import subprocess
from pathlib import Path

import numpy as np
import pydicom
import qt
import slicer
import vtk
from slicer_support import DATA, PanelTest, WorkspaceTest, needs_data, slicer_command

import AbdomenCT1KLib
from abdomenct import load_scheme, read_labels
from abdomenct.core.files import read_annotation
from AbdomenCT1KLib.logic.scene import volume_of
from support.mrml import labels_of
from support.screening import abdomen, project_of


def export(test, panel, name, path):
    """Through the menu's entry and its file dialog."""
    qt.QCoreApplication.setAttribute(qt.Qt.AA_DontUseNativeDialogs)
    panel.export_menu.job_view.forget_outcome()
    panel.export_menu.menu.aboutToShow()
    with test.choosing_file(path):
        panel.export_menu.items[name].trigger()
    test.wait_until(lambda: not panel.export_menu.job_view.busy)
    test.assertIn("Wrote", panel.export_menu.job_view.status_label.text)


class ExportWithoutProjectTest(PanelTest):
    @needs_data
    def test_a_zipped_series_is_drafted_corrected_and_exported_and_its_mesh_lies_on_the_scan(self):
        panel, path = self.open_panel("AbdomenCT1KSegment"), Path(self.folder / "ct.zip")
        box, menu = panel.draft_box, panel.export_menu
        shutil.make_archive(self.folder / "ct", "zip", DATA / "dicom", "crlm_1004")
        self.assertFalse(menu.button.visible)
        box.open_scan(str(path))
        self.wait_until(lambda: not box.job_view.busy)
        box.model_selector.currentIndex = box.model_selector.findData("starter")
        box.segment_button.click()
        self.wait_until(lambda: not box.job_view.busy and menu.button.visible)
        node = panel.editor_box.editor.segmentationNode()
        spleen_kji = slicer.util.arrayFromSegmentBinaryLabelmap(node, "Segment_3", volume_of(node))
        spleen_kji[np.flatnonzero(spleen_kji.any(axis=(1, 2)))[0]] = 0
        slicer.util.updateSegmentBinaryLabelmapFromArray(spleen_kji, node, "Segment_3", volume_of(node))
        shown_kji = labels_of(node, volume_of(node))

        for name in ("dicom-seg", "rtstruct", "stl"):
            export(self, panel, name, self.folder / name)

        for name in ("dicom-seg", "rtstruct"):
            found = read_annotation(self.folder / f"{name}.dcm", load_scheme(), path)[0]
            self.assertTrue(np.array_equal(found.voxels_kji, shown_kji))
        types = [
            segment.SegmentAlgorithmType for segment in pydicom.dcmread(self.folder / "dicom-seg.dcm").SegmentSequence
        ]
        self.assertEqual(types, ["AUTOMATIC", "AUTOMATIC", "SEMIAUTOMATIC", "AUTOMATIC"])
        for organ in load_scheme().organs:
            model = slicer.util.loadModel(str(self.folder / f"stl/{organ.name}.stl"))
            model.GetDisplayNode().SetColor(organ.colour_fractions)
            model.GetDisplayNode().SetVisibility2D(True)
            model.GetDisplayNode().SetSliceIntersectionThickness(2)
            (mass := vtk.vtkMassProperties()).SetInputData(model.GetPolyData())
            places_ijk = np.argwhere(shown_kji == organ.value)[:, ::-1]
            self.assertAlmostEqual(mass.GetVolume() / 1000 / (len(places_ijk) * found.voxel_ml), 1, delta=0.005)
            places_ras = places_ijk @ found.ijk_to_ras[:3, :3].T + found.ijk_to_ras[:3, 3]
            bounds_ras = np.column_stack([places_ras.min(axis=0), places_ras.max(axis=0)]).ravel()
            np.testing.assert_allclose(model.GetPolyData().GetBounds(), bounds_ras, atol=5)
        node.GetDisplayNode().SetVisibility(False)
        slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
        slicer.app.layoutManager().threeDWidget(0).threeDView().resetFocalPoint()
        self.idle(1)
        self.screenshot("export")


class ExportOfCaseTest(WorkspaceTest):
    def test_the_open_case_is_exported_from_its_menu_and_batch_mode_converts_the_file(self):
        project_of(self.folder, {"a": abdomen(step=2)})
        self.open_as("ann")
        self.open_row(0)
        panel = self.open_panel("AbdomenCT1KSegment")
        menu, session = panel.export_menu, panel.actions.workspace.session
        self.assertFalse(menu.button.visible)
        self.assertIn(menu.menu.menuAction(), panel.case_bar.more_button.menu().actions())
        menu.menu.aboutToShow()
        self.assertEqual([name for name, item in menu.items.items() if not item.enabled], ["dicom-seg", "rtstruct"])

        export(self, panel, "seg.nrrd", path := self.folder / "case.seg.nrrd")

        self.assertTrue(np.array_equal(read_labels(path, session.scheme).voxels_kji, session.saved_labels.voxels_kji))
        script = Path(AbdomenCT1KLib.__file__).with_name("batch.py")
        subprocess.run(
            slicer_command(script, "convert", path, "-o", self.folder / "all.stl", main_window=False),
            env=slicer.util.startupEnvironment(),
            check=True,
        )
        self.assertGreater((self.folder / "all.stl").stat().st_size, 10_000)
