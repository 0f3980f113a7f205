"""Ten cases, done with nothing but keys and the mouse. It prints the inputs that docs/performance.md gives."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import qt
import slicer
from scipy import ndimage
from slicer_mouse import click, click_widget, type_key
from slicer_support import DATA, WorkspaceTest

from abdomenct import Source, Volume, init_project, read_labels, read_scan
from abdomenct.core.files import write_volume
from abdomenct.correction.completion.completer import Completer
from abdomenct.project.revisions import State
from support.places import faulty_abdomen
from support.screening import LIVER, SCHEME, abdomen

OUTLINED_007 = DATA.parent / "faults/hcc_007_four_slices_corrected.nii.gz"
ENOUGH = 0.9
INPUTS_IN_0_3 = {"hcc_007": 58, "hcc_009": 28}  # docs/performance.md derives them.


@dataclass
class Case:
    scan: Volume
    draft: Volume
    right: Volume
    misses_tumour: bool = False

    @property
    def is_sound(self):
        return self.draft is self.right


def sound(scan, labels):
    return Case(scan, labels, labels)


def faulty(seed):
    scan, right, wrong = faulty_abdomen(seed)
    return Case(scan, wrong, right)


def real(name):
    scan = read_scan(DATA / f"cohort/images/{name}_0000.nii.gz")
    return scan, read_labels(DATA / f"cohort/labels/{name}.nii.gz", SCHEME).aligned_to(scan)


def missed_tumour(name):
    """Its right labels are those that release 0.3.0's way of correcting gives."""
    scan, draft = real(name)
    if name == "hcc_007":
        slices, outlined = (85, 95, 103, 108), read_labels(OUTLINED_007, SCHEME).aligned_to(scan)
    else:
        slices, (k, j, i) = (31, 35, 39, 43), np.indices(draft.voxels_kji.shape)
        inside = (((j - 61) / 13) ** 2 + ((i - 90) / 18) ** 2 < 1) & np.isin(k, slices)
        outlined = draft.with_voxels(np.where(inside, np.uint8(LIVER.value), draft.voxels_kji))
    return Case(scan, draft, Completer(scan, SCHEME).complete(outlined, {"liver": {"k": list(slices)}}, draft), True)


def ten_cases():
    cases = {"generated_faulty_1": faulty(1), "generated_faulty_2": faulty(2)}
    if DATA.is_dir():
        cases |= {name: sound(*real(name)) for name in ("crlm_1004", "crlm_1006", "hcc_002", "hcc_011", "hcc_015")}
        cases |= {name: missed_tumour(name) for name in ("hcc_009", "hcc_007")[: 1 + OUTLINED_007.exists()]}
    return cases | {f"generated_sound_{seed}": sound(*abdomen(seed, step=2)) for seed in range(len(cases), 10)}


class TenCasesTest(WorkspaceTest):
    def test_ten_cases_are_checked_corrected_and_submitted_with_no_dialog_for_a_sound_one(self):
        # PanelTest fails on any dialog that a test does not expect.
        cases, self.place_bar, self.inputs = ten_cases(), self.segment_panel.place_bar, Counter()
        for name, case in cases.items():
            write_volume(self.folder / f"images/{name}.nii", case.scan)
            write_volume(self.folder / f"labels/{name}.nii", case.draft)
        source = Source(self.folder / "images", self.folder / "labels", state=State.DRAFTED)
        project = init_project(self.folder / "project", source).project
        self.open_as("Ada")
        self.addCleanup(setattr, self.place_bar.sheet_button, "checked", False)
        click_widget(self.panel.worklist_box.resume_button)

        for number, name in enumerate(sorted(cases)):
            self.assertEqual(self.workspace.session.case.name, name)
            self.wait_until(lambda: self.place_bar.places and not self.place_bar.places.is_searching, 60)
            self.inputs.clear()
            case = cases[name]
            if case.is_sound:
                self.look_over()
            elif case.misses_tumour:
                self.add_tumour(case)
            else:
                self.repair_defects()
            # A tenth of a tumour is still left out, which Submit may rightly ask about. The answer counts as a click.
            self.inputs["clicks"] += case.misses_tumour
            with self.answering(past_checks=case.misses_tumour):
                if number % 2:
                    self.press(qt.Qt.Key_Return, qt.Qt.ControlModifier)
                else:
                    self.inputs["clicks"] += 1
                    click_widget(self.bar.submit_button)
            print(f"{name}: {self.inputs.total()} inputs, {dict(self.inputs)}")
            if case.misses_tumour:
                self.assertLessEqual(self.inputs.total(), INPUTS_IN_0_3[name] / 2)

        self.assertIn("No other free case needs you", self.bar.note_bar.standing_label.text)
        for name, case in cases.items():
            with self.subTest(name):
                *_, last = revisions = project.case(name).history.all()
                self.assertEqual((len(revisions), last.state, last.author), (2, State.SUBMITTED, "Ada"))
                self.assert_right(case, project.case(name).labels_on(case.scan, last.number).voxels_kji)

    def assert_right(self, case, submitted_kji):
        if not case.misses_tumour:
            np.testing.assert_array_equal(submitted_kji, case.right.voxels_kji)
            return
        tumour, changed = self.tumour_of(case), submitted_kji != case.draft.voxels_kji
        beyond = changed & (ndimage.distance_transform_edt(~tumour, case.scan.spacing_kji_mm) > 15)
        found, voxel_ml = np.mean(submitted_kji[tumour] == LIVER.value), case.scan.voxel_ml
        print(f"{found:.0%} of {tumour.sum() * voxel_ml:.0f} ml, and {beyond.sum() * voxel_ml:.0f} ml over 15 mm away")
        self.assertGreaterEqual(found, ENOUGH)
        self.assertEqual(set(submitted_kji[changed]), {LIVER.value})
        self.assertLess(beyond.sum(), 0.1 * tumour.sum())

    @staticmethod
    def tumour_of(case):
        return (case.right.voxels_kji == LIVER.value) & (case.draft.voxels_kji != LIVER.value)

    def press(self, key, keys=qt.Qt.NoModifier):
        self.inputs["keys"] += 1
        type_key(key, keys)
        self.idle(0.05)

    def look_over(self):
        """The contact sheet, and every place."""
        if not self.place_bar.sheet_button.checked:
            self.press(qt.Qt.Key_C)
        self.assertTrue(self.place_bar.sheet_view.picture.visible)
        for place in list(self.place_bar.places.offered):
            self.press(qt.Qt.Key_D)
            self.assertIs(self.place_bar.places.current, place)

    def repair_defects(self):
        places = self.place_bar.places
        while any(place.has_exact_repair for place in places.offered):
            self.assertLess(self.inputs.total(), 20)
            self.press(qt.Qt.Key_E if places.current and places.current.has_exact_repair else qt.Qt.Key_D)

    def add_tumour(self, case):
        """The case opens on it. After the place's repair, each click is in the middle of what the views show of it."""
        tumour = self.tumour_of(case)
        if self.place_bar.sheet_button.checked:
            self.press(qt.Qt.Key_C)
        self.press(qt.Qt.Key_E)
        while self.inputs.total() < max(INPUTS_IN_0_3.values()):
            tool = self.editor.effectByName("Click").self().tool
            self.wait_until(lambda tool=tool: not tool.is_busy, 120)
            missed = tumour & (self.workspace.session.nodes.labels()[0].voxels_kji != LIVER.value)
            if missed.sum() <= (1 - ENOUGH) * tumour.sum():
                return
            if not self.editor.activeEffect():
                self.press(qt.Qt.Key_1)
            depth_mm = ndimage.distance_transform_edt(missed, case.scan.spacing_kji_mm)
            view, point_ras = self.deepest_shown(case.scan, depth_mm)
            self.inputs["clicks"] += 1
            click(point_ras, view=view)

    def deepest_shown(self, scan, depth_mm):
        """It first steps through the axial slices, for as long as the views show only the edge of what is left."""
        points_ras = np.argwhere(depth_mm)[:, ::-1] @ scan.ijk_to_ras[:3, :3].T + scan.ijk_to_ras[:3, 3]
        depths_mm, best = depth_mm[depth_mm > 0], []
        for view, axis in (("Red", 2), ("Green", 1), ("Yellow", 0)):
            shown_mm = slicer.util.getNode(f"vtkMRMLSliceNode{view}").GetSliceToRAS().GetElement(axis, 3)
            shown = depths_mm * (abs(points_ras[:, axis] - shown_mm) < scan.spacing_kji_mm[2 - axis] / 2)
            best.append((shown.max(), view, shown.argmax(), shown_mm))
        found_mm, view, index, _ = max(best)
        if found_mm >= depths_mm.max() / 2:
            return view, points_ras[index]
        self.assertLess(self.inputs.total(), 100)
        self.press(qt.Qt.Key_Right if points_ras[depths_mm.argmax(), 2] > best[0][3] else qt.Qt.Key_Left)
        return self.deepest_shown(scan, depth_mm)
