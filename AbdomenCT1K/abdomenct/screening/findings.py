"""A finding, and the table of them."""

from dataclasses import dataclass

from abdomenct.core.files.spreadsheet import csv_text
from abdomenct.core.scheme import Organ
from abdomenct.screening.features import Place
from abdomenct.screening.ranking import SUSPECT_SCORE

TRAINED_ON, SAME_PATIENT, OWN_DRAFT = "trained on this scan", "trained on this patient", "drafted this label"
_HEADINGS = ("case", "organ", "score", "reason", "slice", "dsc", "nsd", "kind", "i", "j", "k", "seen_by_model")


@dataclass(frozen=True)
class Finding:
    case: str
    organ: Organ
    score: float  # From 0 to 1.
    kind: str
    cause: str
    slice: int  # From 0, along the scan file's axial axis.
    voxel_ijk: tuple[int, int, int]
    place_ras: Place
    dsc: float | None
    nsd: float | None
    seen_by_model: str
    revision: int
    label_digest: str
    is_marked_right: bool

    @property
    def is_suspect(self) -> bool:
        return self.score >= SUSPECT_SCORE and not self.is_marked_right

    @property
    def reason(self) -> str:
        caveat = f" The model {self.seen_by_model}, so its agreement proves nothing." if self.seen_by_model else ""
        return self.cause + caveat


def findings_csv(findings: list[Finding]) -> str:
    rows = (
        (
            it.case,
            it.organ.name,
            it.score,
            it.reason,
            it.slice,
            it.dsc,
            it.nsd,
            it.kind,
            *it.voxel_ijk,
            it.seen_by_model,
        )
        for it in findings
    )
    return csv_text(_HEADINGS, rows)
