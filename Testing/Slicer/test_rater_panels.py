"""One case through two blind readings, a consensus and approval, with the mouse and the keys."""

import subprocess

import numpy as np
import qt
import slicer
from layout_checks import faults_in, is_in_sight, module_panel
from slicer_mouse import click_widget, press_key
from slicer_support import BATCH, WorkspaceTest, slicer_command

from abdomenct import Source, init_project, make_consensus
from abdomenct.core.files import write_volume
from abdomenct.core.resampling import whole_box
from abdomenct.project.readings import Readings
from abdomenct.project.revisions import Origin, Revision, State
from support.raters import BOB, read_project
from support.screening import abdomen

CTRL, SHIFT = qt.Qt.ControlModifier, qt.Qt.ShiftModifier
PROTOCOL = "Work on axial slices.\n# liver\nLeave out the <b>vena cava</b>.\n# spleen\nInclude accessory spleens."


class RatersTest(WorkspaceTest):
    def menu_item(self, text):
        [item] = [item for item in self.panel.worklist_box.team_button.menu().actions() if item.text.startswith(text)]
        return item

    def filling_in(self, confirm, fill=lambda dialog: None):
        def click(dialog):
            buttons = dialog.findChildren(qt.QPushButton)
            next(button for button in buttons if button.text.replace("&", "") == confirm).click()

        return self.on_one_dialog(fill, click, f"raters-{confirm}")

    def beside(self, value, axis_side):
        """A voxel at the edge of an organ, on its middle slice, and its place."""
        voxels_kji = np.argwhere(self.labels.voxels_kji == value)
        middle = voxels_kji[voxels_kji[:, 0] == int(np.median(voxels_kji[:, 0]))]
        k, j, i = middle[(middle[:, 2] * axis_side).argmax()]
        return (self.labels.ijk_to_ras @ [i, j, k, 1])[:3]

    def shown(self):
        return self.workspace.session.nodes.labels()[0].voxels_kji

    def assert_calm(self, picture):
        self.idle(0.2)
        self.screenshot(picture)
        self.assertEqual(list(faults_in(module_panel())), [])
        self.assertTrue(is_in_sight(self.segment_panel.protocol_view.widget))
        self.assertTrue(is_in_sight(self.segment_panel.tabs.widget))

    def read_as(self, person, organ, point_ras):
        self.open_as(person)
        session = self.open_row(0)
        self.assertEqual(self.bar.case_label.text, "a (1/1): your reading, drafted")
        self.assertTrue(np.array_equal(self.shown(), self.labels.voxels_kji))
        self.assertEqual(self.segment_panel.review_box.table.rowCount, 1)
        self.paint_dot(self.editor, organ, point_ras, 40)
        drawn = self.shown()
        self.assertFalse(np.array_equal(drawn, self.labels.voxels_kji))
        with self.answering("OK") as asked:
            press_key(qt.Qt.Key_Return, CTRL | SHIFT)
        self.assertIn("nobody reviews", asked[0])
        with self.answering(past_checks=True):
            press_key(qt.Qt.Key_Return, CTRL)
        self.assertEqual(session.state, State.SUBMITTED)
        return drawn

    def test_a_consensus_is_not_approved_before_its_left_out_island_is_shown(self):
        case = read_project(self.folder).case("a")
        make_consensus(case.project.folder)
        self.open_as("senior")
        self.open_row(0)
        offered = []

        def note_buttons(dialog):
            offered.append({button.text.replace("&", "") for button in dialog.findChildren(qt.QPushButton)})

        for answer in ("Show", "Cancel"):
            with self.filling_in(answer, note_buttons):
                press_key(qt.Qt.Key_Return, CTRL | SHIFT)
        self.assertEqual(offered, [{"Show", "Cancel"}, {"Show", "Approve anyway", "Cancel"}])
        self.assertEqual(self.segment_panel.disagreement_bar.title_label.text, "1/2: spleen")
        self.assertEqual(case.history.last_number(), 1)

    def test_a_third_rater_is_imported_and_fused_in_batch_mode(self):
        case = read_project(self.folder).case("a")
        write_volume(self.folder / "carl/a.nii", BOB)
        files = "--images", self.folder / "images", "--labels", self.folder / "carl", "--organs", "liver,spleen"
        for command, *options in (("add", *files, "--rater", "carl"), ("consensus", "--method", "staple")):
            line = slicer_command(BATCH, "project", command, case.project.folder, *options, main_window=False)
            subprocess.run(line, env=slicer.util.startupEnvironment(), timeout=3000, check=True)
        self.assertEqual(case.history.latest().comment, "STAPLE of ann, bob, carl.")

    def test_two_blind_readings_a_consensus_and_approval(self):
        scan, self.labels = abdomen(step=2)
        write_volume(self.folder / "images/a.nii", scan)
        case = init_project(self.folder / "project", Source(self.folder / "images")).project.case("a")
        organs = [organ.name for organ in case.project.scheme.organs]
        case.history.save(Revision("lead", State.DRAFTED, Origin.MODEL, organs, model="starter"), self.labels)

        def name_raters(dialog):
            dialog.findChildren(qt.QLineEdit)[0].text = "ann, Bob & co"
            dialog.findChild(qt.QCheckBox).checked = True

        self.open_as("senior")
        self.select_row(0)
        self.assertFalse(self.menu_item("Make consensus").visible)
        with self.filling_in("Assign", name_raters):
            self.menu_item("Give selected to several raters").trigger()
        with self.filling_in("Save", lambda dialog: dialog.findChild(qt.QPlainTextEdit).setPlainText(PROTOCOL)):
            self.menu_item("Annotation protocol").trigger()
        with self.answering("OK") as asked:
            self.assertIsNone(self.open_row(0))
        self.assertIn("awaits the blind reading of ann, Bob & co", asked[0])

        ann = self.read_as("ann", "liver", self.beside(1, -1))
        protocol = self.segment_panel.protocol_view.widget
        self.assert_calm("raters-reading")
        self.assertEqual(protocol.plainText, "Leave out the <b>vena cava</b>.\nWork on axial slices.")
        bob = self.read_as("bob & CO", "spleen", self.beside(3, +1))

        self.open_as("senior")
        with self.filling_in("Make consensus"):
            self.menu_item("Make consensus").trigger()
        self.wait_until(lambda: not self.panel.project_box.job_view.busy)
        self.screenshot("raters-worklist")
        session, bar = self.open_row(0), self.segment_panel.disagreement_bar
        self.wait_until(lambda: bar.title_label.text == "2 disagreements")
        self.assertFalse(self.segment_panel.place_bar.widget.visible or self.bar.send_back_button.visible)
        with self.answering("Show") as asked:
            press_key(qt.Qt.Key_Return, CTRL | SHIFT)
        self.assertIn("You have not looked at 2 of the raters' 2 disagreements.", asked[0])
        outlines = slicer.util.getNode("Raters").GetSegmentation()
        self.assertEqual([outlines.GetNthSegment(index).GetName() for index in (0, 1)], ["ann", "Bob & co"])
        self.assert_calm("raters-disagreement")

        fused = self.shown()
        press_key(qt.Qt.Key_J if bar.adjudication.current.organ.name == "liver" else qt.Qt.Key_K)
        self.assertFalse(np.array_equal(self.shown(), fused))
        press_key(qt.Qt.Key_Z)
        self.assertTrue(np.array_equal(self.shown(), fused))
        for _ in range(2):  # The liver as Ann drew it, and the spleen as Bob did.
            is_liver = bar.adjudication.current.organ.name == "liver"
            press_key(qt.Qt.Key_J) if is_liver else click_widget(bar.take_buttons[1])
            self.idle(0.1)
            self.assertIn("vena cava" if is_liver else "accessory", protocol.plainText)
            press_key(qt.Qt.Key_D)
        self.assertEqual((bar.widget.visible, self.segment_panel.place_bar.widget.visible), (False, True))
        self.wait_until(lambda: not self.segment_panel.place_bar.places.is_searching)
        with self.answering(*["Approve anyway"] * bool(session.unseen_places())):
            click_widget(self.bar.approve_button)
        final = case.history.latest()
        self.assertEqual((final.state, final.author, final.model), (State.APPROVED, "senior", "starter"))
        expected, regions = fused.copy(), np.zeros(fused.shape, bool)
        for disagreement in bar.adjudication.disagreements:
            regions |= (region := disagreement.region.within(whole_box(fused.shape), False))
            expected[region] = (ann if disagreement.organ.name == "liver" else bob)[region]
        self.assertGreater(regions[ann != bob].mean(), 0.8)  # The rest are slivers along the outline.
        self.assertTrue(np.array_equal(case.history.labels(final.number).voxels_kji, expected))
        for state, drawn in zip(Readings.of(case).active, (ann, bob), strict=True):
            self.assertTrue(np.array_equal(state.reading.history.labels(2).voxels_kji, drawn))

        self.open_panel("AbdomenCT1K")
        box = self.panel.project_box
        with self.filling_in("Score"):
            self.menu_item("Raters' agreement").trigger()
        self.wait_until(lambda: not box.job_view.busy)
        self.assertEqual([button.text for button in box.outcome.buttons], ["Open report"])
        self.assertIn("A shared draft inflates", (case.project.folder / "agreement/report.html").read_text("utf-8"))
        self.panel.drawer.show(box.tools_page)
        box.output_edit.currentPath, box.whose_selector.currentIndex = str(self.folder / "export"), 2
        box.export_button.click()
        self.wait_until(lambda: not box.job_view.busy)
        self.screenshot("raters-export")
        self.assertIn(",ann", (self.folder / "export/cases.csv").read_text("utf-8"))
