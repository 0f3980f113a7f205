"""What can be told of the panels without Qt. Testing/Slicer/test_modules.py looks at the real widgets."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODULES = [path.parent / f"{path.parent.name}.py" for path in ROOT.glob("AbdomenCT1K*/CMakeLists.txt")]
PANELS = [*ROOT.glob("AbdomenCT1K*/*Lib/panels/*.py"), *ROOT.glob("AbdomenCT1K*/*Lib/*Effects/*.py")]
# Style sheets, markup, sbatch's options, a ruler, a stored name, the log, and the titles of papers.
NOT_FOR_TRANSLATION = re.compile(r".*: .*;$|<|partition=|88\.8|Complete from slices$|Level tracing$|.*:\n%s|.* et al\.")


def is_translated(node):
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("_", "translate")


def plain_texts(node):
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (is_translated(node) or is_docstring or (isinstance(node, ast.ClassDef) and node.name.endswith("Test"))):
        for child in ast.iter_child_nodes(node):
            yield from plain_texts(child)


def test_every_phrase_of_the_panels_can_be_found_and_translated():
    assert len(MODULES) == 3
    for path in (*MODULES, *PANELS):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for call in filter(is_translated, ast.walk(tree)):
            assert all(isinstance(argument, ast.Constant) for argument in call.args), (path.name, call.lineno)
        phrases = [text for text in plain_texts(tree) if re.search(r"[a-z] [A-Za-z]{2}|^ [a-z]+$", text)]
        assert [text for text in phrases if not NOT_FOR_TRANSLATION.match(text)] == [], path.name


def test_what_slicer_runs_at_start_up_imports_only_what_it_has_loaded_itself():
    early = [path for path in PANELS if path.name in ("about.py", "edit_tracker.py") or "Effect" in path.name]
    for path in (*MODULES, *early, *ROOT.glob("AbdomenCT1K*/*Lib/**/__init__.py")):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = getattr(node, "module", node.names[0].name).partition(".")[0]
                assert package in ("functools", "pathlib", "typing", "slicer", "qt", "SegmentEditorEffects"), path.name
