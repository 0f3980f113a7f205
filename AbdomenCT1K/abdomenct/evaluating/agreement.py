"""Inter-rater agreement: an evaluation for each pair of raters, and for the models against each rater."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from abdomenct import __version__
from abdomenct.core.annotated import listed_organs
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.evaluation import tables
from abdomenct.core.evaluation.formatting import HEADINGS, mean_and_sd
from abdomenct.core.evaluation.lesion_tables import DETECTION_FILE, LESIONS_FILE, detection_csv, lesions_csv
from abdomenct.core.evaluation.lesions import LesionScore, count_detections
from abdomenct.core.evaluation.plan import Method, Plan
from abdomenct.core.evaluation.run import REPORT_FILE, SCORES_FILE, Evaluation, run_evaluation
from abdomenct.core.evaluation.scoring import Problem, Score, with_checked_references, worker_count
from abdomenct.core.evaluation.statistics import Summary
from abdomenct.core.files.results_folder import ResultsFolder
from abdomenct.core.files.spreadsheet import csv_text
from abdomenct.core.patients.grouping import Patients
from abdomenct.core.progress import Progress, WithWarnings, keeps_warnings
from abdomenct.core.request import called_with
from abdomenct.evaluating.agreement_request import AgreementRequest
from abdomenct.evaluating.on_project import ProjectEvaluation, plan_against
from abdomenct.evaluating.rater_pairs import FinishedReadings, finished_readings
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.project.patients import patients_of
from abdomenct.project.project import Project, included_cases, open_project, whole_cases

TABLE_FILE, _RECORD_FILE = "agreement.csv", "agreement.json"
_FILES = (TABLE_FILE, SCORES_FILE, "summary.csv", "problems.csv", LESIONS_FILE, DETECTION_FILE, REPORT_FILE)
_TABLE_METRICS = ("dsc", "nsd")


@dataclass(frozen=True)
class Agreement(WithWarnings):
    """Each row's ``method`` names both sides, as in ``ann vs bob``. The first of them counts as the reference."""

    scores: list[Score] = field(default_factory=list)
    summaries: list[Summary] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    lesions: list[LesionScore] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)  # The cases that are damaged, or have a reading that is.

    def table(self) -> list[list[str]]:
        """As in the paper: a column for each organ, and each pair's mean and SD in per cent. Headings come first."""
        found = {(row.method, row.organ, row.metric): row.statistics for row in self.summaries if not row.by}
        organs = list(dict.fromkeys(organ for _, organ, _ in found))
        rows = [["Pair", "Metric", *organs]]
        for pair in dict.fromkeys(pair for pair, _, _ in found):
            for metric in _TABLE_METRICS:
                cells = (found.get((pair, organ, metric)) for organ in organs)
                rows.append([pair, HEADINGS[metric], *(mean_and_sd(cell, metric) if cell else "" for cell in cells)])
            counts = (found.get((pair, organ, "dsc")) for organ in organs)
            rows.append([pair, "Cases", *(str(count.n if count else 0) for count in counts)])
        return rows


@keeps_warnings
@called_with(AgreementRequest)
def rater_agreement(request: AgreementRequest) -> Agreement:
    """Writes agreement.csv, scores.csv, summary.csv and report.html. Only organs that both annotated are scored."""
    project, progress, workers = open_project(request.folder), request.progress, worker_count(request.workers)
    cases = included_cases([case for case in project.named_cases(request.cases) if case.has_readings], progress)
    whole = whole_cases(cases, progress)
    listed = request.organs if isinstance(request.organs, str) else ",".join(request.organs or ["all"])
    organs = {organ.name for organ in listed_organs(listed, project.scheme, "--organs")}
    readings = finished_readings(whole, organs, progress.part(0, 0.05))
    agreement = Agreement(failed=sorted({*readings.failed, *(case.name for case in set(cases) - set(whole))}))
    agreement.caveats.extend(
        readings.caveats + [line for pair in readings.pairs for line in readings.caveats_of(*pair)]
    )
    for caveat in agreement.caveats:
        progress.warn(caveat)
    if not readings.pairs:
        raise (AbdomenCTError if agreement.failed else UsageError)(
            f"{request.folder} has no case in which two raters have finished the same organ; see 'abdomenct project "
            "assign --blind' and 'add --rater'."
        )
    planner = _Planner(project, readings, patients_of(project, {case.name for case in whole}, progress), request)
    plans = [(first, planner.pair(first, second)) for first, second in readings.pairs]
    compared = [rater for rater in readings.by_rater if request.models and readings.compared_organs(rater)]
    on_models = [(rater, planner.models(rater)) for rater in compared]
    for rater, planned in on_models:  # Such as data leakage, which the table's reader must see too.
        agreement.caveats.extend(f"Against {rater}: {caveat}" for caveat in planned.plan.caveats)
        if name := next((name for name in planned.plan.methods if name in readings.by_rater), ""):
            raise UsageError(f"A model and a rater are both called {name}; rename the model.")
    folder = ResultsFolder(Path(request.output, _RECORD_FILE), _FILES, request.overwrite)
    folder.check(_FILES if request.report else _FILES[:-1])

    for index, (rater, planned) in enumerate(on_models):
        if planned.steps:
            part = progress.part(0.05, 0.5).part(index / len(on_models), (index + 1) / len(on_models))
            planned.predict(request.device, request.jobs, request.slurm, part)
        plans.append((rater, planned.plan))
    sections, rest = list[str](), progress.part(0.5 if on_models else 0.05, 1)
    checked = with_checked_references([plan for _, plan in plans], workers, rest.part(0, 0.3))
    for index, ((rater, _), plan) in enumerate(zip(plans, checked, strict=True)):
        prefix = f"{rater} vs {', '.join(plan.methods)}: "
        part = rest.part(0.3, 1).part(index / len(plans), (index + 1) / len(plans), prefix)
        sections.append(_evaluate(rater, plan, agreement, request.report, workers, part))
    _write(folder, agreement, sections if request.report else None, plans)
    return agreement


@dataclass(frozen=True)
class _Planner:
    project: Project
    readings: FinishedReadings
    patients: Patients
    request: AgreementRequest

    def pair(self, first: str, second: str) -> Plan:
        organs, theirs = self.readings.shared_organs(first, second), self.readings.by_rater[second]
        paths = {name: theirs[name].case.history.labels_path(theirs[name].revision.number) for name in organs}
        plan = self._against(first, [Method(paths, second)], organs).plan
        files = replace(plan.methods[second], source=f"the readings of {second}", values=plan.reference.values)
        revisions = {name: theirs[name].revision.number for name in organs}
        return replace(plan, methods={second: files}, provenance=plan.provenance | {"other_revisions": revisions})

    def models(self, rater: str) -> ProjectEvaluation:
        models = [self.request.models] if isinstance(self.request.models, Path | str) else self.request.models
        return self._against(rater, list(map(Method, models)), self.readings.compared_organs(rater))

    def _against(self, rater: str, methods: list[Method], organs: dict[str, set[str]]) -> ProjectEvaluation:
        """The rater's readings are the reference, as if they annotated only ``organs``."""
        request, own = self.request, self.readings.by_rater[rater]
        cases = {
            name: replace(own[name], revision=replace(own[name].revision, annotated_organs=sorted(names)))
            for name, names in organs.items()
        }
        run, source = RunFolder(Path(request.output)), f"the readings of {rater}"
        options = request.tolerance, request.organs, request.by, request.progress.part(0.05, 0.05)
        return plan_against(self.project, cases, source, methods, run, self.patients, *options)


def _evaluate(rater: str, plan: Plan, agreement: Agreement, report: bool, workers: int, progress: Progress) -> str:
    """Adds the rows to ``agreement``. Returns evaluate's report, as a section."""
    with tempfile.TemporaryDirectory() as scratch:
        evaluation = run_evaluation(plan, scratch, workers=workers, progress=progress.part(0, 0.85 if report else 1))
    agreement.scores.extend(replace(row, method=f"{rater} vs {row.method}") for row in evaluation.scores)
    agreement.summaries.extend(replace(row, method=f"{rater} vs {row.method}") for row in evaluation.summaries)
    agreement.problems.extend(replace(row, method=f"{rater} vs {row.method}") for row in evaluation.problems)
    agreement.lesions.extend(replace(row, method=f"{rater} vs {row.method}") for row in evaluation.lesions)
    return _section(evaluation, workers, progress.part(0.85, 1)) if report else ""


def _section(evaluation: Evaluation, workers: int, progress: Progress) -> str:
    from abdomenct.reports.pages import report_files  # The tables alone need no matplotlib.

    return str(report_files(evaluation, progress, workers, as_section=True)[REPORT_FILE])


def _write(
    folder: ResultsFolder, agreement: Agreement, sections: list[str] | None, plans: list[tuple[str, Plan]]
) -> None:
    headings, *rows = agreement.table()
    texts = {
        TABLE_FILE: csv_text(headings, rows),
        SCORES_FILE: tables.scores_csv(agreement.scores),
        "summary.csv": tables.summary_csv(agreement.summaries),
        "problems.csv": tables.problems_csv(agreement.problems),
    }
    if any(plan.scores_lesions for _, plan in plans):
        texts[LESIONS_FILE] = lesions_csv(agreement.lesions)
        texts[DETECTION_FILE] = detection_csv(count_detections(agreement.lesions))
    if sections is not None:
        from abdomenct.reports.rendering import render

        texts[REPORT_FILE] = render(
            "agreement.html", headings=headings, rows=rows, caveats=agreement.caveats, sections=sections
        )
    evaluations = [
        {
            "reference": rater,
            "methods": list(plan.methods),
            "nsd_tolerances_mm": {organ.name: mm for organ, mm in plan.tolerances_mm.items()},
            **plan.provenance,
        }
        for rater, plan in plans
    ]
    folder.write(texts, {"abdomenct": __version__, "caveats": agreement.caveats, "evaluations": evaluations})
