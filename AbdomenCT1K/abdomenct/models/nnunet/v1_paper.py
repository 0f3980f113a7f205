"""What the AbdomenCT-1K paper's models leave unsaid. The task names are those in its repository."""

import re
from collections.abc import Iterable
from typing import Any

_ORGANS = ("liver", "kidney", "spleen", "pancreas")
# The continual benchmark learns the organs in the order of their values.
_ORGAN_COUNTS = {
    r"Task441_ContinualLiver": 1,
    r"Task442_ContinualLiverKidney": 2,
    r"Task443_ContinualLivKidSpl": 3,
    r"Task444_(ContinualFourOrgans|Subtask1)": 4,
    r"Task(12|20|31)\d_Subtask\d|Task12\d_FullySup\w+": 4,
    r"Task231_SemiSplPan|Task232_SemiSplPanLiTSKiTS|Task233_SplPanLiTSKiTS": 4,
}


def paper_classes(task_names: Iterable[str], class_count: int) -> list[str] | None:
    """The organs of classes 1, 2 and so on, if a name is one of the paper's tasks and it has that many."""
    counts = {count for name in task_names for task, count in _ORGAN_COUNTS.items() if re.fullmatch(task, name)}
    return list(_ORGANS[:class_count]) if counts == {class_count} else None


def paper_orientation(plans: dict[str, Any]) -> str | None:
    """RAS, the voxel order of the Decathlon's scans, if the plans confirm that the slices lay along the third axis.

    The paper's trainers mirror their patches along every axis, so the side that an axis runs towards does not matter.
    """
    sizes_kji = plans.get("original_sizes", [])
    square_slices = sum(rows == columns != slices for slices, rows, columns in sizes_kji)
    return "RAS" if square_slices > len(sizes_kji) / 2 else None
