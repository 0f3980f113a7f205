"""The engine's plain types and helpers that this module's panels show."""

from abdomenct.core.benchmarks.catalogue import BENCHMARKS, PAPER_SETTINGS
from abdomenct.core.evaluation.formatting import HEADINGS, number
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM
from abdomenct.core.models.store import list_models
from abdomenct.core.runs import StepState, StepStatus

__all__ = [
    "BENCHMARKS",
    "HEADINGS",
    "PAPER_SETTINGS",
    "PAPER_TOLERANCE_MM",
    "StepState",
    "StepStatus",
    "list_models",
    "number",
]
