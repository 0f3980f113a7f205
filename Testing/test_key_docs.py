"""docs/keys.md lists the table of keys. The table's module needs Qt, so its source is read."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]


def rows_of_the_table():
    source = ast.parse((ROOT / "AbdomenCT1K/AbdomenCT1KLib/panels/keys.py").read_text(encoding="utf-8"))
    [table] = [node for node in source.body if isinstance(node, ast.ClassDef) and node.name == "Key"]
    entries = [node.value.elts for node in table.body if isinstance(node, ast.Assign)]
    return [f"| {' or '.join(key.value for key in keys)} | {text.args[0].value} |" for text, *keys in entries]


def test_the_page_lists_every_key_and_no_other():
    page = (ROOT / "docs/keys.md").read_text(encoding="utf-8").split("\n## ")[0]
    listed = [line for line in page.splitlines() if line.startswith("| ") and not line.endswith("| Action |")]
    assert listed == rows_of_the_table()


def test_no_slip_of_ctrl_or_shift_turns_another_key_into_submit_or_approve():
    plain_keys = {True: set(), False: set()}
    for keys, text in (row.strip("| ").split(" | ") for row in rows_of_the_table()):
        plain_keys[text.startswith(("Submit", "Approve"))].update(key.split("+")[-1] for key in keys.split(" or "))
    assert plain_keys[True] and not plain_keys[True] & plain_keys[False]
