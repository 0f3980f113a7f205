"""Who has a case open.

Claims are numbered files, and the highest holds. Making the next number can succeed for only one process, so two
people cannot both take over a dead claim. A claim only spares wasted work: saving is safe without one.
"""

import json
import math
import platform
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.project.damage import names_in

EXPIRY_S = 300
RENEWAL_S = 60


class ClaimedError(AbdomenCTError):
    """Someone else has the case open."""


@dataclass(frozen=True)
class Claim:
    path: Path

    def renew(self) -> bool:
        """False if someone has taken it over."""
        if _newest(self.path.parent) != self.path:
            return False
        self.path.touch()
        return True

    def release(self) -> None:
        # Emptied and not removed, so that the numbers only ever rise. If this fails, the claim expires.
        with suppress(OSError), self.path.open("r+b") as file:
            file.write(b"{}")
            file.truncate()


def take_claim(folder: Path, case_name: str, person: str) -> Claim:
    folder.mkdir(exist_ok=True)
    mine = {"person": person, "computer": platform.node()}
    while True:
        newest = _newest(folder)
        holder = _holder(newest, _share_time_s(folder)) if newest else {}
        if holder and holder != mine:  # One's own claim is what a crash leaves behind.
            raise ClaimedError(f"{holder['person']} has {case_name} open on {holder['computer']}; choose another case.")
        path = folder / f"{int(newest.name) + 1 if newest else 1:08d}"
        with suppress(FileExistsError):
            with path.open("x", encoding="utf-8") as file:
                json.dump(mine, file)
            if _newest(folder) == path:
                if newest:
                    with suppress(OSError):
                        newest.unlink()
                return Claim(path)


def claimed_by(folder: Path) -> str:
    """The person, or nothing."""
    newest = _newest(folder)
    return _holder(newest, time.time()).get("person", "") if newest else ""


def unreleased_by(folder: Path) -> str:
    """Also if the claim has expired: its computer may be asleep, or have crashed with unsaved work."""
    newest = _newest(folder)
    return _holder(newest, -math.inf).get("person", "") if newest else ""


def _newest(folder: Path) -> Path | None:
    try:
        names = [name for name in names_in(folder) if name.isascii() and name.isdecimal() and len(name) == 8]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    return folder / max(names) if names else None


def _holder(path: Path, now_s: float) -> dict[str, str]:
    try:
        if now_s - path.stat().st_mtime > EXPIRY_S:
            return {}
        holder = json.loads(path.read_bytes())
        return {} if holder == {} else {key: str(holder[key]) for key in ("person", "computer")}
    except (FileNotFoundError, KeyError, TypeError, ValueError):  # It is being written this instant, or will expire.
        return {"person": "Someone", "computer": "another computer"}


def _share_time_s(folder: Path) -> float:
    """The clock that stamps the claims, which this computer's may be far from."""
    probe = folder / f".clock-{uuid.uuid4().hex}"
    probe.touch()
    try:
        return probe.stat().st_mtime
    finally:
        probe.unlink()
