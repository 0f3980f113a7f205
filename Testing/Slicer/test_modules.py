"""What holds for all three modules: their start, their end, their help and their words."""

import json
import re
import subprocess
from pathlib import Path
from unittest import mock

import slicer
from layout_checks import is_a
from slicer_support import MODULES, TESTING, WorkspaceTest, slicer_command

from abdomenct import Source, add_cases
from abdomenct.benchmarks.catalogue import BENCHMARKS
from abdomenct.core.evaluation.formatting import HEADINGS
from abdomenct.core.files import write_volume
from abdomenct.core.scheme import DEFAULT_SCHEME
from abdomenct.inference.phantom import make_phantom
from abdomenct.models.store import list_models
from abdomenct.project.project import current_person
from AbdomenCT1KBenchmarkLib.panels.pages import Pages
from AbdomenCT1KLib.panels.actions import shared_actions
from AbdomenCT1KLib.panels.engine_box import EngineBox
from AbdomenCT1KLib.panels.finding_bar import FindingBar
from AbdomenCT1KLib.panels.project_box import ProjectBox
from AbdomenCT1KLib.panels.rater_jobs import RaterJobs
from AbdomenCT1KLib.panels.review_box import ReviewBox
from AbdomenCT1KLib.panels.screening_box import ScreeningBox
from AbdomenCT1KLib.panels.worklist_box import WorklistBox
from AbdomenCT1KSegmentLib.panels.case_bar import CaseBar
from AbdomenCT1KSegmentLib.panels.completion_box import CompletionBox
from AbdomenCT1KSegmentLib.panels.draft_box import DraftBox
from support.screening import abdomen, project_of

CONTROLS = (
    *("QPushButton", "QCheckBox", "QComboBox", "QLineEdit", "QAbstractSpinBox", "QPlainTextEdit"),
    *("QTableWidget", "QListWidget", "ctkPathLineEdit", "qMRMLNodeComboBox"),
)
EDITORS_PARTS = ("OptionsGroupBox", "MaskingGroupBox")
# The engine speaks English.
ENGINES_WORDS = {
    *(
        "DSC",
        "NSD",
        *HEADINGS.values(),
        *(benchmark.title for benchmark in BENCHMARKS.values()),
        DEFAULT_SCHEME,
        current_person(),
    ),
    *(f"{method}: {text}" for benchmark in BENCHMARKS.values() for method, text in benchmark.methods.items()),
    *(model.description for model in list_models()),
    *("No project folder is chosen; choose one.", "partition=gpu time=4:00:00"),
}


def controls_in(widget):
    """The outermost ones. Slicer's own editor is left out."""
    for child in widget.children():
        if is_a(child, *CONTROLS):
            yield child
        elif is_a(child, "QWidget") and not (
            is_a(child, "qMRMLSegmentEditorWidget") or child.objectName in EDITORS_PARTS
        ):
            yield from controls_in(child)


def texts_in(widget):
    """What a person reads in it, but for what can be typed over or chosen as an option's value."""
    texts = [widget.toolTip, getattr(widget, "placeholderText", "")]
    if is_a(widget, "QLabel", "QAbstractButton"):
        texts += [widget.text]
    elif is_a(widget, "QGroupBox"):
        texts += [widget.title]
    elif is_a(widget, "QTabWidget"):
        texts += map(widget.tabText, range(widget.count))
    elif is_a(widget, "QComboBox"):
        texts += [
            widget.itemText(index) for index in range(widget.count) if widget.itemText(index) != widget.itemData(index)
        ]
    elif is_a(widget, "QTableWidget"):
        texts += [widget.horizontalHeaderItem(index).text() for index in range(widget.columnCount)]
        texts += [widget.item(0, 1).text()] if widget.rowCount else []
    for child in [] if is_a(widget, *CONTROLS) else widget.children():
        texts += texts_in(child) if is_a(child, "QWidget") else []
    return texts


def processes_with(variable):
    """Those that inherited it, wherever their parents have gone."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path.parent.name] if variable.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


class ModulesTest(WorkspaceTest):
    def test_each_module_has_help_an_icon_and_the_citations(self):
        for name in MODULES:
            module = slicer.util.getModule(name)
            self.assertRegex(module.helpText, "^.{100,}not for diagnosis")
            self.assertRegex(module.acknowledgementText, "cite.*Ma et al.*2010.14808.*Isensee.*Wasserthal")
            self.assertTrue(module.contributors and not module.icon.isNull())

    def test_every_control_has_a_tooltip(self):
        controls = [control for name in MODULES for control in controls_in(self.open_panel(name).parent)]
        self.assertGreater(len(controls), 120)
        self.assertEqual(
            [(control.className(), getattr(control, "text", "")) for control in controls if not control.toolTip], []
        )

    def test_a_translation_reaches_every_word_of_the_panels(self):
        project_of(self.folder, {"007": abdomen(step=4)})
        self.open_as("annotator")
        self.open_row(0)
        actions = shared_actions()
        self.addCleanup(setattr, actions, "listeners", list(actions.listeners))
        with mock.patch("slicer.i18n.translate", lambda _context, text: f"«{text}»"):
            boxes = [box(actions) for box in (FindingBar, ProjectBox, ReviewBox, ScreeningBox, CaseBar)]
            boxes += [WorklistBox(actions, RaterJobs(actions, boxes[1].job_view, boxes[1].outcome))]
            boxes += [Pages(), EngineBox(), DraftBox(actions, print, print)]
            boxes += [CompletionBox(lambda: None, print)]
        self.addCleanup(boxes[-2].volume_selector.setMRMLScene, None)
        pages = [*(box.widget for box in boxes), boxes[1].adding_page, boxes[1].tools_page, boxes[-2].status]
        words = {text for page in pages for text in texts_in(page) if re.search("[A-Za-z]", text) and "«" not in text}
        self.assertEqual(words - ENGINES_WORDS, set())

    def test_slicers_start_imports_nothing_heavy(self):
        def start(modules):
            command = slicer_command(TESTING / "Slicer/report_start.py", self.folder / "start.json", modules=modules)
            subprocess.run(command, env=slicer.util.startupEnvironment(), timeout=300, check=True)
            return json.loads((self.folder / "start.json").read_text())

        alone, with_ours = start([]), start(MODULES[::-1])
        self.assertEqual((alone["modules"], set(with_ours["modules"])), ([], set(MODULES)))
        added = set(with_ours["imported"]) - set(alone["imported"])
        light = {
            "abdomenct",
            "abdomenct.core",
            "abdomenct.inference",
            "abdomenct.inference.sample",
            "AbdomenCT1KEffects",
        }
        light |= {"AbdomenCT1KLib", "AbdomenCT1KLib.panels", "AbdomenCT1KLib.panels.about"}
        light |= {"AbdomenCT1KSegmentLib", "AbdomenCT1KSegmentLib.panels", "AbdomenCT1KSegmentLib.panels.edit_tracker"}
        self.assertEqual(added - light, set(MODULES))

    def test_a_slicer_that_quits_or_dies_during_its_jobs_leaves_nothing_and_the_next_run_succeeds(self):
        project = project_of(self.folder, {"a": abdomen(step=2)})
        write_volume(self.folder / "loose.nii", make_phantom()[0])
        write_volume(self.folder / "more/b.nii", abdomen(1, step=2)[0])
        add_cases(project.folder, Source(self.folder / "more"))
        for ending in ("quit", "kill"):
            (temporary := self.folder / ending).mkdir()
            command = slicer_command(TESTING / "Slicer/stop_during_jobs.py", self.folder, ending)
            environment = slicer.util.startupEnvironment() | {"TMPDIR": str(temporary)}
            ended = subprocess.run(command, env=environment, timeout=300, check=False)
            (self.folder / "was at work").unlink()
            self.assertEqual(ended.returncode == 0, ending == "quit")
            self.wait_until(lambda: not processes_with(f"TMPDIR={temporary}"), 0.1 if ending == "quit" else 30)
            self.assertEqual([*temporary.rglob("abdomenct-*"), *project.folder.rglob(".partial*")], [])
            self.assertEqual(project.case("b").history.numbers(), [])
        self.open_as("annotator")
        self.panel.screening_box.depth_selector.currentIndex = 1
        for box, button in ((self.panel.project_box, "draft_button"), (self.panel.screening_box, "start_button")):
            getattr(box, button).click()
            job = box.job_view.job
            self.wait_until(lambda job=job: job.state != "running")
            self.assertEqual((job.state, job.errors), ("done", []))
        drafted = project.case("b").history.latest()
        self.assertEqual((drafted.state, drafted.author), ("drafted", "annotator"))
