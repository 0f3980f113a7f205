"""Each command's request against its Python function, its command line and its handler."""

import inspect
import io
import sys
from collections.abc import Mapping, Sequence
from dataclasses import MISSING
from pathlib import Path

import pytest

import abdomenct
from abdomenct.cli.main import HANDLERS, build_parser
from abdomenct.cli.printers import TextPrinter
from abdomenct.core.progress import MUTED, Progress
from abdomenct.inference.requests import SegmentRequest

KINDS = {next(iter(handler.__annotations__.values())): handler for handler in HANDLERS}
EVERY_COMMAND = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.command)


def unusual(field):
    """A value that is not the default."""
    if bool in field.types:
        return not field.default
    if field.option.choices:
        value = next(choice for choice in field.option.choices if choice != field.default)
    else:
        value = 7 if int in field.types else 2.5 if float in field.types else f"{field.name} é,x"
    return {"key": value} if Mapping in field.types else [value] if Sequence in field.types else value


def filled(kind, only_required=False):
    fields = [field for field in kind._fields() if field.default is MISSING or not only_required]
    return kind(**{field.name: unusual(field) for field in fields})


class CalledError(Exception):
    pass


def call_of(request, monkeypatch):
    """The arguments with which the handler calls the Python function."""
    real = abdomenct.__getattr__

    def spied(name):
        def stop(*arguments, **keywords):
            raise CalledError(inspect.signature(real(name)).bind(*arguments, **keywords))

        return stop if inspect.isfunction(real(name)) else real(name)

    with monkeypatch.context() as patch, pytest.raises(CalledError) as called:
        patch.setattr(abdomenct, "__getattr__", spied)
        KINDS[type(request)](request, MUTED)
    return called.value.args[0]


@EVERY_COMMAND
def test_a_request_becomes_a_command_line_and_comes_back(kind):
    for request in (filled(kind), filled(kind, only_required=True)):
        parsed = build_parser().parse_args([*request.arguments, "--progress", "json"])
        assert parsed.kind.from_parsed(parsed) == request


@EVERY_COMMAND
def test_the_defaults_are_the_functions_and_every_option_reaches_it(kind, monkeypatch):
    plain = filled(kind, only_required=True)
    call = call_of(plain, monkeypatch)
    for name, value in call.arguments.items():
        default = call.signature.parameters[name].default
        assert name == "progress" or default in (value, inspect.Parameter.empty), name
    for field in kind._fields():
        if field.default is not MISSING:
            changed = kind(**vars(plain) | {field.name: unusual(field)})
            assert call_of(changed, monkeypatch).arguments != call.arguments, field.name


def test_only_paths_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("starter", "flare22", "none", "mine"):
        Path(name).mkdir()
    Path("scheme.json").touch()
    names = SegmentRequest("-in", "out", "flare22", model="starter", locator="none")
    assert names.absolute() == SegmentRequest(
        tmp_path / "-in", tmp_path / "out", "flare22", model="starter", locator="none"
    )
    assert SegmentRequest("~scan.nii", "~/out").absolute() == SegmentRequest(
        tmp_path / "~scan.nii", Path.home() / "out"
    )
    paths = SegmentRequest("in", "out", "scheme.json", model="mine").absolute()
    assert (paths.scheme, paths.model, paths.locator) == (tmp_path / "scheme.json", tmp_path / "mine", None)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("benchmark run full p -o r --predictions a=x --predictions a=y", "--predictions has two values for 'a'"),
        ("benchmark run full p -o r --predictions =x", "NAME=DIR"),
        ("models add m --class tumor", "CLASS=ORGAN"),
        ("screen p -o r --checks-only --model starter", "--checks-only runs no model"),
        ("train p -o m --epochs many", "invalid int value: 'many'"),
    ],
)
def test_a_wrong_option_gets_one_sentence(run, words, message):
    status, _, err = run(*words.split())
    assert status == 2 and message in err and err.count("\n") == 1


def test_a_terminal_gets_a_bar_that_makes_way_for_warnings(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("COLUMNS", "60")
    progress = Progress(TextPrinter())
    progress.update("Segmenting {a}", 0.4)
    assert " 40%|" in terminal.getvalue() and terminal.getvalue().rstrip().endswith("Segmenting {a}")
    progress.update("A long message " * 9, 0.5)
    assert len(terminal.getvalue().rpartition("\r")[2]) == 59
    progress.warn("Mind this.")
    assert terminal.getvalue().endswith(" \rWarning: Mind this.\n")
