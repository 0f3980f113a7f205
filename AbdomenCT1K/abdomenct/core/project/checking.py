"""Finding the faults in a project's data before anyone works on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from abdomenct.core.errors import AbdomenCTError, describe
from abdomenct.core.files import read_placed_volume
from abdomenct.core.hounsfield import checked_ct
from abdomenct.core.progress import SILENT, Progress
from abdomenct.core.project.patients import project_patients
from abdomenct.core.project.project import Case, open_project
from abdomenct.core.project.training_cases import split_conflicts
from abdomenct.core.project.unimported import unimported
from abdomenct.core.scheme import LabelScheme, load_scheme
from abdomenct.core.volume import Volume

# Wide enough for a fatty liver and an excreting kidney. Labels in the wrong place take in fat, gas and bone.
_SOLID_ORGAN_HU = (-50, 600)
_MAX_SHARE_OUTSIDE = 0.2


@dataclass(frozen=True)
class Problem:
    case: str
    kind: str
    message: str


def check_project(folder: Path | str, progress: Progress = SILENT) -> list[Problem]:
    """Reads every scan and every revision. Each problem is reported as it is found."""
    problems = []
    for problem in _problems(Path(folder), progress):
        progress.result(f"{problem.case}: {problem.message}", case=problem.case, kind=problem.kind)
        problems.append(problem)
    return problems


def _problems(folder: Path, progress: Progress) -> Iterator[Problem]:
    project = open_project(folder)
    cases = project.cases()
    yield from (Problem(**noted) for noted in unimported(project))
    for index, case in enumerate(cases):
        progress.update(f"Checking {case.name}", index / len(cases))
        yield from _problems_of(case)
    patients = project_patients(cases)
    for first, *others in patients.copies:
        yield from (Problem(name, "duplicate scan", f"Its scan is the same as {first}'s; keep one.") for name in others)
    yield from (Problem(name, "patient in two splits", message) for name, message in split_conflicts(cases, patients))
    patients.show(progress)


def _problems_of(case: Case) -> Iterator[Problem]:
    kind = "damaged case"
    try:
        revisions, faults = case.history.inspect("voxels")
        yield from (Problem(case.name, kind, str(fault)) for fault in faults)
        if faults:
            return
        kind = "unreadable scan"
        stored = read_placed_volume(case.scan_path)
        kind = "not Hounsfield units"
        scan = checked_ct(stored, str(case.scan_path))
        kind = "changed scan"
        case.scan_fingerprint(scan)
        if np.allclose(scan.spacing_ijk_mm, 1, rtol=0, atol=1e-5):
            advice = "unless it was resampled to that, correct the header, or volumes and distances will be wrong"
            yield Problem(case.name, "placeholder spacing", f"Its spacing is exactly 1 x 1 x 1 mm; {advice}.")
        kind = "mismatched grid"
        if revisions:
            latest = revisions[-1]
            yield from _labels_off_scan(case.name, scan, case.labels_on(scan, latest.number), case.project.scheme)
    except (AbdomenCTError, OSError) as error:
        yield Problem(case.name, kind, describe(error))


def _labels_off_scan(name: str, scan: Volume, labels: Volume, scheme: LabelScheme) -> Iterator[Problem]:
    """Matching headers do not prove that labels belong to a scan."""
    solid, misplaced = load_scheme(), []
    for organ in scheme.organs:
        organ_hu = scan.voxels_kji[labels.voxels_kji == organ.value]
        if solid.find(organ.name) and organ_hu.size:
            share = np.mean((organ_hu < _SOLID_ORGAN_HU[0]) | (organ_hu > _SOLID_ORGAN_HU[1]))
            if share > _MAX_SHARE_OUTSIDE:
                misplaced.append(f"{share:.0%} of the {organ.name}")
    if misplaced:
        message = f"Fat, gas or bone lies under {', '.join(misplaced)}; check that the labels belong to this scan."
        yield Problem(name, "labels off their scan", message)
