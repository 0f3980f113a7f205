"""The engine's plain types and helpers that panels show or catch."""

from abdomenct.core.drawing import OverlapError, UnknownSegmentError
from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.scheme import DEFAULT_SCHEME, Organ
from abdomenct.project.changes import revisions_to_compare
from abdomenct.project.project import current_person
from abdomenct.project.revisions import Origin, Revision, State
from abdomenct.project.worklist import View
from abdomenct.screening.findings import Finding
from abdomenct.screening.screening import FIVE_FOLD, REPORT_FILE
from abdomenct.training.presets import PRESETS

DEVICES = ("auto", "cpu", "cuda", "mps")

__all__ = [
    "DEFAULT_SCHEME",
    "DEVICES",
    "FIVE_FOLD",
    "PRESETS",
    "REPORT_FILE",
    "AbdomenCTError",
    "Finding",
    "Organ",
    "Origin",
    "OverlapError",
    "Revision",
    "State",
    "UnknownSegmentError",
    "View",
    "current_person",
    "revisions_to_compare",
]
