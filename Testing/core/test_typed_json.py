"""Whatever is wrong in a stored file, the message speaks of the file and not of Python."""

import json
import re
import shutil
from typing import Literal

import pytest

from abdomenct import AbdomenCTError, load_scheme, open_project
from abdomenct.core.typed_json import FieldError, from_json
from abdomenct.models.model import open_model
from abdomenct.models.store import model_folder

PYTHON = re.compile(r"__init__|argument|Error|NoneType|'(int|str|list|dict|float|bool)'|codec|\w\(\)")
SCHEME = {"name": "mine", "organs": [{"value": 1, "name": "liver", "colour_rgb": [1, 2, 3], "synonyms": ["hepar"]}]}


def spoilt(content, depth=5):
    """Copies with one value of another type, one field missing, or one field too many."""
    yield from (None, 1.5, "text", [], [[]], {})
    if isinstance(content, dict) and depth:
        yield content | {"surprise": 1}
        for key, value in content.items():
            yield {other: kept for other, kept in content.items() if other != key}
            yield from (content | {key: changed} for changed in spoilt(value, depth - 1))
    elif isinstance(content, list) and content and depth:
        yield from ([changed, *content[1:]] for changed in spoilt(content[0], depth - 1))


def assert_refusals_are_plain(path, content, read):
    messages = set()
    for stored in (
        *(json.dumps(changed).encode() for changed in spoilt(content)),
        b'{"a": "\xe4"}',
        b"{",
        b"[" * 10**5,
    ):
        path.write_bytes(stored)
        try:
            read()
        except AbdomenCTError as error:
            messages.add(str(error).replace(str(path.parent), "FOLDER"))
    assert len(messages) > 5
    assert not [message for message in messages if PYTHON.search(message) or "FOLDER" not in message]


def test_a_scheme(tmp_path):
    assert_refusals_are_plain(tmp_path / "a.json", SCHEME, lambda: load_scheme(tmp_path / "a.json"))


def test_a_project(tmp_path):
    content = {"format_version": 1, "id": "a", "scheme": SCHEME}
    assert_refusals_are_plain(tmp_path / "project.json", content, lambda: open_project(tmp_path))


@pytest.mark.parametrize("name", ["abdomenct-model.json", "plans.json", "dataset.json"])
def test_a_model(tmp_path, name):
    for path in model_folder("starter").glob("*.json"):
        shutil.copyfile(path, tmp_path / path.name)
    content = json.loads((tmp_path / name).read_bytes())
    assert_refusals_are_plain(tmp_path / name, content, lambda: open_model("mine", tmp_path))


@pytest.mark.parametrize(
    ("kind", "stored", "expected"),
    [(int | str, "a", "a"), (float | None, None, None), (Literal["a"] | None, "a", "a"), (tuple[int, ...], [1], (1,))],
)
def test_unions_and_tuples(kind, stored, expected):
    assert from_json(kind, stored) == expected
    with pytest.raises(FieldError):
        from_json(kind, [[]])
