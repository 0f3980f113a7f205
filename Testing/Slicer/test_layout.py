"""Every panel, empty, busy and with a long error, on a laptop's screen and a desktop's, light and dark."""

import os
import shutil
import threading
from contextlib import contextmanager
from unittest import mock

import qt
import slicer
from layout_checks import faults_in, is_in_sight, module_panel
from slicer_support import WorkspaceTest

from abdomenct.core.errors import AbdomenCTError
from abdomenct.evaluating.requests import EvaluateRequest
from abdomenct.models.loading import download_model
from abdomenct.project.current_model import Choice, add_choice, latest_choice
from abdomenct.project.revisions import State
from AbdomenCT1KBenchmarkLib.logic.evaluating import evaluation_results, start_evaluation
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.work import ThreadJob
from AbdomenCT1KLib.panels.actions import shared_actions
from AbdomenCT1KLib.panels.remedies import for_drafting_model
from AbdomenCT1KLib.panels.settings import PROJECT, set_setting
from support.proposals import propose_model
from support.screening import LIVER, SPLEEN, abdomen, project_of, without

SCROLL_BAR_PX = 16  # Slicer widens the panel by its own scroll bar, once that has shown.
UID = "1.3.6.1.4.1.14519.5.2.1.9203.8273.982856921320609617394372605436"
LONG_ERROR = (
    f"/mnt/radiology/research/abdominal_studies/2027/{UID}/portal_venous.nii.gz is cut short, as when a copy was "
    "interrupted; copy it again, or restore it from a backup. " + "It is the scan of a case in the open project. " * 8
)
COMMENT = "The tail of the pancreas is missing near the spleen, and the liver takes in a part of the stomach's wall."


def use_style(name):
    slicer.app.setStyle(name)
    slicer.app.setPalette(slicer.app.style().standardPalette())


def fail(_progress):
    raise AbdomenCTError(LONG_ERROR)


class LayoutTest(WorkspaceTest):
    def test_on_a_laptop_light(self):
        self.go_through_panels(1366, 768, "Light Slicer")

    def test_on_a_laptop_dark(self):
        self.go_through_panels(1366, 768, "Dark Slicer")

    def test_on_a_desktop_light(self):
        self.go_through_panels(1920, 1080, "Light Slicer")

    def test_on_a_desktop_dark(self):
        self.go_through_panels(1920, 1080, "Dark Slicer")

    def go_through_panels(self, width, height, style):
        self.addCleanup(use_style, "Slicer")
        use_style(style)
        window = slicer.util.mainWindow()
        self.idle(0.1)
        self.assertEqual(module_panel().palette.color(qt.QPalette.Window).lightness() < 128, "Dark" in style)
        slicer.util.setDataProbeVisible(True)
        window.findChild(qt.QDockWidget, "PanelDockWidget").minimumWidth = 0
        window.resize(width, height)
        self.size, self.prefix, self.faults = (width, height), f"layout-{width}-{style.split()[0].lower()}", []
        self.first_launch()
        self.project_pages()
        self.open_case()
        self.benchmark_pages()
        self.assertFalse(len(self.faults), "\n" + "\n".join(self.faults))

    def look(self, state, *in_sight):
        """With the panel as narrow as it can be dragged."""
        window = slicer.util.mainWindow()
        window.resizeDocks([window.findChild(qt.QDockWidget, "PanelDockWidget")], [1], qt.Qt.Horizontal)
        self.idle(0.1)
        for _ in range(3 * 8):  # Each level of nested layouts takes a turn, and again after a scroll bar or a wrap.
            slicer.app.processEvents()
        faults = list(faults_in(module_panel()))
        faults += [f"part {index} is out of sight" for index, part in enumerate(in_sight) if not is_in_sight(part)]
        if module_panel().width > window.fontMetrics().horizontalAdvance("0" * 57) + SCROLL_BAR_PX:
            faults.append(f"the panel is {module_panel().width} wide")
        if (window.width, window.height) != self.size:
            faults.append(f"the window has grown to {window.size}")
        self.faults += [f"{state}: {fault}" for fault in faults]
        self.screenshot(f"{self.prefix}-{state}")

    @contextmanager
    def busy(self, job_view):
        released = threading.Event()

        def work(progress):
            progress.update(f"Segmenting {UID}, case 12 of 200: tile 3 of 18", 0.4)
            released.wait()

        job_view.run(lambda: ThreadJob(work))
        try:
            self.wait_until(lambda: job_view.status_label.text)
            yield
        finally:
            released.set()
            self.wait_until(lambda: not job_view.busy)

    def look_busy_and_failed(self, state, job_view, *in_sight):
        with self.busy(job_view):
            self.look(f"{state}-busy", job_view.cancel_button, *in_sight)
        job_view.run(lambda: ThreadJob(fail))
        self.wait_until(lambda: not job_view.busy)
        self.look(f"{state}-error", job_view.notice.widget, *in_sight)
        job_view.notice.dismiss_button.click()

    def first_launch(self):
        with mock.patch.dict(os.environ):
            del os.environ["ABDOMENCT_PYTHON"]
            set_setting(PROJECT, "")
            project = self.open_panel("AbdomenCT1K").project_box
            project.folder_edit.currentPath = ""
            project.update()
            self.panel.drawer.show(project.adding_page)
            self.look("project-empty", project.open_button, project.add_button)
            panel = self.open_panel("AbdomenCT1KSegment")
            draft = panel.draft_box
            self.look("segment-empty", draft.hint_label, draft.sample_button)
            draft.sample_button.click()  # The tests have no network.
            self.wait_until(lambda: not draft.job_view.busy)
            self.look("segment-no-sample", draft.job_view.notice.widget)
            draft.job_view.notice.buttons[1].click()
            self.wait_until(lambda: not draft.job_view.busy)
            draft.advanced_group.collapsed = False
            self.look("segment-no-engine", draft.segment_button)
            draft.advanced_group.collapsed = True
            panel.tabs.show(panel.engine_box.widget)
            self.look_busy_and_failed("segment-engine", panel.engine_box.job_view, panel.engine_box.setup_button)
        draft.draw_button.click()
        self.look("segment-loose", panel.editor_box.layout.tools, panel.editor_box.layout.table)
        slicer.mrmlScene.Clear()

    def project_pages(self):
        cases = {name: abdomen(seed, step=3) for seed, name in enumerate(["hcc_007", "hcc_009", "crlm_1004"])}
        scan, labels = cases["hcc_009"]
        middle = labels.voxels_kji.shape[0] // 2
        cases["hcc_009"] = scan, without(without(labels, SPLEEN, slice(None)), LIVER, slice(middle + 2, middle + 5))
        project_of(self.folder, cases)
        self.open_as("annotator")
        box, worklist, screening = self.panel.project_box, self.panel.worklist_box.table, self.panel.screening_box
        self.look("project-worklist", worklist, self.panel.drawer.handles)
        self.panel.drawer.show(screening.widget)
        self.look("project-screening-empty", worklist, screening.start_button)
        self.look_busy_and_failed("project-screening", screening.job_view, worklist)
        screening.depth_selector.currentIndex = 0
        screening.start_button.click()
        self.wait_until(lambda: not screening.job_view.busy and screening.list.count, 120)
        self.look("project-findings", worklist, screening.list, screening.open_button)
        for item in map(screening.list.item, range(screening.list.count)):
            room = screening.list.visualItemRect(item)
            needed = screening.list.fontMetrics().boundingRect(room, qt.Qt.TextWordWrap, item.text())
            self.assertLessEqual(needed.height(), room.height(), item.text())
            self.assertLessEqual(room.width(), screening.list.viewport().width)
        self.improve_page(worklist)
        self.panel.drawer.show(box.adding_page)
        self.assertTrue(box.predicted_box.visible)
        box.adding_group.collapsed = False
        self.look("project-adding", worklist, box.add_button)
        box.adding_group.collapsed = True
        self.panel.drawer.show(box.tools_page)
        self.look("project-manage", worklist, box.export_button)
        self.look_busy_and_failed("project-manage", box.job_view, worklist)
        self.panel.drawer.show(self.panel.engine_box.widget)
        self.look("project-engine", worklist, self.panel.engine_box.setup_button)
        self.panel.drawer.show(None)

    def improve_page(self, worklist):
        box, project = self.panel.improve_box, self.workspace.worklist.project
        self.panel.drawer.show(box.widget)
        self.wait_until(lambda: box.status)
        self.look("project-improve", worklist, box.improve_button, box.more)
        self.look_busy_and_failed("project-improve", box.job_view, worklist)
        propose_model(project)
        self.wait_until(lambda: box.accept_button.visible)
        self.look("project-proposal", worklist, box.accept_button, box.back_button, box.table)
        box.chart_button.click()
        self.wait_until(lambda: not box.chart_view.busy)
        self.look("project-chart", worklist, box.chart)
        box.chart_button.click()
        add_choice(project, Choice(None, author="ann"), latest_choice(project))

    def open_case(self):
        panel, actions = self.segment_panel, shared_actions()
        layout, draft = panel.editor_box.layout, panel.draft_box
        loop = self.bar.case_label, self.bar.worklist_button, panel.place_bar.widget, layout.tools, layout.table
        actions.open_case("hcc_009")
        self.wait_until(lambda: not panel.place_bar.places.is_searching)
        panel.place_bar.next_button.click()
        self.look("case-to-review", *loop, self.bar.approve_button, panel.review_box.compare_button)
        actions.save(State.SENT_BACK, COMMENT)
        loop += (self.bar.submit_button,)
        self.look("case-sent-back", *loop, self.bar.note_bar.widget, panel.tabs.widget)
        width = module_panel().width
        for name in self.editor.availableEffectNames():
            self.editor.setActiveEffectByName(name)
            self.look(f"tool-{name.replace(' ', '-')}", *loop)
        self.assertEqual(module_panel().width, width)
        self.editor.setActiveEffectByName("Erase")
        for name, box in (
            ("complete", panel.editor_box.completion_box),
            ("review", panel.review_box),
            ("draft", draft),
        ):
            panel.tabs.show(box.widget)
            self.look(f"case-{name}", *loop)
        self.look_busy_and_failed("case", draft.job_view, *loop)
        draft.job_view.run(
            lambda: ThreadJob(lambda _progress: download_model("totalsegmentator")),
            remedies=lambda cause: for_drafting_model(cause, draft.job_view, print),
        )
        self.wait_until(lambda: not draft.job_view.busy)
        self.look("case-download", *loop, draft.job_view.notice.widget)
        draft.job_view.notice.toggle_details()
        self.look("case-details", self.bar.submit_button, draft.job_view.notice.widget)
        draft.job_view.notice.dismiss_button.click()
        panel.tabs.show_tool()
        actions.open_finding(actions.queue.findings[0])
        self.look("case-finding", *loop, panel.finding_bar.widget)
        self.editor.setActiveEffect(None)

    def benchmark_pages(self):
        pages = self.open_panel("AbdomenCT1KBenchmark").pages
        for name in ("benchmark", "training", "evaluation", "runs", "results"):
            page = getattr(pages, name)
            pages.tabs.show(page.widget)
            self.look(f"benchmark-{name}")
            if group := getattr(page, "more", None):
                group.collapsed = False
                self.addCleanup(setattr, group, "collapsed", True)
            self.look_busy_and_failed(f"benchmark-{name}", page.job_view)
        labels, scans = self.folder / "labels", self.folder / "images"
        request = EvaluateRequest(
            labels, [shutil.copytree(labels, self.folder / "starter")], self.folder / "scores", scans=scans
        )
        start_evaluation(request, Engine("", {})).result()
        pages.results.show(evaluation_results(request, []))
        pages.results.case_table.cellClicked(0, 1)
        self.wait_until(lambda: not pages.results.job_view.busy)
        self.look("benchmark-scores", pages.results.summary_table, pages.results.close_button)
