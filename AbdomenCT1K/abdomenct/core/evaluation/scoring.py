"""Scoring every case of a plan, several at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

from abdomenct.core.annotated import COLUMN, Annotated, annotated_organs, exported_organs, scorable_organs
from abdomenct.core.errors import AbdomenCTError, UsageError, describe, is_out_of_memory
from abdomenct.core.evaluation.lesions import LesionScore, match_lesions
from abdomenct.core.evaluation.metrics import Metrics, compare_labels
from abdomenct.core.evaluation.plan import LabelFiles, Plan
from abdomenct.core.files import (
    check_voxel_size,
    grid_around_dicom_segs,
    guide_of,
    has_segments,
    read_label_map,
    read_volume,
    scan_under,
)
from abdomenct.core.files.dicom import is_segmentation
from abdomenct.core.files.merging import Warn, ignore
from abdomenct.core.plausibility.labels import check_labels
from abdomenct.core.plausibility.prediction import MISSED_BELOW_DSC, why_missed
from abdomenct.core.plausibility.voxel_size import check_length_unit, placeholder_spacing
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.core.scheme import NOT_ANNOTATED, Organ, is_sparse
from abdomenct.core.volume import Array, Volume, explaining_geometry

_MOST_WORKERS_UNASKED = 8  # Each holds a case in memory.

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class Score:
    method: str
    case: str
    organ: str
    metrics: Metrics


@dataclass(frozen=True, slots=True)
class Problem:
    """A missing or unusable prediction scores 0. With an unusable reference, the case's scores are undefined."""

    method: str
    case: str
    kind: Literal["missing prediction", "unusable prediction", "unusable reference"]
    message: str


@dataclass(frozen=True)
class Scores:
    rows: list[Score] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    partly_annotated: list[str] = field(default_factory=list)  # Cases whose reference holds 255.
    warnings: list[tuple[str, str]] = field(default_factory=list)  # A case, and why its scores may mislead.
    lesions: list[LesionScore] = field(default_factory=list)


def score_cases(plan: Plan, workers: int | None = None, progress: Progress = NO_LISTENER) -> Scores:
    """A row for each method, case and annotated organ. A bad case is reported, not raised. Nothing is written."""
    cases, scores = list(plan.reference.paths), Scores()
    progress.update(f"Scoring {len(cases)} cases" if len(cases) > 1 else f"Scoring {cases[0]}")
    exported = exported_organs(plan.reference.paths, plan.scheme)
    results = in_threads(lambda case: _score_case(plan, case, exported.get(case)), cases, workers)
    for done, scored in enumerate(results, 1):
        scores.rows.extend(scored.rows)
        scores.problems.extend(scored.problems)
        scores.partly_annotated.extend(scored.partly_annotated)
        scores.warnings.extend(scored.warnings)
        scores.lesions.extend(scored.lesions)
        for case, message in dict.fromkeys((problem.case, problem.message) for problem in scored.problems):
            progress.error(f"{case}: {message}", case=case)
        progress.update(f"Scored {done} of {len(cases)} cases", done / len(cases))
    return scores


def with_checked_references(plans: Sequence[Plan], workers: int | None, progress: Progress) -> list[Plan]:
    """For plans on one set of scans. The plausibility check then reads each scan once, and not once for every plan."""

    def doubts_of(case: str) -> dict[Path, str]:
        by_reference = {plan.reference.paths[case]: plan for plan in plans if case in plan.reference.paths}
        with suppress(Exception):  # Scoring then checks the case itself, and reports what fails.
            scan = guide_of(next(iter(by_reference.values())).scans.get(case))()
            return {path: _doubt(plan, read_reference(plan, case)[0], scan) for path, plan in by_reference.items()}
        return {}

    cases, found = list(dict.fromkeys(case for plan in plans for case in plan.reference.paths)), dict[Path, str]()
    for done, doubts in enumerate(in_threads(doubts_of, cases, workers), 1):
        progress.update(f"Checked {done} of {len(cases)} cases against their scans", done / len(cases))
        found |= doubts
    return [
        replace(plan, doubts={case: found[path] for case, path in plan.reference.paths.items() if path in found})
        for plan in plans
    ]


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_count(workers: int | None) -> int:
    if workers is None:
        return min(core_count(), _MOST_WORKERS_UNASKED)
    if workers < 1:
        raise UsageError(f"{workers} is not a number of workers; give 1 or more.")
    return workers


def in_threads(work: Callable[[_Item], _Result], items: Sequence[_Item], workers: int | None) -> Iterator[_Result]:
    """The results in order. Threads, because Slicer cannot start worker processes; zlib and numpy free the GIL."""
    with ThreadPoolExecutor(worker_count(workers)) as pool:
        yield from pool.map(work, items)


def read_reference(plan: Plan, case: str, warn: Warn = ignore) -> tuple[Volume, set[Organ]]:
    """A case's reference, and the organs that it speaks of."""
    path, values = plan.reference.paths[case], replace(plan.reference.values, option="--reference-labels")
    scan = _grid_for_dicom_seg(plan, case) if is_segmentation(path) else plan.scans.get(case)
    found = values.read(path, scan, warn, trusted=plan.stated_organs.get(case, ()))
    check_voxel_size(path)
    check_length_unit(found[0], path)
    return found


def _grid_for_dicom_seg(plan: Plan, case: str) -> Path | Volume:
    """The scan's, or else a prediction's. The frames alone would cut off what is predicted beyond them."""
    if case in plan.scans:
        return plan.scans[case]
    predictions = [files.paths[case] for files in plan.methods.values() if case in files.paths]
    for path in predictions:
        with suppress(AbdomenCTError):
            return read_volume(path)
    return grid_around_dicom_segs([plan.reference.paths[case], *filter(is_segmentation, predictions)])


def read_prediction(files: LabelFiles, case: str, reference: Volume, scan: Path | None, warn: Warn = ignore) -> Volume:
    """A method's labels in the voxel order of the case's reference."""
    path, values = files.paths[case], replace(files.values, option="--prediction-labels")
    with explaining_geometry(f"{path} is not on its reference's grid", "resample it onto that grid"):
        # An organ inside another may be just a poor prediction, which must get its score.
        prediction = values.read(path, scan or reference, warn, values.scheme.organs)[0].aligned_to(reference)
    if is_incomplete(prediction, reference):
        raise AbdomenCTError(
            f"{path} holds {NOT_ANNOTATED} (not annotated) where its reference is annotated; complete it, or say what "
            f"{NOT_ANNOTATED} means with --prediction-labels."
        )
    return prediction


def is_incomplete(prediction: Volume, reference: Volume) -> bool:
    """Whether it is not annotated somewhere that its reference is."""
    return is_sparse(prediction.voxels_kji) and bool(
        (reference.voxels_kji[prediction.voxels_kji == NOT_ANNOTATED] != NOT_ANNOTATED).any()
    )


def aligned_scan(scan: Volume, path: Path | None, reference: Volume) -> Volume:
    with explaining_geometry(f"{path} is not on its reference's grid", "give the scan that was labelled"):
        return scan.aligned_to(reference)


def _score_case(plan: Plan, case: str, exported: set[Organ] | None) -> Scores:
    """Every scored case's labels pass through here."""
    scores = Scores()

    def warn_about(whose: str) -> Warn:
        return lambda message: scores.warnings.append((case, f"In {whose}, {message[0].lower()}{message[1:]}"))

    try:
        reference, spoken_of = read_reference(plan, case, warn_about("the reference"))
        if doubt := plan.doubts[case] if case in plan.doubts else _doubt(plan, reference, plan.scans.get(case)):
            warn_about("the reference")(doubt)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        organs = [organ for organ in plan.tolerances_mm if organ in plan.stated_organs.get(case, plan.tolerances_mm)]
        return Scores(
            [Score(method, case, organ.name, Metrics()) for method in plan.methods for organ in organs],
            [Problem(method, case, "unusable reference", describe(error)) for method in plan.methods],
        )
    if case in plan.stated_organs:
        stated = plan.stated_organs[case]
        annotated = Annotated(scorable_organs(reference, stated) if plan.reference.values.is_own else stated)
    else:
        is_label_map = plan.reference.values.hides_unannotated_organs(plan.reference.paths[case])
        annotated = annotated_organs(reference, spoken_of, is_label_map, exported)
    for decision in annotated.decisions(f"the column {COLUMN} of --cases", plan.tolerances_mm):
        warn_about("the reference")(decision)
    if message := placeholder_spacing(reference):
        warn_about("the reference")(message)
    tolerances_mm = {organ: mm for organ, mm in plan.tolerances_mm.items() if organ in annotated.organs}
    kinds = [organ for organ in tolerances_mm if organ.lesion_of]
    if is_sparse(reference.voxels_kji):
        scores.partly_annotated.append(case)
        kinds = []  # Annotated slices do not show where one lesion ends and the next begins.
    for method in plan.methods if tolerances_mm else ():
        outcome, predicted_kji = _compare(plan, method, case, reference, tolerances_mm, warn_about(method))
        for kind in kinds:
            lesions = match_lesions(reference, predicted_kji, kind, plan.lesion_iou)
            scores.lesions.append(LesionScore(method, case, kind.name, lesions))
        if isinstance(outcome, Problem):
            scores.problems.append(outcome)
            # Zero even for an organ that the patient lacks: no answer is not the right answer.
            volumes_ml = plan.scheme.volumes_ml(reference)
            outcome = {organ.name: Metrics(0.0, 0.0, reference_ml=volumes_ml[organ.name]) for organ in tolerances_mm}
        scores.rows.extend(Score(method, case, organ, metrics) for organ, metrics in outcome.items())
    return scores


def _doubt(plan: Plan, reference: Volume, scan: Path | Volume | None) -> str:
    return found.message if (found := check_labels(reference, plan.scheme, scan_under(reference, scan))) else ""


def _compare(
    plan: Plan, method: str, case: str, reference: Volume, tolerances_mm: dict[Organ, float], warn: Warn
) -> tuple[dict[str, Metrics] | Problem, Array | None]:
    """With the prediction's voxels, if it is usable."""
    files = plan.methods[method]
    if case not in files.paths:
        message = f"{files.source} has no prediction of this name, so the case scores 0; add one."
        return Problem(method, case, "missing prediction", message), None
    try:
        prediction = read_prediction(files, case, reference, plan.scans.get(case), warn)
        metrics = compare_labels(reference, prediction, tolerances_mm)
        missed = [organ for organ in tolerances_mm if metrics[organ.name].dsc < MISSED_BELOW_DSC]
        if missed and (cause := why_missed(missed, reference, prediction, _stored(files.paths[case], prediction))):
            warn(cause)
        return metrics, prediction.voxels_kji
    except Exception as error:
        if is_out_of_memory(error):  # It says nothing about the prediction, which must not score 0 for it.
            raise
        return Problem(method, case, "unusable prediction", describe(error)), None


def _stored(path: Path, prediction: Volume) -> Volume:
    """A label map's own values, also those that were taken for background."""
    return prediction if path.is_dir() or has_segments(path) else read_label_map(path).aligned_to(prediction)
