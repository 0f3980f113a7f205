"""The views' keys, and what stays from case to case."""

import numpy as np
import qt
import slicer
from slicer_mouse import click, press_key
from slicer_support import WorkspaceTest

from abdomenct import Source, Volume, init_project
from abdomenct.core.colours import ADDED_RGB, REMOVED_RGB, fractions
from abdomenct.core.files import write_volume
from abdomenct.project.revisions import State
from AbdomenCT1KLib.logic.framing import Frame, is_in_sight
from AbdomenCT1KLib.logic.label_display import LabelStyle, are_hidden
from AbdomenCT1KLib.logic.scene import has_surfaces
from AbdomenCT1KLib.panels.key_list import key_list
from AbdomenCT1KLib.panels.keys import EDITORS_KEYS, Key, is_bound
from AbdomenCT1KLib.panels.view_memory import stored_style
from AbdomenCT1KLib.panels.view_notice import shared_view_notice
from AbdomenCT1KLib.panels.views import jump_to
from support.noise import noise_scan

LAYOUTS = slicer.vtkMRMLLayoutNode
BACKGROUND_RAS, LIVER_RAS, SPLEEN_RAS = (200, 200, 40), (80, 80, 40), (250, 50, 65)
_MODIFIERS = {"Ctrl": qt.Qt.ControlModifier, "Shift": qt.Qt.ShiftModifier}


def press(key):
    *modifiers, name = key.sequences[0].replace("Esc", "Escape").split("+")
    press_key(getattr(qt.Qt, f"Key_{name}"), sum(int(_MODIFIERS[modifier]) for modifier in modifiers))


def click_left_part(button):
    """Qt's ``click`` would open the button's menu, which then takes every key."""
    place, left = qt.QPointF(10, button.height / 2), qt.Qt.LeftButton
    for kind, held in ((qt.QEvent.MouseButtonPress, left), (qt.QEvent.MouseButtonRelease, qt.Qt.NoButton)):
        qt.QApplication.sendEvent(button, qt.QMouseEvent(kind, place, left, held, qt.Qt.NoModifier))


def shown_views():
    manager = slicer.app.layoutManager()
    slicer.app.processEvents()
    widgets = {name: manager.sliceWidget(name) for name in manager.sliceViewNames()} | {"3D": manager.threeDWidget(0)}
    return {name: widget.width * widget.height for name, widget in widgets.items() if widget and widget.visible}


class ViewsTest(WorkspaceTest):
    def setUp(self):
        super().setUp()
        labels_kji = np.zeros((16, 60, 60), np.uint8)
        labels_kji[4:12, 8:28, 8:28], labels_kji[12:15, 8:13, 48:53] = 1, 3
        for seed, name in enumerate("abc"):
            voxels_kji = np.resize(noise_scan(seed=seed).voxels_kji, labels_kji.shape)
            scan = Volume(voxels_kji, np.diag([5.0, 5.0, 5.0, 1.0]))
            write_volume(self.folder / f"images/{name}_0000.nii.gz", scan)
            write_volume(self.folder / f"labels/{name}.nii.gz", scan.with_voxels(labels_kji))
        source = Source(self.folder / "images", self.folder / "labels", state=State.IN_PROGRESS, organs="all")
        init_project(self.folder / "project", source)
        self.open_as("ann")
        self.open_row(0)
        self.manager = slicer.app.layoutManager()
        self.red = self.manager.sliceWidget("Red").mrmlSliceNode()
        self.editor.setActiveEffect(None)
        self.idle(0.25)

    @property
    def labels(self):
        return self.workspace.session.nodes.segmentation_node

    def select(self, organ):
        self.editor.setCurrentSegmentID(self.labels.GetSegmentation().GetSegmentIdBySegmentName(organ))

    def settings(self):
        self.idle(0.3)
        scan, effect = self.workspace.session.nodes.volume_node.GetDisplayNode(), self.editor.activeEffect()
        window, style = (scan.GetWindow(), scan.GetLevel()), LabelStyle.of(self.labels.GetDisplayNode())
        return window, style, effect and effect.name, has_surfaces(self.labels), set(shown_views())

    def test_views_stay_from_case_to_case_until_they_are_reset(self):
        first = self.settings()
        self.assertEqual(first, ((400, 40), LabelStyle(), None, False, {"Red", "Green", "Yellow"}))
        self.assertGreater(shown_views()["Red"], 0.55 * sum(shown_views().values()))
        self.segment_panel.view_menu.opacity_slider.value = 60
        for key in (Key.LIVER_WINDOW, Key.OUTLINE, Key.SHOW_3D):
            press(key)
        self.editor.setActiveEffectByName("Erase")
        style = LabelStyle(has_fill=False, fill_opacity=0.6)
        chosen = ((150, 80), style, "Erase", True, {"Red", "Green", "Yellow", "3D"})
        press(Key.NEXT_CASE)
        self.assertEqual((self.workspace.session.case.name, self.settings()), ("b", chosen))
        self.open_row(2)  # By way of the worklist.
        self.assertEqual(self.settings(), chosen)
        self.workspace.session.reload()  # As when a draft arrives.
        self.assertEqual((self.settings(), stored_style()), (chosen, style))

        self.workspace.session.nodes.volume_node.GetDisplayNode().SetWindowLevel(321, 12)
        press(Key.NO_TOOL)
        click_left_part(self.editor.findChild(qt.QPushButton, "Show3DButton"))
        press(Key.PREVIOUS_CASE)
        self.assertEqual(self.settings(), ((321, 12), style, None, False, first[-1]))
        [reset] = [entry for entry in self.segment_panel.view_menu.menu.actions() if entry.text == "Reset the views"]
        reset.trigger()
        self.assertEqual(self.settings(), first)

    def test_views_of_other_modules_keep_the_users_layout(self):
        slicer.util.selectModule("Data")
        self.addCleanup(self.manager.setLayout, self.manager.layout)
        self.manager.setLayout(LAYOUTS.SlicerLayoutConventionalView)
        self.open_row(1)
        self.assertNotIn("3D", shown_views())
        self.assertLess(self.manager.layout, LAYOUTS.SlicerLayoutFinalView)  # Any Slicer can show a scene saved now.
        saved = self.manager.layout

        self.manager.setLayout(LAYOUTS.SlicerLayoutOneUpRedSliceView)
        press(Key.SHOW_3D)
        self.assertIn("3D", shown_views())
        press(Key.SHOW_3D)
        slicer.mrmlScene.Clear()
        self.open_row(0)
        self.assertEqual(set(shown_views()), {"Red"})
        slicer.util.selectModule("Data")
        self.assertEqual(self.manager.layout, LAYOUTS.SlicerLayoutConventionalView)
        self.manager.setLayout(saved)
        self.assertEqual(set(shown_views()), {"Red", "Green", "Yellow", "3D"})

    def test_views_never_let_hidden_labels_be_drawn_on_or_submitted(self):
        session, display = self.workspace.session, self.labels.GetDisplayNode()
        ways = (lambda: press(Key.HIDE_LABELS), lambda: display.SetOpacity(0))  # The second is Slicer's G.
        for hide in ways:
            for tool in ("Paint", "Erase", "Scissors", "Level tracing"):
                self.editor.setActiveEffectByName(tool)
                hide()
                self.idle(0.25)
                self.assertIn("labels are hidden", shared_view_notice().text)
                click(LIVER_RAS, (200, 80, 40), BACKGROUND_RAS)
                self.assertEqual((are_hidden(self.labels), session.is_modified), (False, False), tool)
        for hide in (*ways, lambda: display.SetVisibility(False)):
            hide()
            press(Key.SUBMIT)
            self.assertEqual((self.workspace.session, session.state), (session, State.IN_PROGRESS))
            self.assertTrue(display.GetVisibility() and not are_hidden(self.labels))

        self.editor.setActiveEffectByName("Paint")
        click(BACKGROUND_RAS)
        self.assertTrue(session.is_modified)
        for show_again in (lambda: press(Key.UNDO), lambda: slicer.util.selectModule("SegmentEditor")):
            press(Key.HIDE_LABELS)
            self.assertTrue(are_hidden(self.labels))
            show_again()
            self.idle(0.25)
            self.assertFalse(are_hidden(self.labels))
        display.SetOpacity(0)
        self.assertFalse(are_hidden(self.open_row(1).nodes.segmentation_node))

    def test_views_zoom_to_the_organ_and_out_and_a_jump_stays_in_sight(self):
        self.select("spleen")
        press(Key.ZOOM_TO_ORGAN)
        frame = Frame.of(self.red)
        np.testing.assert_allclose(frame.centre_ras[:2], SPLEEN_RAS[:2], atol=1)
        self.assertIn(round(frame.centre_ras[2]), (60, 65, 70))
        self.assertAlmostEqual(min(frame.width_mm, frame.height_mm), 60, delta=1)
        press(Key.ZOOM_TO_ORGAN)
        self.assertGreaterEqual(Frame.of(self.red).width_mm, 299)
        self.assertAlmostEqual(Frame.of(self.red).centre_ras[2], frame.centre_ras[2])
        press(Key.ZOOM_TO_ORGAN)
        self.assertFalse(is_in_sight(np.array(LIVER_RAS), self.red))
        jump_to(LIVER_RAS)
        np.testing.assert_allclose(Frame.of(self.red).centre_ras, LIVER_RAS, atol=0.1)
        self.select("pancreas")
        press(Key.ZOOM_TO_ORGAN)
        self.assertEqual(shared_view_notice().text, "pancreas is empty.")

    def test_views_show_the_ct_under_the_changes(self):
        self.paint_dot(self.editor, "liver", BACKGROUND_RAS, diameter_mm=20)
        press(Key.SAVE)
        press(Key.SHOW_CHANGES)
        overlay = slicer.util.getNode("Changes from*")
        colours = [overlay.GetSegmentation().GetNthSegment(index).GetColor() for index in range(2)]
        np.testing.assert_allclose(colours, [fractions(ADDED_RGB), fractions(REMOVED_RGB)])
        self.assertLessEqual(overlay.GetDisplayNode().GetOpacity2DFill(), 0.3)
        press(Key.SHOW_CHANGES)
        self.assertFalse(slicer.util.getNodes("Changes from*"))

    def test_views_keys_collide_with_none_and_rest_in_text_fields_and_other_modules(self):
        window = slicer.util.mainWindow()

        def active_sequences():
            shortcuts = [found.key for found in window.findChildren(qt.QShortcut) if found.enabled]
            shortcuts += [sequence for found in window.findChildren(qt.QAction) for sequence in found.shortcuts()]
            return [sequence.toString() for sequence in shortcuts]

        self.assertEqual([key for key in Key if not is_bound(key)], [])
        active = active_sequences()
        ours = [sequence for key in Key if key not in EDITORS_KEYS for sequence in key.sequences]
        self.assertEqual([sequence for sequence in ours if active.count(sequence) > 1], [])
        self.assertEqual([key for key in EDITORS_KEYS if key.sequences[0] not in active], [])
        for key, tool in ((Key.PAINT_TOOL, "Paint"), (Key.SCISSORS_TOOL, "Scissors"), (Key.ERASE_TOOL, "Erase")):
            press(key)
            self.assertEqual(self.editor.activeEffect().name, tool)
            self.assertIn(key.tip(), self.editor.findChild(qt.QToolButton, tool).toolTip)
        press(Key.LIST_KEYS)
        self.assertTrue(key_list().visible)
        listed = "".join(label.text for label in key_list().findChildren(qt.QLabel))
        self.assertEqual([key for key in Key if f"<b>{key.text}</b>" not in listed], [])
        press(Key.LIST_KEYS)
        self.assertFalse(key_list().visible)

        self.open_panel("AbdomenCT1K")
        field = next(found for found in self.panel.worklist_box.widget.findChildren(qt.QLineEdit) if found.visible)
        qt.QApplication.setActiveWindow(window)
        field.setFocus()
        for key in (Key.HIDE_LABELS, Key.SUBMIT):
            press(key)
        self.assertEqual((self.workspace.session.case.name, are_hidden(self.labels)), ("a", False))
        press(Key.NEXT_CASE)
        self.assertEqual(self.workspace.session.case.name, "b")
        field.clearFocus()
        slicer.util.selectModule("Data")
        self.assertEqual(set(ours) & set(active_sequences()), set())
