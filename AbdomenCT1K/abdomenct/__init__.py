"""Build and test abdominal CT organ segmentation.

Each operation of the ``abdomenct`` command is a function here. They are imported on first use, because Slicer loads
this package without torch.
"""

import importlib
from typing import Any

__version__ = "0.4.0"

_MODULE_OF = {
    "AbdomenCTError": "core.errors",
    "AbdomenCTWarning": "core.errors",
    "UsageError": "core.errors",
    "Progress": "core.progress",
    "Volume": "core.volume",
    "load_scheme": "core.scheme",
    "read_scan": "core.files",
    "read_labels": "core.files",
    "write_labels": "core.files",
    "Source": "project.adding",
    "init_project": "project.adding",
    "add_cases": "project.adding",
    "open_project": "project.project",
    "check_project": "project.checking",
    "repair_project": "project.repairing",
    "project_status": "project.status",
    "export_project": "project.exporting",
    "draft_project": "inference.draft_project",
    "Method": "core.evaluation.plan",
    "list_models": "models.store",
    "remove_model": "models.store",
    "add_model": "models.loading",
    "download_model": "models.loading",
    "segment": "inference.segment",
    "refine": "correction.refine",
    "Completer": "correction.completion.completer",
    "make_sparse": "correction.completion.sparse",
    "screen": "screening.run",
    "train": "training.train",
    "evaluate": "reports.evaluate",
    "run_benchmark": "benchmarks.run",
    "compare_benchmarks": "benchmarks.comparison",
    "build_test_set": "benchmarks.hard_cases",
    "read_run": "benchmarks.record",
    "demo": "inference.demo",
    "doctor": "inference.doctor",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'abdomenct' has no attribute '{name}'")
    return getattr(importlib.import_module(f"abdomenct.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    """For completion in a shell or a notebook."""
    return [*globals(), *__all__]
