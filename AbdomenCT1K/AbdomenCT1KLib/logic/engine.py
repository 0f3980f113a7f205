"""The Python environment that runs the networks, apart from Slicer's own."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.home import home_folder
from AbdomenCT1KLib.logic.job import Command, ProcessJob
from AbdomenCT1KLib.logic.resident import PACKAGE_PARENT, Purpose, Resident, resident_for


@dataclass(frozen=True)
class Engine:
    """``environment`` must be free of Slicer's paths, which break another Python: see ``startupEnvironment``."""

    python: str
    environment: Mapping[str, str]

    @property
    def is_set_up(self) -> bool:
        return Path(self.python).is_file()

    def run_by(self, person: str) -> "Engine":
        """One that records this name in a project, and not the computer's login."""
        return replace(self, environment={**self.environment, "ABDOMENCT_USER": person})

    def command(self, *arguments: str) -> Command:
        if not self.is_set_up:
            cause = f"The engine's Python is not at {self.python}" if self.python else "The engine is not set up"
            raise AbdomenCTError(f"{cause}; press 'Set up engine', or choose an existing Python.")
        # The extension's own copy of the package runs, so the two can never be of different releases.
        settings = {"PYTHONPATH": str(PACKAGE_PARENT), "PYTHONUTF8": "1"}
        environment = {name: value for name, value in self.environment.items() if name != "PYTHONHOME"} | settings
        if "ABDOMENCT_HOME" in os.environ:
            environment["ABDOMENCT_HOME"] = str(home_folder().absolute())
        python = str(Path(self.python).absolute())  # Not resolved: a virtual environment's Python is a link.
        return Command(
            [python, "-m", "abdomenct", *arguments, "--progress", "json"], environment, ends_with_parent=True
        )

    def resident(self, purpose: Purpose) -> Resident:
        command = self.command()
        return resident_for(purpose, command.arguments[0], command.environment)

    def start(self, *arguments: str) -> ProcessJob:
        command = self.command(*arguments)  # It may raise, and a job that never starts would leave its folder.
        return ProcessJob().start([command])


def shell_line(arguments: Sequence[str]) -> str:
    """An engine command as a person would type it."""
    return " ".join(map(_windows_word if sys.platform == "win32" else shlex.quote, ["abdomenct", *arguments]))


def _windows_word(word: str) -> str:
    """Python's own quoting is for programs. It leaves the & of a folder named R&D to the shell."""
    if re.fullmatch(r"[\w.:/\\=-]+", word):
        return word
    return '"' + subprocess.list2cmdline([" " + word])[2:]  # The space makes it quote.
