"""A case as it was read from the project."""

from dataclasses import dataclass

import numpy as np

from abdomenct.core.volume import Volume
from abdomenct.project.project import Case
from abdomenct.project.revisions import Revision


@dataclass(frozen=True)
class LoadedCase:
    """What takes time to read. It needs no scene, so it can be read ahead on a thread."""

    case: Case
    scan: Volume
    revisions: list[Revision]
    labels: Volume

    @classmethod
    def read(cls, case: Case, earlier: "LoadedCase | None" = None) -> "LoadedCase":
        revisions = case.history.all()
        if earlier and earlier.case == case and earlier.revisions == revisions:  # Not another rater's.
            return earlier
        scan = earlier.scan if earlier else case.read_scan_to_show()
        empty = scan.with_voxels(np.zeros(scan.voxels_kji.shape, np.uint8))
        return cls(case, scan, revisions, case.labels_on(scan, revisions[-1].number) if revisions else empty)
