"""The places to check, from the keyboard and the mouse."""

import numpy as np
import qt
import slicer
from slicer_mouse import click, click_tool, press_key
from slicer_support import DATA, WorkspaceTest, needs_data

from abdomenct import Source, init_project, read_labels, read_scan
from abdomenct.core.files import write_volume
from abdomenct.project.revisions import State
from abdomenct.project.uncertainties import kept_uncertainty
from abdomenct.screening.places.place import Repair
from AbdomenCT1KLib.logic.framing import distance_from_slice_mm
from AbdomenCT1KLib.logic.scene import add_volume, as_shown
from AbdomenCT1KLib.panels.views import jump_to
from AbdomenCT1KSegmentLib.panels.first_look import slice_offsets
from support.places import faulty_abdomen, with_lesion_left_out
from support.screening import LIVER, SCHEME, SPLEEN, abdomen

NEXT, REPAIR, SHEET = qt.Qt.Key_D, qt.Qt.Key_E, qt.Qt.Key_C


def submit():
    press_key(qt.Qt.Key_Return, qt.Qt.ControlModifier)


class PlaceBarTest(WorkspaceTest):
    def open_cases(self, **cases):
        for name, (scan, labels) in cases.items():
            write_volume(self.folder / f"images/{name}.nii", scan)
            write_volume(self.folder / f"labels/{name}.nii", labels)
        init_project(
            self.folder / "project", Source(self.folder / "images", self.folder / "labels", state=State.IN_PROGRESS)
        )
        self.open_as("Ada")
        session = self.open_row(0)
        return self.ready_bar(), session

    def ready_bar(self):
        bar = self.segment_panel.place_bar
        self.wait_until(lambda: bar.places and not bar.places.is_searching)
        self.idle(0.1)
        return bar

    def assert_shown(self, position_ras):
        view = slicer.util.getNode("vtkMRMLSliceNodeRed")
        self.assertLess(distance_from_slice_mm(np.array(position_ras), view), 4)

    def step_to(self, bar, repair):
        for _ in range(12):
            press_key(NEXT)
            if bar.places.current and bar.places.current.repair == repair:
                return bar.places.current
        return self.fail(f"No place offers {repair}.")

    def test_two_keys_repair_each_defect_as_one_undo_step(self):
        scan, right, wrong = faulty_abdomen()
        bar, session = self.open_cases(a=(scan.reoriented("LAS"), wrong), b=abdomen(1, step=2))
        for repair in (Repair.FILL, Repair.GIVE, Repair.REMOVE):
            place, before_kji = self.step_to(bar, repair), session.nodes.labels()[0].voxels_kji
            self.assert_shown(place.position_ras)
            self.assertEqual(self.editor.currentSegmentID(), session.nodes.segment_id(SCHEME.find(place.organ)))
            self.assertEqual((bar.reason_label.text, bool(bar.mark_node)), (place.reason, True))
            press_key(REPAIR)
            self.assertNotIn(place, bar.places.offered)
            self.assertIsNone(bar.mark_node)
            self.editor.undo()
            np.testing.assert_array_equal(session.nodes.labels()[0].voxels_kji, before_kji)
            self.wait_until(lambda place=place: bar.places.current is place)
            press_key(REPAIR)
        np.testing.assert_array_equal(session.nodes.labels()[0].aligned_to(right).voxels_kji, right.voxels_kji)

        self.wait_until(lambda: bar.ahead.is_done)
        submit()  # With no dialog.
        self.assertEqual((self.workspace.session.case.name, bar.places.is_searching), ("b", False))
        submit()
        self.assertEqual(self.workspace.session.state, State.SUBMITTED)

    def test_a_repair_is_never_made_out_of_sight_or_on_what_was_painted(self):
        scan, _, wrong = faulty_abdomen()
        bar, session = self.open_cases(a=(scan, wrong))
        place = self.step_to(bar, Repair.REMOVE)
        jump_to([mm + 60 for mm in place.position_ras])
        press_key(REPAIR)
        self.assertFalse(session.is_modified)
        self.assert_shown(place.position_ras)

        self.paint_dot(self.editor, "spleen", np.add(place.position_ras, (10, 0, 0)), 10)
        self.idle(0.1)
        painted = session.nodes.labels()[0].voxels_kji != wrong.voxels_kji
        self.assertTrue(painted.any())
        self.assertNotIn(place, bar.places.offered)
        place = self.step_to(bar, Repair.REMOVE)  # From the search of the edited labels.
        press_key(REPAIR)
        left_kji = session.nodes.labels()[0].voxels_kji
        self.assertTrue(left_kji[painted].all())
        self.assertEqual(left_kji[place.voxel_kji(scan)], 0)

    def test_a_search_that_ends_leaves_the_organ_and_views_of_a_user_who_has_begun(self):
        scan, labels, _lesion = with_lesion_left_out()
        bar, _session = self.open_cases(a=(scan, labels))
        self.assertTrue(bar.places.current.is_serious)  # Left alone, it opens there.
        red = slicer.util.getNode("vtkMRMLSliceNodeRed")
        beginnings = {
            "selects": lambda: click_tool(self.editor, "spleen"),
            "clicks": lambda: click(slicer.util.arrayFromVTKMatrix(red.GetSliceToRAS())[:3, 3]),
            "scrolls": lambda: red.SetSliceOffset(red.GetSliceOffset() + 12),
        }
        for name, begin in beginnings.items():
            with self.subTest(name):
                self.editor.setActiveEffect(None)
                self.idle(0.1)
                self.segment_panel.actions.close_case()
                session = self.open_row(0)
                self.assertTrue(bar.places.is_searching)
                begin()
                chosen = self.editor.currentSegmentID(), slice_offsets()
                self.assertTrue(any(place.is_serious for place in self.ready_bar().places.offered))
                self.assertEqual((self.editor.currentSegmentID(), slice_offsets(), bar.places.current), (*chosen, None))
        session.reload()  # New labels, as from a completion, are searched anew.
        self.idle(0.1)
        self.assertEqual((slice_offsets(), self.ready_bar().places.current), (chosen[1], None))

    def test_a_repair_on_one_slice_is_no_drawing_and_no_click(self):
        scan, _, wrong = faulty_abdomen()
        _, right = abdomen(step=2)
        stray = (wrong.voxels_kji == SPLEEN.value) & (right.voxels_kji == 0)
        k = stray.sum(axis=(1, 2)).argmax()
        right.voxels_kji[k][stray[k]] = SPLEEN.value
        bar, session = self.open_cases(a=(scan, right))
        self.step_to(bar, Repair.REMOVE)
        self.editor.setActiveEffectByName("Paint")
        for change in (lambda: press_key(REPAIR), self.editor.undo, self.editor.redo):
            change()
            self.idle(0.15)
            self.assertEqual(session.nodes.labels()[1], {})
        self.assertFalse(session.nodes.labels()[0].voxels_kji[stray].any())
        stored = session.save()
        self.assertEqual((stored.drawn_slices, stored.comment), ({}, ""))

    def test_leaving_for_the_worklist_or_another_module_asks_about_an_open_outline(self):
        _bar, session = self.open_cases(a=abdomen(step=2))
        view = slicer.app.layoutManager().sliceWidget("Red")
        centre_ras = slicer.util.arrayFromVTKMatrix(view.mrmlSliceNode().GetSliceToRAS())[:3, 3]
        for leave in (lambda: press_key(qt.Qt.Key_L, qt.Qt.ControlModifier), lambda: self.open_panel("Data")):
            self.open_panel("AbdomenCT1KSegment")
            self.editor.setCurrentSegmentID(session.nodes.segment_id(SPLEEN))
            self.editor.setActiveEffectByName("Draw")
            click(*(centre_ras + corner for corner in ((0, 0, 0), (40, 0, 0), (40, 40, 0), (0, 40, 0))))
            self.assertFalse(session.is_modified)
            with self.answering("Apply") as asked:
                leave()
            self.assertIn("not applied", asked[0])
            self.assertNotEqual(slicer.util.selectedModule(), "AbdomenCT1KSegment")
            self.assertTrue(session.is_modified)
            session.discard_edits()

    def test_a_draft_in_a_case_keeps_its_uncertainty_only_once_it_is_saved(self):
        _bar, session = self.open_cases(a=abdomen(step=2))
        draft = self.segment_panel.draft_box
        draft.segment_button.click()
        self.wait_until(lambda: not draft.job_view.busy)
        self.idle(0.1)
        self.assertTrue(any("unsure" in place.kind for place in self.ready_bar().places.offered))
        self.assertFalse((session.case.project.folder / "uncertainty").exists())
        session.save()
        self.assertTrue(kept_uncertainty(session.case))
        session.restore(1)
        self.idle(0.1)
        self.assertFalse(any("unsure" in place.kind for place in self.ready_bar().places.offered))

    def test_a_draft_outside_a_project_has_places_and_a_click_on_the_sheet_goes_there(self):
        draft = self.open_panel("AbdomenCT1KSegment").draft_box
        draft.volume_selector.setCurrentNode(add_volume(slicer.mrmlScene, as_shown(abdomen(step=2)[0])))
        draft.segment_button.click()
        self.wait_until(lambda: not draft.job_view.busy)
        bar = self.ready_bar()
        self.assertTrue(any("unsure" in place.kind for place in bar.places.offered))
        press_key(SHEET)
        sheet, picture = bar.sheet_view.sheet, bar.sheet_view.picture
        self.assertTrue(picture.visible)
        self.screenshot("sheet-phantom")
        x_px, y_px = sheet.rgb.shape[1] // 2 + 30, sheet.rgb.shape[0] // 2 + 30
        point_ras, place = sheet.at(x_px, y_px)
        at = qt.QPointF(picture.width // 2 + 30, picture.height // 2 + 30)
        for kind in (qt.QEvent.MouseButtonPress, qt.QEvent.MouseButtonRelease):
            qt.QApplication.sendEvent(
                picture, qt.QMouseEvent(kind, at, qt.Qt.LeftButton, qt.Qt.NoButton, qt.Qt.NoModifier)
            )
        self.assertFalse(picture.visible)
        self.assert_shown(place.position_ras if place else point_ras)

    @needs_data
    def test_a_tumour_that_was_left_out_is_shown_asked_about_and_added(self):
        scan = read_scan(DATA / "cohort/images/hcc_007_0000.nii.gz")
        labels = read_labels(DATA / "cohort/labels/hcc_007.nii.gz", SCHEME).aligned_to(scan)
        bar, session = self.open_cases(hcc_007=(scan, labels))
        tumour = bar.places.current
        self.assertEqual(tumour.kind, "indentation")
        self.assert_shown(tumour.position_ras)
        self.screenshot("place")
        jump_to((0, 0, -300))
        with self.answering("Show") as asked:
            submit()
        self.assertEqual(
            (asked[0].splitlines()[:2], session.state), (["Before you submit:", tumour.reason], State.IN_PROGRESS)
        )
        self.assert_shown(tumour.position_ras)
        press_key(REPAIR)
        self.wait_until(lambda: tumour not in bar.places.offered)
        self.assertEqual(session.nodes.labels()[0].voxels_kji[tumour.voxel_kji(scan)], LIVER.value)
        self.screenshot("place-repaired")
        self.assertEqual(bar.title_label.text, "Is all of it corrected?")
        self.editor.undo()
        np.testing.assert_array_equal(session.nodes.labels()[0].voxels_kji, labels.voxels_kji)

        self.wait_until(lambda: bar.places.current is tumour)
        self.paint_dot(self.editor, "liver", tumour.position_ras, 40)  # A part of it.
        with self.answering("Show") as asked:
            submit()
        self.assertIn("like that added to the liver is still outside it", asked[0])
        while any(place.is_serious for place in bar.places.unseen):
            press_key(NEXT)
        submit()  # All that is left has been looked at.
        self.assertEqual(session.state, State.SUBMITTED)
