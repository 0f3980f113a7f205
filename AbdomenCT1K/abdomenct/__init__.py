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
    "Source": "core.project.adding",
    "init_project": "core.project.adding",
    "add_cases": "core.project.adding",
    "open_project": "core.project.project",
    "check_project": "core.project.checking",
    "repair_project": "core.project.repairing",
    "project_status": "core.project.status",
    "export_project": "core.project.exporting",
    "draft_project": "learning.project_drafting",
    "Method": "core.evaluation.plan",
    "list_models": "core.models.store",
    "remove_model": "core.models.store",
    "add_model": "learning.models",
    "download_model": "learning.models",
    "segment": "learning.segmenting",
    "refine": "learning.refining",
    "Completer": "core.completion.completer",
    "make_sparse": "core.completion.sparse",
    "screen": "learning.screening.screen",
    "train": "learning.training",
    "evaluate": "learning.evaluating",
    "run_benchmark": "learning.benchmarks.benchmarking",
    "compare_benchmarks": "learning.benchmarks.comparing",
    "build_test_set": "core.benchmarks.hard_cases",
    "read_run": "core.benchmarks.record",
    "demo": "learning.demo",
    "doctor": "learning.doctor",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'abdomenct' has no attribute '{name}'")
    return getattr(importlib.import_module(f"abdomenct.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    """For completion in a shell or a notebook."""
    return [*globals(), *__all__]
