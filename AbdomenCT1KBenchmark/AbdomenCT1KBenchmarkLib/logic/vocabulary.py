"""The engine's plain types and helpers that this module's panels show."""

from abdomenct.benchmarks.catalogue import BENCHMARKS, PAPER_SETTINGS
from abdomenct.core.evaluation.formatting import HEADINGS, number
from abdomenct.core.evaluation.metrics import PAPER_TOLERANCE_MM
from abdomenct.jobs.run_folder import StepState, StepStatus
from abdomenct.models.store import list_models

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
