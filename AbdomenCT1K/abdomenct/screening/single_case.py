"""The checks on one case alone, for the moment when it is handed in."""

from collections.abc import Collection

from abdomenct.core.scheme import Organ, is_sparse
from abdomenct.core.volume import Volume
from abdomenct.project.project import Case
from abdomenct.screening.measurements import measure_case
from abdomenct.screening.ranking import Measured, Ranked, rank
from abdomenct.screening.verdicts import is_marked_right

# Above the list's own threshold: a question that is often idle is soon answered unread.
_WORTH_ASKING = 0.58


def quick_check(case: Case, scan: Volume, labels: Volume, organs: Collection[Organ]) -> list[Ranked]:
    """What looks wrong with these organs, beside what is usual in an adult."""
    if is_sparse(labels.voxels_kji):
        return []
    scheme = case.project.scheme
    measured = measure_case(scan, labels, scheme, organs)
    doubted = {it.name for it in organs if not is_marked_right(case, it, measured[it.name].digest)}
    ranked = rank([Measured(case.name, "", measured)], scheme)
    return [it for it in ranked if it.score >= _WORTH_ASKING and it.organ in doubted]
