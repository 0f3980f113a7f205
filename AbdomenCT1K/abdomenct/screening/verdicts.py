"""A reviewer's verdict that a label is right. It is kept with the case, and holds for exactly those voxels."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path

from abdomenct.core.files.records import read_record, write_record
from abdomenct.core.patches import Patch, patch_of
from abdomenct.core.scheme import Organ
from abdomenct.core.volume import Array
from abdomenct.project.damage import VERDICT_FORMAT_VERSION, VERDICTS
from abdomenct.project.project import Case


def label_digest(mask_ras_kji: Array) -> str:
    return patch_digest(patch_of(mask_ras_kji))


def patch_digest(patch: Patch | None) -> str:
    """Of a label in RAS voxel order, trimmed to its box."""
    return (patch.digest() if patch else hashlib.sha256().digest()).hex()[:24]


def mark_right(case: Case, organ: Organ, digest: str, person: str) -> None:
    path = _path(case, organ, digest)
    path.parent.mkdir(exist_ok=True)  # Without parents: they would rebuild a vanished share on the local disk.
    time = datetime.now(UTC).isoformat(timespec="seconds")
    write_record(path, VERDICT_FORMAT_VERSION, {"organ": organ.name, "author": person, "time": time})


def unmark_right(case: Case, organ: Organ, digest: str) -> None:
    case.folder.stat()  # On a share that has vanished, the verdict would only seem to be gone.
    _path(case, organ, digest).unlink(missing_ok=True)


def is_marked_right(case: Case, organ: Organ, digest: str) -> bool:
    try:
        read_record(_path(case, organ, digest), VERDICT_FORMAT_VERSION)
    except FileNotFoundError:
        return False
    return True


def _path(case: Case, organ: Organ, digest: str) -> Path:
    return case.folder / VERDICTS / f"{case.project.schemes.lasting_name(organ)}-{digest}.json"
