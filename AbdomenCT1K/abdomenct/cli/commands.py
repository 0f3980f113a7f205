"""A handler for each command. It calls the Python function, shows the result, and says whether all was done."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import abdomenct
from abdomenct.benchmarks.requests import BenchmarkRequest, BuildTestSetRequest, CompareRequest, ExportBenchmarkRequest
from abdomenct.converting.requests import ConvertRequest
from abdomenct.core.progress import Progress
from abdomenct.core.wording import counted
from abdomenct.correction.requests import CorrectRequest, RefineRequest
from abdomenct.describing import requests as describing
from abdomenct.evaluating.requests import EvaluateRequest
from abdomenct.inference.requests import DemoRequest, DoctorRequest, DraftProjectRequest, SegmentRequest
from abdomenct.models.requests import AddModelRequest, DownloadModelRequest, ListModelsRequest, RemoveModelRequest
from abdomenct.project import requests
from abdomenct.project.scheme_request import ChangeSchemeRequest
from abdomenct.screening.requests import PlacesRequest, ScreenRequest
from abdomenct.training.requests import TrainClicksRequest, TrainRequest

if TYPE_CHECKING:
    from abdomenct.benchmarks.record import BenchmarkRun
    from abdomenct.inference.case_result import CaseResult
    from abdomenct.project.adding import Added

_SHOWN_FINDINGS = 10


def demo(request: DemoRequest, progress: Progress) -> bool:
    abdomenct.demo(**request.keywords, progress=progress)
    return True


def doctor(_request: DoctorRequest, progress: Progress) -> bool:
    return all(check.passed for check in abdomenct.doctor(progress))


def segment(request: SegmentRequest, progress: Progress) -> bool:
    results = abdomenct.segment(**request.keywords, progress=progress)
    return results[0].status != "failed" if len(results) == 1 else _summarise_cases(results, progress)


def correct(request: CorrectRequest, progress: Progress) -> bool:
    abdomenct.correct(**request.keywords, progress=progress)
    return True


def refine(request: RefineRequest, progress: Progress) -> bool:
    abdomenct.refine(**request.keywords, progress=progress)
    return True


def convert(request: ConvertRequest, progress: Progress) -> bool:
    converted = abdomenct.convert(**request.keywords, progress=progress)
    for case, path in converted.outputs.items():
        progress.result(f"Wrote {path}.", case=case, output=str(path))
    return not converted.failed


def find_places(request: PlacesRequest, progress: Progress) -> bool:
    places = abdomenct.find_places(**request.keywords, progress=progress)
    for number, place in enumerate(places, 1):
        where = ", ".join(f"{axis} {mm:.0f}" for axis, mm in zip("RAS", place.position_ras, strict=True))
        progress.result(f"{number}. {place.organ}, at {where} mm: {place.reason}", **asdict(place))
    if not places:
        progress.result("Nothing stands out.")
    return True


def train(request: TrainRequest, progress: Progress) -> bool:
    folder = abdomenct.train(**request.keywords, progress=progress)
    progress.result(f"The model is in {folder}, with its loss curve in loss.png.", model=str(folder))
    return True


def train_clicks(request: TrainClicksRequest, progress: Progress) -> bool:
    folder = abdomenct.train_clicks(**request.keywords, progress=progress)
    progress.result(f"The click model is in {folder}.", model=str(folder))
    return True


def screen(request: ScreenRequest, progress: Progress) -> bool:
    result = abdomenct.screen(**request.keywords, progress=progress)
    if not request.dry_run:
        suspect = [finding for finding in result.findings if finding.is_suspect]
        for finding in suspect[:_SHOWN_FINDINGS]:
            place = f"{finding.case}, {finding.organ.name}, slice {finding.slice}"
            progress.result(f"{finding.score:.2f} {place}: {finding.reason}")
        where = f"See findings.csv and report.html in {request.output}."
        progress.result(f"Suspect labels: {len(suspect)} of {len(result.findings)}. {where}", suspect=len(suspect))
    return not result.problems


def evaluate(request: EvaluateRequest, progress: Progress) -> bool:
    # These load numpy, which --help must not.
    from abdomenct.core.evaluation.formatting import HEADINGS, aligned, mean_and_sd
    from abdomenct.core.evaluation.lesion_tables import detection_text
    from abdomenct.core.evaluation.run import REPORT_FILE, SCORES_FILE

    evaluation = abdomenct.evaluate(**request.keywords, progress=progress)
    evaluation.plan.patients.show(progress)
    for method in evaluation.plan.methods:
        rows, summary = [[method, "cases", *HEADINGS.values()]], {}
        for organ in evaluation.organs:
            by_metric = {metric: evaluation.statistics(organ, metric, method) for metric in HEADINGS}
            cells = [
                mean_and_sd(statistics, metric) + (f" (n={statistics.n})" if statistics.undefined else "")
                for metric, statistics in by_metric.items()
            ]
            rows.append([organ, str(by_metric["dsc"].n + by_metric["dsc"].undefined), *cells])
            summary[organ] = {metric: _without_nan(asdict(statistics)) for metric, statistics in by_metric.items()}
        progress.result(aligned(rows), method=method, summary=summary)
        if detections := [row for row in evaluation.detections if row.method == method]:
            progress.result(detection_text(detections), detections=[_without_nan(asdict(row)) for row in detections])
    files = {"scores": SCORES_FILE} | ({"report": REPORT_FILE} if request.report else {})
    paths = {key: str(Path(request.output, name)) for key, name in files.items()}
    progress.result(f"Wrote {' and '.join(paths.values())}.", problems=len(evaluation.problems), **paths)
    return not evaluation.problems


def _without_nan(numbers: dict[str, object]) -> dict[str, object]:
    """JSON has no NaN."""
    return {name: None if isinstance(value, float) and math.isnan(value) else value for name, value in numbers.items()}


def list_models(_request: ListModelsRequest, progress: Progress) -> bool:
    models = abdomenct.list_models()
    width = max(len(model.name) for model in models)
    for model in models:
        state = "installed" if model.installed else f"{model.download_mb} MB download"
        progress.result(f"{model.name:{width}}  {state:15}  {model.description}", **asdict(model))
    return True


def download_model(request: DownloadModelRequest, progress: Progress) -> bool:
    abdomenct.download_model(request.name, progress)
    progress.result(f"{request.name} is installed.", name=request.name)
    return True


def add_model(request: AddModelRequest, progress: Progress) -> bool:
    model = abdomenct.add_model(**request.keywords, progress=progress)
    lines = [f"Added {model.name}, trained in {model.record.orientation}."]
    for organ in model.organs:
        classes = [name for name, target in model.record.class_organs.items() if target == organ.name]
        lines.append(f"  {organ.name}: {', '.join(classes)}")
    if model.unused_classes:
        lines.append(f"  background: {', '.join(model.unused_classes)}")
    progress.result("\n".join(lines), name=model.name)
    return True


def remove_model(request: RemoveModelRequest, progress: Progress) -> bool:
    abdomenct.remove_model(request.name)
    progress.result(f"Removed {request.name}.", name=request.name)
    return True


def init_project(request: requests.InitProjectRequest, progress: Progress) -> bool:
    return _report_added(abdomenct.init_project(request.folder, request.source(), request.scheme, progress), progress)


def add_cases(request: requests.AddCasesRequest, progress: Progress) -> bool:
    return _report_added(abdomenct.add_cases(request.folder, request.source(request.replace), progress), progress)


def _report_added(added: "Added", progress: Progress) -> bool:
    cases, labelled = len(added.new_cases), len(added.labelled)
    progress.result(f"Added {cases} cases, and the labels of {labelled}.", cases=cases, labelled=labelled)
    return not added.failed


def change_scheme(request: ChangeSchemeRequest, progress: Progress) -> bool:
    changed = abdomenct.change_scheme(**request.keywords, progress=progress)
    progress.result(changed.summary, scheme=changed.scheme.name, unsure_cases=changed.unsure_cases)
    return not changed.failed


def check_project(request: requests.CheckProjectRequest, progress: Progress) -> bool:
    problems = abdomenct.check_project(request.folder, progress)
    progress.result(f"Problems found: {len(problems)}.", problems=len(problems))
    return not problems


def project_status(request: requests.ProjectStatusRequest, progress: Progress) -> bool:
    status = abdomenct.project_status(request.folder, progress)
    status.show(progress)
    return not status.damaged


def assign_cases(request: requests.AssignCasesRequest, progress: Progress) -> bool:
    assigned = abdomenct.assign_cases(**request.keywords, progress=progress)
    for person, cases in assigned.by_person.items():
        progress.result(f"Cases assigned to {person}: {len(cases)}.", person=person, cases=cases)
    return not assigned.failed


def unassign_cases(request: requests.UnassignCasesRequest, progress: Progress) -> bool:
    freed = abdomenct.unassign_cases(**request.keywords, progress=progress)
    progress.result(f"Cases unassigned: {len(freed.cases)}.", cases=freed.cases)
    return not freed.failed


def exclude_cases(request: requests.ExcludeCasesRequest, progress: Progress) -> bool:
    excluded = abdomenct.exclude_cases(**request.keywords, progress=progress)
    progress.result(f"Cases excluded: {len(excluded.cases)}.", cases=excluded.cases)
    return True


def include_cases(request: requests.IncludeCasesRequest, progress: Progress) -> bool:
    included = abdomenct.include_cases(**request.keywords, progress=progress)
    progress.result(f"Cases included again: {len(included.cases)}.", cases=included.cases)
    return True


def add_note(request: requests.AddNoteRequest, progress: Progress) -> bool:
    note = abdomenct.add_note(**request.keywords, progress=progress)
    progress.result(f"Added the note {note.identifier} to {request.case}.", identifier=note.identifier)
    return True


def list_notes(request: requests.ListNotesRequest, progress: Progress) -> bool:
    notes = abdomenct.list_notes(**request.keywords, progress=progress)
    for listed in notes:
        flags = {"is_request": listed.is_request, "is_answered": listed.is_answered}
        progress.result(str(listed), case=listed.case, **asdict(listed.note), **flags)
    progress.result(f"Notes: {len(notes)}.", notes=len(notes))
    return True


def remove_note(request: requests.RemoveNoteRequest, progress: Progress) -> bool:
    abdomenct.remove_note(**request.keywords, progress=progress)
    progress.result(f"Removed the note {request.identifier} from {request.case}.", identifier=request.identifier)
    return True


def repair_project(request: requests.RepairProjectRequest, progress: Progress) -> bool:
    repaired = abdomenct.repair_project(**request.keywords, progress=progress)
    progress.result(f"Cases repaired: {len(repaired.cases)}.", cases=len(repaired.cases))
    return not repaired.failed


def draft_project(request: DraftProjectRequest, progress: Progress) -> bool:
    results = abdomenct.draft_project(**request.keywords, progress=progress)
    if not results:
        reason = (
            "none lacks an organ that this model can add now"
            if request.missing_organs
            else "each has labels already or is excluded"
        )
        progress.warn(f"No case was drafted, since {reason}.")
    return _summarise_cases(results, progress)


def export_project(request: requests.ExportProjectRequest, progress: Progress) -> bool:
    exported = abdomenct.export_project(**request.keywords, progress=progress)
    progress.result(f"Exported {counted(len(exported.cases), 'case')} to {request.output}.", cases=len(exported.cases))
    return not exported.failed


def describe_project(request: describing.DescribeProjectRequest, progress: Progress) -> bool:
    description = abdomenct.describe_project(**request.keywords, progress=progress)
    for outlier in description.outliers[:_SHOWN_FINDINGS]:
        progress.result(f"{outlier.case}: {outlier.reason}", **asdict(outlier))
    counts = {"cases": len(description.cases), "outliers": len(description.outliers)}
    report = str(Path(request.output, describing.REPORT_FILE))
    summary = f"Cases described: {counts['cases']}. Outliers: {counts['outliers']}."
    progress.result(f"{summary} See {report}.", report=report, **counts)
    return not description.failed


def run_benchmark(request: BenchmarkRequest, progress: Progress) -> bool:
    finished = abdomenct.run_benchmark(**request.keywords, progress=progress)
    return request.dry_run or _show_run(finished, progress)


def export_benchmark(request: ExportBenchmarkRequest, progress: Progress) -> bool:
    exported = abdomenct.export_benchmark(**request.keywords, progress=progress)
    for each in exported.data_sets:
        counts = ", ".join(f"{len(names)} {role}" for role, names in each.cases.items() if names)
        message = f"Wrote {each.folder}: {counts}. The baseline trains {each.configuration} on it."
        progress.result(message, data_set=str(each.folder), cases=each.cases)
    if exported.unreadable_cases:
        progress.error(f"The export left out what it could not read: {', '.join(exported.unreadable_cases)}.")
    return not exported.unreadable_cases


def compare_benchmarks(request: CompareRequest, progress: Progress) -> bool:
    finished = abdomenct.compare_benchmarks(**request.keywords, progress=progress)
    return request.dry_run or _show_run(finished, progress)


def build_test_set(request: BuildTestSetRequest, progress: Progress) -> bool:
    drawn = abdomenct.build_test_set(**request.keywords, progress=progress)
    message = f"Wrote the hardest {len(drawn.hardest)} and a random {len(drawn.random)} to {request.output}."
    progress.result(message, hardest=drawn.hardest, random=drawn.random)
    return True


def _show_run(run: "BenchmarkRun", progress: Progress) -> bool:
    # These load numpy, which --help must not.
    from abdomenct.benchmarks.table import SHOWN_METRICS, ResultsTable
    from abdomenct.core.evaluation.run import REPORT_FILE

    table = ResultsTable.of(run)
    for metric in SHOWN_METRICS if table.results else ():
        progress.result(table.text(metric), metric=metric)
    for caveat in run.caveats:
        progress.warn(caveat)
    for result in run.results:
        if result.has_submission:
            path = run.submission_path(result)
            progress.result(f"The submission of '{result.name}' is {path}.", submission=str(path))
    if models := list(dict.fromkeys(result.model for result in run.results if result.model)):
        progress.result(f"Models to draft with: {', '.join(models)}.", models=models)
    beside = ", with its tables and its figure for a manuscript beside it" * bool(table.results)
    progress.result(f"Wrote {run.folder / REPORT_FILE}{beside}.", report=str(run.folder / REPORT_FILE))
    if run.unreadable_cases:
        progress.error(f"The run left out what it could not read: {', '.join(run.unreadable_cases)}.")
    return not (run.unreadable_cases or any(result.failed_cases for result in run.results))


def _summarise_cases(results: Sequence["CaseResult"], progress: Progress) -> bool:
    """Counts the cases by status and names those that failed. True if none did."""
    counts = Counter(result.status for result in results)
    failed = ", ".join(result.case for result in results if result.status == "failed")
    summary = ", ".join(f"{counts[status]} {status}" for status in ("segmented", "skipped", "failed"))
    progress.result(f"{summary}: {failed}" if failed else summary, counts=counts)
    return not failed
