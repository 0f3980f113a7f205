"""The engine's real messages, as a panel puts them."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import abdomenct
from abdomenct.core.errors import AbdomenCTError, FullEngineError, describe
from abdomenct.inference.orientation import WrongOrientationError
from abdomenct.models.loading import download_model
from abdomenct.project.damage import Fault
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.failures import Cause, Failure, in_panel_words
from support.noise import noise_scan

SHELL = re.compile(r"Errno|'abdomenct |'pip |'uv |(?<![\w-])--[a-z]")


def message_of(work):
    with pytest.raises(AbdomenCTError) as raised:
        work()
    return describe(raised.value)


@pytest.mark.parametrize(("name", "role"), [("totalsegmentator", "model"), ("totalsegmentator-6mm", "locator")])
def test_a_failed_download_is_one_sentence_and_the_details_hold_the_address(monkeypatch, tmp_path, name, role):
    monkeypatch.setenv("ABDOMENCT_HOME", str(tmp_path))
    monkeypatch.setenv("ABDOMENCT_MIRROR", (tmp_path / "absent").as_uri())
    failure = Failure.of([message_of(lambda: download_model(name))])
    assert (failure.sentence, failure.cause) == (f"The {role} {name} could not be downloaded.", Cause.DOWNLOAD)
    assert "https://github.com/" in failure.details


def test_each_cause_with_buttons_is_known_by_the_engines_own_message():
    known = {
        Cause.NO_ENGINE: message_of(Engine("", {}).command),
        Cause.LIGHT_ENGINE: describe(FullEngineError.of("A GPU")),
        Cause.ORIENTATION: describe(WrongOrientationError(noise_scan(), np.diag([-1, 1, 1]))),
    }
    for cause, message in known.items():
        for prefix in ("", "hcc_007: "):
            failure = Failure.of([prefix + message])
            assert (failure.cause, failure.sentence) == (
                cause,
                prefix + re.split("; |, with PyTorch", message)[0] + ".",
            )


def test_a_remedy_that_needs_a_shell_is_replaced_or_left_out_and_the_rest_stays():
    damaged = str(Fault(Path("labels.nii.gz"), "is missing"))
    assert in_panel_words(damaged).endswith(
        "; let any syncing finish, restore the case from a backup, or press Repair."
    )
    message = "a.nii was made by another model; choose another output, or give --overwrite. Your work is kept."
    assert in_panel_words(message) == "a.nii was made by another model; choose another output. Your work is kept."
    assert in_panel_words("No route ([Errno -3] Unknown name).") == "No route (Unknown name)."


def test_no_message_in_the_engine_brings_a_command_or_an_option_into_a_panel():
    messages = []
    for path in Path(abdomenct.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call) and node.exc.args:
                parts = getattr(node.exc.args[0], "values", node.exc.args[:1])
                messages.append("".join(str(part.value) if isinstance(part, ast.Constant) else "x" for part in parts))
    assert sum(bool(SHELL.search(message)) for message in messages) > 40
    for message in messages:
        sentence = Failure.of([message]).sentence
        assert sentence, message
        assert not SHELL.search(sentence), message


def test_a_long_message_is_cut_at_a_sentence_and_nothing_is_lost():
    first = "/mnt/radiology/research/abdomen/2027/hcc_007/scan.nii.gz is cut short; copy it again. " + "More. " * 50
    failure = Failure.of([first, "A second."])
    assert (failure.sentence, failure.more) == ("…/hcc_007/scan.nii.gz is cut short; copy it again.", 1)
    assert failure.details == f"{first}\nA second."
    assert Failure.of(["No CT is chosen; choose one."]).details == ""
