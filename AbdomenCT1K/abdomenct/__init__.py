"""Build and test abdominal CT organ segmentation. docs/python.md describes the API.

Type checkers and editors follow the imports below. At run time each is made on first use, because Slicer loads this
package without torch, and ``abdomenct --help`` must be instant.
"""

import importlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

__version__ = "0.8.0"

# The folder of what Slicer's light engine adds to Slicer's Python, whose launcher would put it last on PYTHONPATH.
LIGHT_ENGINE_VARIABLE = "ABDOMENCT_LIGHT_ENGINE"
if os.environ.get(LIGHT_ENGINE_VARIABLE):
    sys.path.insert(0, os.environ[LIGHT_ENGINE_VARIABLE])

# Read as torch loads. Its threads would spin while they wait for one that another program has pushed off its core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

if TYPE_CHECKING:
    from abdomenct.benchmarks.comparison import compare_benchmarks as compare_benchmarks
    from abdomenct.benchmarks.exporting import export_benchmark as export_benchmark
    from abdomenct.benchmarks.hard_cases import build_test_set as build_test_set
    from abdomenct.benchmarks.record import read_run as read_run
    from abdomenct.benchmarks.run import run_benchmark as run_benchmark
    from abdomenct.converting.convert import convert as convert
    from abdomenct.core.errors import AbdomenCTError as AbdomenCTError
    from abdomenct.core.errors import AbdomenCTWarning as AbdomenCTWarning
    from abdomenct.core.errors import UsageError as UsageError
    from abdomenct.core.evaluation.images import score as score
    from abdomenct.core.evaluation.plan import Method as Method
    from abdomenct.core.files import read_labels as read_labels
    from abdomenct.core.files import read_scan as read_scan
    from abdomenct.core.files import write_labels as write_labels
    from abdomenct.core.progress import Progress as Progress
    from abdomenct.core.scheme import load_scheme as load_scheme
    from abdomenct.core.volume import Volume as Volume
    from abdomenct.correction.clicks.corrector import Corrector as Corrector
    from abdomenct.correction.completion.completer import Completer as Completer
    from abdomenct.correction.completion.sparse import make_sparse as make_sparse
    from abdomenct.correction.correct import correct as correct
    from abdomenct.correction.refine import refine as refine
    from abdomenct.describing.describe import describe_project as describe_project
    from abdomenct.evaluating.agreement import rater_agreement as rater_agreement
    from abdomenct.evaluating.evaluate import evaluate as evaluate
    from abdomenct.improving.chart import chart_project as chart_project
    from abdomenct.improving.improve import improve_model as improve_model
    from abdomenct.improving.status import project_model as project_model
    from abdomenct.improving.status import stop_improving as stop_improving
    from abdomenct.improving.switching import accept_model as accept_model
    from abdomenct.improving.switching import revert_model as revert_model
    from abdomenct.improving.switching import set_project_model as set_project_model
    from abdomenct.inference.demo import demo as demo
    from abdomenct.inference.doctor import doctor as doctor
    from abdomenct.inference.draft_project import draft_project as draft_project
    from abdomenct.inference.loading import unload_models as unload_models
    from abdomenct.inference.predict import predict as predict
    from abdomenct.inference.segment import segment as segment
    from abdomenct.models.loading import add_model as add_model
    from abdomenct.models.loading import download_model as download_model
    from abdomenct.models.store import list_models as list_models
    from abdomenct.models.store import remove_model as remove_model
    from abdomenct.project.adding import Source as Source
    from abdomenct.project.adding import add_cases as add_cases
    from abdomenct.project.adding import init_project as init_project
    from abdomenct.project.assigning import assign_cases as assign_cases
    from abdomenct.project.assigning import unassign_cases as unassign_cases
    from abdomenct.project.changing_scheme import change_scheme as change_scheme
    from abdomenct.project.checking import check_project as check_project
    from abdomenct.project.consensus import make_consensus as make_consensus
    from abdomenct.project.excluding import exclude_cases as exclude_cases
    from abdomenct.project.excluding import include_cases as include_cases
    from abdomenct.project.exporting import export_project as export_project
    from abdomenct.project.notes import add_note as add_note
    from abdomenct.project.notes import list_notes as list_notes
    from abdomenct.project.notes import remove_note as remove_note
    from abdomenct.project.project import open_project as open_project
    from abdomenct.project.protocol import project_protocol as project_protocol
    from abdomenct.project.repairing import repair_project as repair_project
    from abdomenct.project.status import project_status as project_status
    from abdomenct.screening.places.run import find_places as find_places
    from abdomenct.screening.run import screen as screen
    from abdomenct.training.clicks.run import train_clicks as train_clicks
    from abdomenct.training.train import train as train
    from abdomenct.training.validation_report import read_validation as read_validation
else:
    # Read from this file, as Scientific Python's lazy loader reads a stub, so that there is one list of public names.
    _IMPORTS = re.findall(r"from (abdomenct\S+) import \(?\s*(\w+) as", Path(__file__).read_text(encoding="utf-8"))
    _MODULE_OF = {name: module for module, name in _IMPORTS}
    __all__ = list(_MODULE_OF)

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'abdomenct' has no attribute '{name}'")
        return getattr(importlib.import_module(_MODULE_OF[name]), name)

    def __dir__():
        """For completion in a shell or a notebook."""
        return [*globals(), *__all__]
