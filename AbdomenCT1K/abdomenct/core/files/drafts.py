"""Label files that a model wrote, told apart from those that a person has worked on.

The stamp in a draft's header names what it was made from and what its voxels were. Being in the file, it is written
in the same atomic step.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.files import read_stamped_labels, read_volume, write_labels
from abdomenct.core.files.cases import volume_ending
from abdomenct.core.files.dicom import files_of_scan
from abdomenct.core.scheme import LabelScheme
from abdomenct.core.volume import Volume

_MARK = "abdomenct-draft"
_DIGITS = 24
_MODEL_DIGITS = 8


@dataclass(frozen=True)
class Draft:
    labels: Volume
    origin: str

    def shares_models_with(self, origin: str) -> bool:
        return self.origin[:_MODEL_DIGITS] == origin[:_MODEL_DIGITS]


def draft_origin(scan_path: Path, model_fingerprints: list[str]) -> str:
    """Changes when the scan's files or the models do."""
    models = hashlib.sha256(" ".join(model_fingerprints).encode()).hexdigest()[:_MODEL_DIGITS]
    digest = hashlib.sha256()
    for path in files_of_scan(scan_path):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    if volume_ending(scan_path) in (".nhdr", ".mhd"):  # These keep their voxels in another file.
        digest.update(read_volume(scan_path).fingerprint().encode())
    return (models + digest.hexdigest())[:_DIGITS]


def write_draft(path: Path, draft: Draft, scheme: LabelScheme) -> None:
    write_labels(path, draft.labels, scheme, _stamp(draft))


def read_untouched_draft(path: Path, scheme: LabelScheme) -> Draft | None:
    """None if the file was edited since, or is anything else."""
    try:
        labels, stamp = read_stamped_labels(path, scheme)
    except AbdomenCTError:
        return None
    draft = Draft(labels, stamp.removeprefix(f"{_MARK} ")[:_DIGITS])
    return draft if stamp == _stamp(draft) else None


def replaceable_draft(path: Path, scheme: LabelScheme, overwrite: bool) -> Draft | None:
    """The draft that is at ``path``, if any. Anything else there could be someone's drawing, and is an error."""
    if overwrite or not path.exists():
        return None
    if draft := read_untouched_draft(path, scheme):
        return draft
    raise AbdomenCTError(
        f"{path} was edited or made elsewhere, so it is kept; choose another output, or give --overwrite."
    )


def _stamp(draft: Draft) -> str:
    return f"{_MARK} {draft.origin} {hashlib.sha256(draft.labels.voxels_kji.tobytes()).hexdigest()[:_DIGITS]}"
