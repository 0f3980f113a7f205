"""The manual against the parser. run_commands.py, beside this file, runs its commands."""

import argparse
import re

import pytest

import abdomenct
from abdomenct.cli.main import build_parser
from support.manual import ROOT, commands_of, is_only_a_name, pages, parsers_by_command

PARSER = build_parser()
PARSERS = parsers_by_command(PARSER)
REFERENCE = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
EXECUTION = " [--device DEVICE] [--jobs N] [--slurm [KEY=VALUE ...]]"


def synopsis(command):
    formatter, parts = argparse.HelpFormatter(""), ["abdomenct", command]
    actions = [it for it in PARSERS[command]._actions if it.dest not in ("help", "progress")]
    for action in sorted(actions, key=lambda it: (bool(it.option_strings), not it.required)):
        value = formatter._format_args(action, action.dest.upper()) if action.nargs != 0 else ""
        value = "DEVICE" if action.dest == "device" else re.sub("[{}]", "", value)
        text = " ".join([*action.option_strings[:1], value.replace(",", "|") if action.choices else value]).strip()
        parts.append(text if action.required or not action.option_strings else f"[{text}]")
    return " ".join(parts).replace(EXECUTION, " [EXECUTION]")


def test_the_reference_has_every_command_with_exactly_its_options():
    blocks = "".join(re.findall(r"```text\n(.*?)```", REFERENCE, re.DOTALL))
    written = [" ".join(it.split()) for it in re.split(r"\n(?! )", blocks.strip())]
    assert sorted(written) == sorted(map(synopsis, PARSERS))


def test_the_reference_names_all_that_python_offers():
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    assert [name for name in abdomenct.__all__ if f"`{name}`" not in page] == []


@pytest.mark.parametrize(("group", "listed"), [((), "segment a scan"), (("project",), "make a project")])
def test_the_name_alone_lists_what_there_is(run, group, listed):
    status, _, err = run(*group)
    assert status == 2 and listed in err


def test_every_argument_has_its_help():
    unexplained = [(name, it.dest) for name, parser in PARSERS.items() for it in parser._actions if not it.help]
    assert unexplained == []


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_pages_commands_parse_and_its_links_lead_somewhere(page):
    for command in commands_of(page):
        if command.is_python:
            compile(command.text, str(command), "exec")
            assert set(re.findall(r"\babdomenct\.(\w+)\(", command.text)) <= set(abdomenct.__all__), command
        elif command.words[0] == "abdomenct" and not is_only_a_name(command, PARSER):
            try:
                PARSER.parse_args(command.words[1:])
            except SystemExit as stop:
                assert not stop.code, f"{command}: {command.text}"
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], (path, anchor)


def test_commands_are_found_in_blocks_and_sentences(tmp_path, monkeypatch):
    monkeypatch.setattr("support.manual.ROOT", tmp_path)
    (page := tmp_path / "page.md").write_text(
        "```\n# no\nmake \\\n demo  # why\n```\n```toml\nmake = 1\n```\n"
        "See `abdomenct train`, `abdomenct`, `abdomenct models\nlist` and `abdomenct trian`.\n"
    )
    assert [(it.line, it.words, is_only_a_name(it, PARSER)) for it in commands_of(page)] == [
        (3, ["make", "demo"], False),
        (9, ["abdomenct", "train"], True),
        (9, ["abdomenct", "models", "list"], False),
        (10, ["abdomenct", "trian"], False),
    ]
