"""A finding, which is one label's score with its reason and place, and findings.csv."""

from dataclasses import dataclass

from abdomenct.core.files.spreadsheet import csv_text
from abdomenct.core.scheme import Organ
from abdomenct.screening.features import PointRas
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
    place_ras: PointRas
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
    return csv_text(_HEADINGS, map(_row, findings))


def _row(finding: Finding) -> list[object]:
    cells = vars(finding) | dict(zip("ijk", finding.voxel_ijk, strict=True))
    cells |= {"organ": finding.organ.name, "reason": finding.reason}
    return [cells[heading] for heading in _HEADINGS]
