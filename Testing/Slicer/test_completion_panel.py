import numpy as np
import slicer
from slicer_support import DATA, PanelTest, needs_data

from abdomenct import Volume, load_scheme, read_labels, read_scan
from AbdomenCT1KLib.logic.scene import add_volume
from AbdomenCT1KLib.panels.views import show_organs
from AbdomenCT1KSegmentLib.panels.completion_box import CompletionBox
from AbdomenCT1KSegmentLib.panels.stroke_tracker import shared_tracker
from support.mrml import labels_of, segment_id
from support.noise import grid

K, J, I = np.ogrid[:41, :61, :61]  # noqa: E741
RADIUS_MM = 30


class CompletionTest(PanelTest):
    def start_editing(self, editor, scan, *names):
        volume_node = add_volume(slicer.mrmlScene, scan)
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
        node.CreateDefaultDisplayNodes()
        for name in names:
            node.GetSegmentation().AddEmptySegment("", name, load_scheme().find(name).colour_fractions)
        editor.setSegmentationNode(node)
        editor.setSourceVolumeNode(volume_node)
        slicer.util.setSliceViewerLayers(background=volume_node, fit=True)
        return lambda: labels_of(node, volume_node)

    def ball(self):
        inside = 2 * np.sqrt((K - 20) ** 2 + (J - 30) ** 2 + (I - 30) ** 2) < RADIUS_MM
        return Volume(np.where(inside, 100, -100).astype(np.int16), grid("LPS", (2, 2, 2))), inside

    def paint_slice(self, editor, scan, k):
        diameter_mm = 2 * np.sqrt(RADIUS_MM**2 - (2 * (k - 20)) ** 2)
        self.paint_dot(editor, "spleen", (scan.ijk_to_ras @ [30, 30, k, 1])[:3], diameter_mm)
        self.idle(0.15)

    def complete(self, box):
        box.complete_button.click()
        self.wait_until(lambda: not box.job_view.busy)
        self.assertTrue(box.apply_button.enabled, box.job_view.status_label.text)

    def listed(self, box):
        return [box.slice_list.item(row).text() for row in range(box.slice_list.count)]

    def test_paint_complete_undo_and_complete_again(self):
        editor_box = self.open_panel("AbdomenCT1KSegment").editor_box
        editor, box, (scan, inside) = editor_box.editor, editor_box.completion_box, self.ball()
        labels = self.start_editing(editor, scan, "spleen")
        for k in (9, 20, 31):
            self.paint_slice(editor, scan, k)
        drawn = labels()
        self.assertEqual(self.listed(box), ["axial 9", "axial 20", "axial 31"])

        self.complete(box)
        self.assertTrue(np.array_equal(labels(), drawn))
        said = box.changes_label.text
        box.apply_button.click()
        first = labels()
        self.assertIn(f"adds {np.count_nonzero(first != drawn) * scan.voxel_ml:.1f} ml", said)
        self.assertIn("removes 0.0 ml", said)
        self.assertEqual(box.changes_label.text, "")
        self.assertLess(np.count_nonzero((first == 1) != inside), 0.1 * inside.sum())
        self.assertTrue(np.array_equal(first[[9, 20, 31]], drawn[[9, 20, 31]]))

        editor.undo()
        self.idle(0.15)
        self.assertTrue(np.array_equal(labels(), drawn))
        self.complete(box)
        box.apply_button.click()
        self.assertTrue(np.array_equal(labels(), first))

        editor.undo()
        editor.undo()
        self.idle(0.15)
        self.assertEqual(self.listed(box), ["axial 9", "axial 20"])
        box.suggest_button.click()
        self.wait_until(lambda: not box.job_view.busy)
        suggested = box.job_view.status_label.text
        box.mark_button.click()
        [marked] = set(self.listed(box)) - {"axial 9", "axial 20"}
        self.assertIn(marked, suggested)

    def test_the_preview_of_a_correction_shows_what_is_added_and_removed(self):
        editor_box = self.open_panel("AbdomenCT1KSegment").editor_box
        editor, box, (scan, inside) = editor_box.editor, editor_box.completion_box, self.ball()
        labels = self.start_editing(editor, scan, "spleen")
        node, volume_node = editor.segmentationNode(), editor.sourceVolumeNode()
        missed, spilled = inside & (I > 38), ~inside & (abs(K - 20) < 5) & (abs(J - 30) < 5) & (I > 8) & (I < 20)
        mask = (inside & ~missed) | spilled
        for plane in (K < 0, K == 17, K == 23):  # The draft, then a correction on each of two slices.
            mask = np.where(plane, inside, mask)
            slicer.util.updateSegmentBinaryLabelmapFromArray(
                mask.astype(np.uint8), node, segment_id(node, "spleen"), volume_node
            )
            self.idle(0.15)
        self.assertEqual(self.listed(box), ["axial 17", "axial 23"])

        self.complete(box)
        self.screenshot("correction-preview")
        preview, said = box.completing.preview_node, box.changes_label.text
        identifiers = [segment_id(preview, name) for name in ("Added to spleen", "Removed from spleen")]
        added, removed = (labels_of(preview, volume_node, [identifier]) > 0 for identifier in identifiers)
        self.assertNotEqual(*(preview.GetSegmentation().GetSegment(key).GetColor() for key in identifiers))
        self.assertIn(f"adds {added.sum() * scan.voxel_ml:.1f} ml", said)
        self.assertIn(f"removes {removed.sum() * scan.voxel_ml:.1f} ml", said)
        self.assertGreater(added[20][missed[20]].mean(), 0.8)
        self.assertGreater(removed[20][spilled[20]].mean(), 0.8)
        box.apply_button.click()
        self.assertTrue(np.array_equal(labels() == 1, (mask | added) & ~removed))

    def test_the_effect_completes_in_slicers_own_editor(self):
        editor, (scan, inside) = self.open_panel("SegmentEditor").editor, self.ball()
        labels = self.start_editing(editor, scan, "spleen")
        for k in (9, 20, 31):
            self.paint_slice(editor, scan, k)
        drawn = labels()
        editor.setActiveEffectByName("Complete from slices")
        box = editor.activeEffect().self().box
        self.complete(box)
        self.screenshot("effect")
        box.apply_button.click()
        self.assertLess(np.count_nonzero((labels() == 1) != inside), 0.1 * inside.sum())
        editor.undo()
        self.assertTrue(np.array_equal(labels(), drawn))

    @needs_data
    def test_a_full_size_scan_is_completed_while_the_window_stays_responsive(self):
        editor_box, scheme = self.open_panel("AbdomenCT1KSegment").editor_box, load_scheme()
        editor, box, scan = editor_box.editor, editor_box.completion_box, read_scan(DATA / "full/hcc_011_ct.nii.gz")
        truth_kji = read_labels(DATA / "full/hcc_011_model.nii.gz", scheme).voxels_kji
        sparse_kji = np.zeros_like(truth_kji)
        sparse_kji[3::7] = truth_kji[3::7]
        self.start_editing(editor, scan, *(organ.name for organ in scheme.organs))
        node, volume_node = editor.segmentationNode(), editor.sourceVolumeNode()
        for organ, identifier in zip(scheme.organs, node.GetSegmentation().GetSegmentIDs(), strict=True):
            slicer.util.updateSegmentBinaryLabelmapFromArray(
                (sparse_kji == organ.value).astype(np.uint8), node, identifier, volume_node
            )
        self.idle(0.1)
        self.open_panel("AbdomenCT1KSegment").tabs.show(box.widget)
        show_organs(volume_node, node)

        box.complete_button.click()
        turns_s = self.wait_until(lambda: not box.job_view.busy)
        print(f"{len(turns_s)} turns of the event loop in {sum(turns_s):.1f} s; the slowest took {max(turns_s):.2f} s")
        self.assertGreater(len(turns_s), 5)
        self.screenshot("completing")
        box.apply_button.click()
        self.assertLess(np.count_nonzero(labels_of(node, volume_node) != truth_kji), 0.1 * np.count_nonzero(truth_kji))


class ClosedBoxTest(PanelTest):
    def test_a_box_whose_editor_has_gone_hears_of_no_more_strokes(self):
        box = CompletionBox(lambda: None, lambda: None)
        self.assertIn(box.update, shared_tracker().listeners)
        box.widget.delete()
        self.assertNotIn(box.update, shared_tracker().listeners)
