"""Scoring a folder of predictions against a folder of references."""

from functools import partial
from pathlib import Path

from abdomenct.core.errors import AbdomenCTError
from abdomenct.core.evaluation.plan import Plan, plan_evaluation
from abdomenct.core.evaluation.run import SCORES_FILE, run_evaluation
from abdomenct.core.evaluation.scoring import read_reference
from abdomenct.core.evaluation.tables import read_scores
from abdomenct.core.files import read_scan
from abdomenct.core.progress import MUTED, Progress
from abdomenct.reports.requests import EvaluateRequest
from AbdomenCT1KBenchmarkLib.logic.compared_case import CaseFiles
from AbdomenCT1KBenchmarkLib.logic.results import Results
from AbdomenCT1KLib.logic.engine import Engine
from AbdomenCT1KLib.logic.error_reporting import reported_to
from AbdomenCT1KLib.logic.work import AsyncJob, ThreadJob

_NOT_OF_THE_PLAN = ("output", "flare21", "report", "workers", "overwrite")


def start_evaluation(request: EvaluateRequest, engine: Engine) -> AsyncJob:
    """Scoring needs no engine; without one it writes no report."""
    return engine.start(*request.arguments) if engine.is_set_up else ThreadJob(partial(_score, request))


def has_scored(job: AsyncJob) -> bool:
    """It may have, and yet have failed for some case."""
    return any("scores" in result for result in job.results)


def evaluation_results(request: EvaluateRequest, caveats: list[str]) -> Results:
    folder, plan = Path(request.output), _plan(request, MUTED)
    ((name, predictions),) = plan.methods.items()

    def files(case: str) -> CaseFiles:
        path = plan.scans.get(case)
        notes = [] if path else [f"There is no scan for {case}; choose the folder of scans to see it."]
        scan = None
        with reported_to(notes.append):  # As in the report, an unusable scan costs only the picture.
            scan = read_scan(path) if path else None
        return CaseFiles(predictions, read_reference(plan, case)[0], scan, path, notes)

    scores = {name: read_scores(folder / SCORES_FILE)}
    return Results(folder, scores, {name: caveats}, lambda _name, case: partial(files, case))


def _plan(request: EvaluateRequest, progress: Progress) -> Plan:
    keywords = {name: value for name, value in request.keywords.items() if name not in _NOT_OF_THE_PLAN}
    return plan_evaluation(**keywords, progress=progress)


def _score(request: EvaluateRequest, progress: Progress) -> None:
    folder, plan = Path(request.output), _plan(request, progress)
    problems = run_evaluation(
        plan, folder, flare21=request.flare21, overwrite=request.overwrite, workers=request.workers, progress=progress
    ).problems
    progress.result(f"Wrote {folder / SCORES_FILE}, with summary.csv beside it.", scores=str(folder / SCORES_FILE))
    if problems:
        raise AbdomenCTError(f"Some cases could not be scored; see {folder / 'problems.csv'}.")
