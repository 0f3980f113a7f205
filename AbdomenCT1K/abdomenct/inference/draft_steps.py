"""Splitting the drafting of a folder or a project among GPUs or Slurm jobs.

The drafts themselves show what is done. So the run's folder is hidden, and lasts only until every case was tried.
"""

import hashlib
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abdomenct.core.devices import installed_gpu
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.full_engine import has_full_engine
from abdomenct.core.progress import Event, Progress, Results
from abdomenct.core.scheme import LabelScheme, with_former_colours
from abdomenct.inference.case_result import CaseResult, report_case
from abdomenct.inference.postprocessing import Removed
from abdomenct.inference.predictor import Predictor
from abdomenct.jobs.local import visible_gpus
from abdomenct.jobs.run_folder import DRAFTING_PREFIX, RunFolder
from abdomenct.jobs.runner import ExecutionConfig, holding, run_steps
from abdomenct.jobs.step import Context, Cost, Step

# Called in a worker as draft(cases, done, device=..., progress=...), so it must be picklable. It drafts the cases in
# that process and reports each with report_case. ``done`` names those that an earlier attempt finished.
DraftFunction = Callable[..., object]


@dataclass(frozen=True, eq=False)
class DraftCases(Step):
    """Leaves a report for each case, from which the command prints."""

    kind = "draft"
    uses_gpu = True
    draft: DraftFunction
    cases: tuple[str, ...]

    @property
    def inputs(self) -> dict[str, Any]:
        return {"cases": self.cases}  # The rest names the run's folder.

    def cost(self, device: str) -> Cost:
        return Cost(len(self.cases) * (60 if device == "cpu" else 20))

    def report_paths(self, run: RunFolder) -> dict[str, Path]:
        return {case: run.path / self.folder / "cases" / f"{index}.json" for index, case in enumerate(self.cases)}

    def run(self, context: Context) -> list[Path]:
        paths = self.report_paths(context.run)
        for path in paths.values():
            if path.exists() and read_json(path)["status"] == "failed":
                path.unlink()
        done = {case for case, path in paths.items() if path.exists()}
        tried = set(done)
        warnings: list[str] = []

        def listen(event: Event) -> None:
            if event.kind == "warning":
                warnings.append(event.message)
            elif event.kind == "progress":
                context.progress.update(event.message, len(tried) / len(self.cases))
            else:
                context.progress.listener(event)
                case = event.data["case"]
                if case not in done or event.data["status"] != "skipped":
                    write_json(paths[case], event.data | {"warnings": warnings})
                    warnings.clear()
                tried.add(case)

        self.draft(self.cases, done, device=context.device, progress=Progress(listen))
        return [paths[case] for case in tried]


def split_execution(
    case_count: int, device: str, jobs: int | None, slurm: Mapping[str, str] | None, progress: Progress
) -> ExecutionConfig | None:
    """None where this process should do the work itself."""
    if slurm is None and (jobs == 1 or (case_count < 2 and (jobs is None or jobs > 0))):
        return None
    if slurm is not None or jobs is not None:
        return ExecutionConfig.choose(device, jobs, slurm, progress)
    if not has_full_engine() or (installed_gpu() if device == "auto" else device) != "cuda" or len(visible_gpus()) < 2:
        return None
    execution = ExecutionConfig.choose(device)
    return execution if execution.device == "cuda" else None


def drafting_folder(home: Path, identity: object, predictor: Predictor) -> RunFolder:
    """The same request gives the same folder, by which a second start adopts the jobs that the first one queued."""
    orientation, scheme = predictor.options.orientation, with_former_colours(predictor.model.scheme)
    parts = [[identity, orientation] if orientation else identity, predictor.fingerprints, scheme.to_json()]
    return RunFolder(home / f"{DRAFTING_PREFIX}{hashlib.sha256(repr(parts).encode()).hexdigest()[:10]}")


def draft_in_steps(
    draft: DraftFunction,
    cases: list[str],
    outputs: Mapping[str, Path],
    predictor: Predictor,
    run: RunFolder,
    execution: ExecutionConfig,
    progress: Progress,
) -> Results[CaseResult]:
    with holding(run):
        cases = _as_first_listed(cases, run)
        count = min(execution.at_once, len(cases))
        steps = [DraftCases(f"Part {part + 1} of {count}", draft, tuple(cases[part::count])) for part in range(count)]
        for step in steps:
            step.folder_in(run).reopen()  # A scan or a draft may have changed since an earlier start.
        relay = _Relay(steps, run, predictor.model.scheme, progress)
        run_steps(steps, run, execution, Progress(relay.listen), relay.show_rest)
    shutil.rmtree(run.path, ignore_errors=True)
    # A case that someone labelled while its step waited has no report.
    return Results(relay.results.get(case) or CaseResult(case, outputs[case], "skipped") for case in cases)


def _as_first_listed(cases: list[str], run: RunFolder) -> list[str]:
    """A project's unlabelled cases dwindle, but queued jobs are recognised only if the split stays the same."""
    path = run.path / "cases.json"
    if path.exists() and set(cases) <= set(first := read_json(path)["cases"]):
        return list(first)
    write_json(path, {"cases": cases})
    return cases


class _Relay:
    """Shows each case's result as it arrives."""

    def __init__(self, steps: list[DraftCases], run: RunFolder, scheme: LabelScheme, progress: Progress) -> None:
        self.results: dict[str, CaseResult] = {}
        self._scheme, self._progress = scheme, progress
        self._paths = {step.folder: step.report_paths(run) for step in steps}
        # An earlier start's reports stand only once their step has gone over them again.
        self._awaited = {
            case: path for paths in self._paths.values() for case, path in paths.items() if not path.exists()
        }

    def listen(self, event: Event) -> None:
        self._show(self._awaited)
        self._progress.update(event.message, event.fraction or 0.0)

    def show_rest(self, step: Step) -> None:
        self._show(self._paths[step.folder])

    def _show(self, paths: Mapping[str, Path]) -> None:
        # One listing for each step, since a share is slow to look for thousands of files.
        present = {path for folder in {path.parent for path in paths.values()} for path in folder.glob("[!.]*.json")}
        for case, path in paths.items():
            if case not in self.results and path in present:
                report = read_json(path)
                for warning in report["warnings"]:
                    self._progress.part(0, 1, case=case).warn(warning)
                removed = [Removed(**fields) for fields in report.get("removed", ())]
                made = report.get("volumes_ml", {}), report.get("cause", ""), removed, report.get("in_bfloat16", False)
                result = CaseResult(case, Path(report["output"]), report["status"], *made)
                report_case(result, self._scheme, self._progress)
                self.results[case] = result
