"""A screening that compares the labels with predictions, from an existing model or from cross-validation."""

from dataclasses import replace

from abdomenct.core.errors import AbdomenCTError, describe
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.runner import ExecutionConfig, cost_text, run_steps, total_cost, unfinished
from abdomenct.jobs.step import Step
from abdomenct.screening.fold_plan import plan_cross_validation
from abdomenct.screening.prediction_steps import PredictionPlan, plan_one_model
from abdomenct.screening.report import ScreeningReport
from abdomenct.screening.requests import ScreenRequest
from abdomenct.training.predict_step import Predict


def screen_with_predictions(request: ScreenRequest, report: ScreeningReport, execution: ExecutionConfig) -> None:
    screening, model, progress = report.screening, request.model, request.progress
    run = RunFolder(screening.folder.resolve())
    # A case that cannot be read is found now, and not hours later by a training.
    screening.update(progress=progress.part(0, 0.03))
    screening.require_cases()
    if model:
        plan = plan_one_model(screening, model, request.locator, progress.part(0.03, 0.05))
    else:
        plan = plan_cross_validation(screening, request, execution.device)
    if plan.patients:
        plan.patients.show(progress)
        report.patient_basis = plan.patients.basis
    _show_estimate(unfinished(plan.goals, run), execution, progress)
    if not request.dry_run:
        _run_plan(plan, report, execution, request.overwrite, progress.part(0.05, 1))


def _show_estimate(steps: list[Step], execution: ExecutionConfig, progress: Progress) -> None:
    trainings, cost = sum(step.kind == "train" for step in steps), total_cost(steps, execution)
    text = f"Steps to run: {len(steps)}, of which trainings: {trainings}. They take {cost_text(cost)}."
    sizes = {"steps": len(steps), "trainings": trainings, "seconds": cost.seconds, "disk_mb": cost.disk_mb}
    progress.result(text if steps else "Nothing needs training or predicting.", **sizes)


def _run_plan(
    plan: PredictionPlan, report: ScreeningReport, execution: ExecutionConfig, overwrite: bool, progress: Progress
) -> None:
    screening, run = report.screening, RunFolder(report.screening.folder.resolve())
    is_written, earlier = False, screening.record

    def write_findings(progress: Progress = NO_LISTENER) -> None:
        """An earlier list stays until the new one has a prediction for each case that it had one for."""
        nonlocal is_written
        is_written, record = False, plan.record_so_far(run)
        screening.update(progress=progress.part(0, 0.5), record=record)
        if (earlier.predictions.keys() - record.predictions.keys()).isdisjoint(screening.case_names):
            screening.write(overwrite, report.html, progress.part(0.5, 1))
            is_written = True

    def on_finished(step: Step) -> None:
        if isinstance(step, Predict):
            try:
                write_findings()
            except (AbdomenCTError, OSError) as error:  # A list that is open in a spreadsheet must not end a training.
                progress.warn(describe(error))
            names = {case.name for case in step.cases}
            suspect = sum(finding.is_suspect for finding in screening.findings() if finding.case in names)
            progress.result(f"{step.name}: done. Cases: {len(names)}; suspect labels: {suspect}.", step=step.name)

    # The folds are fixed from now on, whichever list is shown.
    screening.save(replace(earlier, folds=plan.record.folds) if screening.has_begun else plan.record)
    write_findings(progress.part(0, 0.02))
    if unfinished(plan.goals, run):
        progress.result(
            f"A first list is in {screening.folder}; it improves as predictions arrive."
            if is_written
            else f"The earlier list stays in {screening.folder} until its cases are predicted again."
        )
    try:
        run_steps(plan.goals, run, execution, progress.part(0.02, 1), on_finished)
    except AbdomenCTError:
        if not run.plan.exists():  # Writing would make a vanished folder anew.
            raise
        write_findings()
        # A case that is named as not screened must not fail the others.
        if screening.unpredicted_count or not screening.problems:
            raise
    if not is_written:
        write_findings()
