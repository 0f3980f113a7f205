"""The commands that the README and the docs give."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_CODE = re.compile(r"^ *```(?P<language>\w*)\n(?P<block>.*?)^ *```|`(?P<span>[^`]+)`", re.MULTILINE | re.DOTALL)
_PROGRAMS = ("abdomenct", "make", "python", "pytest", "pip", "cmake", "ctest", "git", "Slicer", "xvfb-run")


@dataclass(frozen=True)
class Command:
    page: str
    line: int
    text: str
    is_python: bool = False
    is_in_a_sentence: bool = False  # There it may be only a command's name.

    @property
    def words(self):
        """Of a Python example, its quoted texts."""
        return re.findall(r'"([^"]+)"', self.text) if self.is_python else shlex.split(self.text, comments=True)

    def __str__(self):
        return f"{self.page}:{self.line}"


def pages():
    return [
        ROOT / "README.md",
        *sorted(ROOT.glob("docs/*.md")),
        *sorted(ROOT.glob("AbdomenCT1K/abdomenct/models/*/README.md")),
    ]


def commands_of(page):
    """In their order. A block of another language than the shell's or Python, such as ``text``, holds none."""
    text, name = page.read_text(encoding="utf-8"), page.relative_to(ROOT).as_posix()
    for code in _CODE.finditer(text):
        line = text.count("\n", 0, code.start()) + 1
        if code["span"]:
            program, *arguments = code["span"].split() or [""]
            if program in _PROGRAMS and arguments:
                yield Command(name, line, " ".join([program, *arguments]), is_in_a_sentence=True)
        elif code["language"] == "python":
            yield Command(name, line, textwrap.dedent(code["block"]), is_python=True)
        elif code["language"] in ("", "sh", "bash"):
            for it in re.finditer(r"^ *([^#\s](?:\\\n|.)*)", code["block"], re.MULTILINE):
                yield Command(name, line + 1 + code["block"].count("\n", 0, it.start()), it[1].replace("\\\n", ""))


def parsers_by_command(parser, words=()):
    """Each parser that does work, by its words after ``abdomenct``."""
    if parser._subparsers is None:
        return {" ".join(words): parser}
    (choice,) = parser._subparsers._group_actions
    groups = (parsers_by_command(it, (*words, name)) for name, it in choice.choices.items())
    return {command: it for group in groups for command, it in group.items()}


def is_only_a_name(command, parser):
    """As in "the options are those of `abdomenct train`"."""
    program, *words = command.words if command.is_in_a_sentence else [""]
    named = [it for name, it in parsers_by_command(parser).items() if name.split()[: len(words)] == words]
    return program == "abdomenct" and (len(named) > 1 or any(action.required for it in named for action in it._actions))
