"""The uncertainty of each case's newest draft. Work goes on without it.

It lies outside the case's folder, where earlier releases would take it for damage.
"""

from contextlib import suppress
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files.uncertainty import Uncertainty, read_uncertainty, write_uncertainty
from abdomenct.project.project import Case


def keep_uncertainty(case: Case, uncertainty: Uncertainty) -> None:
    with suppress(AbdomenCTError, OSError):
        _path(case).parent.mkdir(exist_ok=True)  # Without parents: they would rebuild a vanished share locally.
        write_uncertainty(_path(case), uncertainty)


def kept_uncertainty(case: Case) -> Uncertainty | None:
    with suppress(AbdomenCTError, OSError):
        return read_uncertainty(_path(case))
    return None


def _path(case: Case) -> Path:
    return case.project.folder / "uncertainty" / f"{case.name}.npz"
