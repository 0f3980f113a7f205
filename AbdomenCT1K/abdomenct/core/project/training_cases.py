"""Which of a project's cases may train a model."""

from abdomenct.core.errors import AbdomenCTError, UsageError
from abdomenct.core.files import read_labels, read_scan
from abdomenct.core.project.project import Case, Project
from abdomenct.core.scheme import NOT_ANNOTATED, LabelScheme
from abdomenct.core.volume import GeometryError, Volume


def training_cases(project: Project) -> list[Case]:
    """The labelled cases; where the project has a ``split`` column, only those of its ``train`` split."""
    cases = project.cases()
    has_split = any(_split(case) for case in cases)
    chosen = [case for case in cases if case.labels_path and (not has_split or _split(case) in ("train", "training"))]
    if not chosen:
        which = "labelled case whose split is 'train'" if has_split else "labelled case"
        raise UsageError(f"{project.folder} has no {which}; make the project with such cases.")
    tested = {case.columns.get("patient"): case for case in cases if _split(case) in ("test", "testing")}
    for case in chosen:
        if (patient := case.columns.get("patient")) and patient in tested:
            raise UsageError(
                f"{case.name} (train) and {tested[patient].name} (test) are one patient's; put them in the same split."
            )
    return chosen


def read_training_case(case: Case, scheme: LabelScheme) -> tuple[Volume, Volume]:
    """The scan, and its labels in the same voxel order."""
    if case.labels_path is None:
        raise AbdomenCTError(f"{case.name} has no labels; label it or leave it out of training.")
    scan = read_scan(case.scan_path)
    try:
        labels = read_labels(case.labels_path, scheme).aligned_to(scan)
    except GeometryError as error:
        raise AbdomenCTError(
            f"The labels of {case.name} do not fit {case.scan_path}: {error}; replace them."
        ) from error
    if (labels.voxels_kji == NOT_ANNOTATED).any():
        raise AbdomenCTError(f"{case.name} has voxels marked as not annotated (255); complete its labels first.")
    return scan, labels


def _split(case: Case) -> str:
    return case.columns.get("split", "").lower()
