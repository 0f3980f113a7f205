"""From trials to a finished run: showing the plan, running the steps and publishing what they give."""

import math
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from abdomenct.benchmarks.cases import Role
from abdomenct.benchmarks.experiments import Experiment, slug
from abdomenct.benchmarks.record import RESULTS_FOLDER, SUMMARY_FILES, BenchmarkRun, RecordedRole, is_run, read_run
from abdomenct.benchmarks.results import is_finished, publish, results_of
from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.evaluation.run import REPORT_FILE
from abdomenct.core.files.names import some_of
from abdomenct.core.progress import Progress
from abdomenct.jobs.estimates import cost_text, total_cost
from abdomenct.jobs.runner import ExecutionConfig, holding, listed, run_steps, unfinished
from abdomenct.jobs.step import Step, in_order
from abdomenct.jobs.worker import versions
from abdomenct.project.project import Project


def check_request(output: Path, benchmark: str, tolerance_mm: float) -> None:
    if not 0 < tolerance_mm < math.inf:
        raise UsageError(f"{tolerance_mm:g} is not a tolerance; give millimetres above 0.")
    if output.is_file():
        raise UsageError(f"{output} is a file, but a folder is needed there; name a folder.")
    if is_run(output):
        if (earlier := read_run(output).benchmark) != benchmark:
            raise UsageError(f"{output} holds a run of '{earlier}'; choose another folder.")
    elif taken := [it for it in (*SUMMARY_FILES, RESULTS_FOLDER, "steps/plan.json") if (output / it).exists()]:
        raise UsageError(f"{output / taken[0]} is not a benchmark's, and would be replaced; choose another folder.")


def new_record(
    output: Path, benchmark: str, project: Project, arguments: list[str], settings: dict[str, Any], roles: list[Role]
) -> BenchmarkRun:
    damaged = {case.name for case in project.cases() if case.damage()}  # Without labels, they were given no role.
    unreadable = sorted(damaged.union(*(role.unreadable for role in roles)))
    if is_run(output):
        earlier = read_run(output)
        if earlier.project_identifier != project.identifier:
            raise UsageError(f"{output} holds a run on another project, {earlier.project}; choose another folder.")
        # A share that is away for a moment must not start every training anew.
        if lost := [name for name in unreadable if any(name in role.cases for role in earlier.roles)]:
            raise AbdomenCTError(
                f"The run in {output} rests on {some_of(lost)}, which can no longer be read; mend what 'abdomenct "
                "project check' finds, or choose another folder."
            )
    recorded, identifier = [RecordedRole.of(role) for role in roles], uuid.uuid4().hex[:6]
    return BenchmarkRun(
        output,
        identifier,
        benchmark,
        str(project.folder),
        project.identifier,
        arguments,
        settings | {"unreadable_cases": unreadable},
        versions(),
        recorded,
        patient_basis=roles[0].members[0].patients.basis,
    )


def computer_arguments(device: str, jobs: int | None, slurm: Mapping[str, str] | None) -> list[str]:
    arguments = ["--device", device, *([] if jobs is None else ["--jobs", str(jobs)])]
    return arguments + ([] if slurm is None else ["--slurm", *(f"{key}={value}" for key, value in slurm.items())])


def show_roles(roles: list[Role], progress: Progress) -> None:
    roles[0].members[0].patients.show(progress)
    for role in roles:
        names = [member.name for member in role.members]
        data = {"kind": role.kind, "name": role.name, "chosen_by": role.chosen_by, "cases": names}
        count = f"{len(names)} case{'s' * (len(names) > 1)}"
        progress.result(f"Role {role.title}: {count} ({role.chosen_by}): {some_of(names)}", role=data)


def conduct(
    run: BenchmarkRun,
    trials: list[Experiment],
    wanted: list[Experiment],
    computers: ExecutionConfig,
    dry_run: bool,
    progress: Progress,
) -> BenchmarkRun:
    """Runs the ``wanted`` trials. Those of the others that are finished stay in the table."""
    if twice := [name for name, count in Counter(slug(trial.name) for trial in trials).items() if count > 1]:
        raise UsageError(f"Two results would share the folder '{twice[0]}'; rename a role or your predictions.")
    goals = [step for trial in wanted for step in trial.goals]
    _show_steps(goals, run, computers, dry_run, progress)
    if dry_run:
        return run
    with holding(run.steps):
        earlier = read_run(run.folder) if is_run(run.folder) else run
        done = {trial.name for trial in trials if is_finished(trial, run)}
        coming = done | {trial.name for trial in wanted}
        if dropped := [result.name for result in earlier.results if result.name not in coming]:
            progress.warn(f"These earlier results do not fit this command, and leave the table: {some_of(dropped)}.")
        # A step that runs again gives other scores under the same name.
        results = [result if result.name in done else replace(result, step="") for result in earlier.results]
        run = replace(run, identifier=earlier.identifier, results=results)
        has_report, has_work = (run.folder / REPORT_FILE).exists(), bool(unfinished(goals, run.steps))
        if not has_report:
            run = publish(run, trials)
        elif has_work:  # A finished run's files stay until all the new ones are there.
            replace(earlier, arguments=run.arguments, results=results, is_being_redone=True).write()

        def publish_what_ends(step: Step) -> None:
            nonlocal run
            ends_a_trial = any(trial.goals[-1].folder == step.folder and is_finished(trial, run) for trial in wanted)
            if ends_a_trial and not has_report:
                run = publish(run, trials)

        run_steps(goals, run.steps, computers, progress, publish_what_ends)
        has_same_cases = (run.roles, run.unreadable_cases) == (earlier.roles, earlier.unreadable_cases)
        is_untouched = has_report and not (has_work or earlier.is_being_redone)
        if is_untouched and has_same_cases and results_of(run, trials) == earlier.results:
            publish(run, trials)
        else:
            from abdomenct.benchmarks.report import write_report  # A dry run needs no matplotlib.

            progress.update("Writing the report", 1)
            publish(run, trials, write_report)
    return read_run(run.folder)


def _show_steps(
    goals: list[Step], run: BenchmarkRun, computers: ExecutionConfig, each: bool, progress: Progress
) -> None:
    steps, left = in_order(goals), unfinished(goals, run.steps)
    folders = {step.folder for step in left}
    for step, entry in zip(steps, listed(steps, computers.device), strict=True) if each else ():
        is_done = step.folder not in folders
        cost = "done" if is_done else cost_text(step.cost(computers.device))
        progress.result(f"Step {step.name}: {cost}", step=asdict(entry) | {"done": is_done})
    total = total_cost(left, computers)
    estimate = {"steps": len(steps), "left": len(left), "seconds": total.seconds, "disk_mb": total.disk_mb}
    message = f"{len(left)} of {len(steps)} steps are to run on {computers.device}: {cost_text(total)}."
    progress.result(message if left else f"All {len(steps)} steps are done.", estimate=estimate)
