"""A job's temporary folder. It may hold a copy of a scan, so it must not outlast even a Slicer that crashes."""

import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from abdomenct.jobs.parent_watchdog import GRACE_S
from abdomenct.jobs.process import ChildProcess

SCAN_FILE = "scan.nii"
_PREFIX = "abdomenct-job-"  # Not the demo's folder, which a user may have put there.
_ABANDONED_AFTER_S = 24 * 3600  # The engine reads its scan as soon as it starts.
# Its input ends when Slicer does. Windows removes no file until the engine, which is ending too, has closed it.
_GUARD = f"""
import os, shutil, sys, time
sys.stdin.buffer.read()
for wait_s in 0, {2 * GRACE_S}:
    if os.path.exists(sys.argv[1]):
        time.sleep(wait_s)
        shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


class Scratch:
    def __init__(self) -> None:
        _remove_abandoned_scans()
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self._guard: ChildProcess | None = None

    def guard(self, python: str, environment: Mapping[str, str]) -> None:
        """Starts a process that removes the folder if this one dies."""
        # Not -I, under which Slicer's Python cannot find its standard library.
        self._guard = ChildProcess([python, "-P", "-S", "-c", _GUARD, self.folder], environment, ends_with_parent=True)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        if self._guard:
            self._guard.communicate()


def _remove_abandoned_scans() -> None:
    """A power cut ends the guard too."""
    for scan in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{SCAN_FILE}"):
        with suppress(OSError):
            if time.time() - scan.stat().st_mtime > _ABANDONED_AFTER_S:
                scan.unlink()
