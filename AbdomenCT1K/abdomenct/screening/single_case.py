"""The checks on a single case, as it is submitted."""

from collections.abc import Collection

from abdomenct.core.scheme import Organ, is_sparse
from abdomenct.core.volume import Volume
from abdomenct.project.project import Case
from abdomenct.screening.measurements import MeasuredCase, measure_case
from abdomenct.screening.ranking import RankedLabel, rank
from abdomenct.screening.verdicts import is_marked_right

# Above the list's own threshold, since people learn to dismiss a warning with many false positives.
_WARNING_SCORE = 0.58


def check_case(case: Case, scan: Volume, labels: Volume, organs: Collection[Organ]) -> list[RankedLabel]:
    """The suspect ones of these organs, by the checks and the priors of adult anatomy."""
    if is_sparse(labels.voxels_kji):
        return []
    scheme = case.project.scheme
    measured = measure_case(scan, labels, scheme, organs)
    confirmed = {organ.name for organ in organs if is_marked_right(case, organ, measured[organ.name].digest)}
    ranked = rank([MeasuredCase(case.name, "", measured)], scheme)
    return [label for label in ranked if label.score >= _WARNING_SCORE and label.organ not in confirmed]
