"""Splitting the drafting of a folder or a project among GPUs or Slurm jobs.

The drafts themselves show what is done. So the run's folder is hidden, and lasts only until every case was tried.
"""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from abdomenct.core.devices import installed_gpu
from abdomenct.core.files.records import read_json, write_json
from abdomenct.core.progress import Event, Progress
from abdomenct.core.scheme import LabelScheme, load_scheme
from abdomenct.inference.draft_project import draft_project
from abdomenct.inference.options import DEFAULT_OPTIONS, DraftOptions
from abdomenct.inference.postprocessing import Removed
from abdomenct.inference.segment import CaseResult, open_predictor, report_case, segment
from abdomenct.jobs.local import visible_gpus
from abdomenct.jobs.run_folder import RunFolder
from abdomenct.jobs.runner import ExecutionConfig, holding, run_steps
from abdomenct.jobs.step import Context, Cost, Step
from abdomenct.project.project import Case, open_project


@dataclass(frozen=True)
class FolderRequest:
    model: Path | str
    locator: Path | str | None
    scans: Path
    output: Path
    file_format: str
    overwrite: bool
    scheme: Path | str | None
    options: DraftOptions = DEFAULT_OPTIONS

    def draft(self, cases: Sequence[str], done: set[str], device: str, progress: Progress) -> None:
        """What was done is checked against its scan, but not overwritten once more after each time limit."""
        again = [case for case in cases if self.overwrite and case in done]
        for only, overwrite in ((again, False), ([case for case in cases if case not in again], self.overwrite)):
            if only:
                choices = (self.model, self.locator, device, self.file_format, overwrite, self.scheme)
                segment(self.scans, self.output, *choices, progress, only=only, jobs=1, **asdict(self.options))


@dataclass(frozen=True)
class ProjectRequest:
    model: Path | str
    locator: Path | str | None
    folder: Path
    options: DraftOptions = DEFAULT_OPTIONS

    def draft(self, cases: Sequence[str], _done: set[str], device: str, progress: Progress) -> None:
        draft_project(self.folder, self.model, self.locator, device, cases, progress, jobs=1, **asdict(self.options))


@dataclass(frozen=True, eq=False)
class DraftCases(Step):
    """Leaves a report for each case, from which the command prints."""

    kind = "draft"
    uses_gpu = True
    request: FolderRequest | ProjectRequest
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
                    write_json(paths[case], event.data | {"message": event.message, "warnings": warnings})
                    warnings.clear()
                tried.add(case)

        self.request.draft(self.cases, done, context.device, Progress(listen))
        return [paths[case] for case in tried]


def computers_for(
    case_count: int, device: str, jobs: int | None, slurm: Mapping[str, str] | None, progress: Progress
) -> ExecutionConfig | None:
    """None where this process should do the work itself."""
    if slurm is None and (jobs == 1 or (case_count < 2 and (jobs is None or jobs > 0))):
        return None
    if slurm is not None or jobs is not None:
        return ExecutionConfig.choose(device, jobs, slurm, progress)
    if (installed_gpu() if device == "auto" else device) != "cuda" or len(visible_gpus()) < 2:
        return None
    computers = ExecutionConfig.choose(device)
    return computers if computers.device == "cuda" else None


def segment_in_steps(
    request: FolderRequest, cases: Mapping[str, tuple[Path, Path]], computers: ExecutionConfig, progress: Progress
) -> list[CaseResult]:
    """``cases`` gives each one's scan and label file."""
    scheme = load_scheme(request.scheme) if request.scheme else None
    outputs = {case: labels for case, (_, labels) in cases.items()}
    identity = [request.overwrite, [(scan.resolve(), labels.resolve()) for scan, labels in cases.values()]]
    home = next(iter(outputs.values())).parent
    return _in_steps(request, identity, home, scheme, outputs, list(cases), computers, progress)


def draft_in_steps(
    request: ProjectRequest,
    named: Sequence[Case],
    unlabelled: Sequence[Case],
    computers: ExecutionConfig,
    progress: Progress,
) -> list[CaseResult]:
    folders, wanted = {case.name: case.folder for case in named}, [case.name for case in unlabelled]
    scheme = open_project(request.folder).scheme
    return _in_steps(request, list(folders), request.folder, scheme, folders, wanted, computers, progress)


def _in_steps(
    request: FolderRequest | ProjectRequest,
    identity: object,
    home: Path,
    scheme: LabelScheme | None,
    outputs: Mapping[str, Path],
    cases: list[str],
    computers: ExecutionConfig,
    progress: Progress,
) -> list[CaseResult]:
    # Downloads happen here, once. A cluster's nodes often cannot reach the internet.
    predictor = open_predictor(
        request.model, request.locator, "cpu", scheme, progress.part(0, 0.05), options=request.options
    )
    scheme = predictor.model.scheme
    identity = [identity, request.options.orientation] if request.options.orientation else identity
    digest = hashlib.sha256(repr([identity, predictor.fingerprints, scheme.to_json()]).encode()).hexdigest()
    run = RunFolder(home / f".drafting-{digest[:10]}")
    with holding(run):
        cases = _as_first_listed(cases, run)
        count = min(computers.at_once, len(cases))
        steps = [DraftCases(f"Part {it + 1} of {count}", request, tuple(cases[it::count])) for it in range(count)]
        for step in steps:
            step.place(run).reopen()  # A scan or a draft may have changed since an earlier start.
        relay = _Relay(steps, run, scheme, progress.part(0.05, 1))
        run_steps(steps, run, computers, Progress(relay.listen), relay.show_rest)
    shutil.rmtree(run.path, ignore_errors=True)
    # A case that someone labelled while its step waited has no report.
    return [relay.results.get(case) or CaseResult(case, outputs[case], "skipped") for case in cases]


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
        self._awaited = {case: path for it in self._paths.values() for case, path in it.items() if not path.exists()}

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
                error = report["message"].removeprefix(f"{case}: ") if report["status"] == "failed" else ""
                removed = [Removed(**fields) for fields in report.get("removed", ())]
                made = report.get("volumes_ml", {}), error, removed, report.get("in_bfloat16", False)
                result = CaseResult(case, Path(report["output"]), report["status"], *made)
                report_case(result, self._scheme, self._progress)
                self.results[case] = result
