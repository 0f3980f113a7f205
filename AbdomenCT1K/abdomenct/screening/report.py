"""Screening's report: a picture for each of the most suspect labels, and tables of the other suspect ones."""

import hashlib
import threading
from pathlib import Path

import numpy as np

from abdomenct.core.errors import describe
from abdomenct.core.files.atomic import write_whole
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.reports.overlay import DISPLAY_ORIENTATION
from abdomenct.reports.rendering import render
from abdomenct.reports.slice_pictures import PREDICTED_COLOUR, REFERENCE_COLOUR, slice_picture
from abdomenct.reports.worst_cases import AxialSlice
from abdomenct.screening.features import voxel_at
from abdomenct.screening.findings import Finding
from abdomenct.screening.folder import CaseVolumes, Screening

_LEAST_SHOWN = 24  # Below the suspect ones, enough to see where the errors end.
_MOST_SHOWN = 100  # So that the page opens at once. A picture has 35 kB.
_MOST_DRAWN_AHEAD = 2 * _MOST_SHOWN
_ROWS_IN_A_PART = 500  # A browser lays out only the parts that are open.


class ScreeningReport:
    """Caches its pictures, since each takes reading a scan and the page is written again after every change."""

    def __init__(self, screening: Screening) -> None:
        self.screening = screening
        self.patient_basis = ""  # How the cases were grouped into patients, where that matters.
        self._ahead: dict[Path, tuple[float, str]] = {}  # Each picture, with its finding's score.
        self._lock = threading.Lock()
        screening.on_measured = self._draw_ahead

    def html(self, findings: list[Finding], progress: Progress = NO_LISTENER) -> str:
        suspect_count = sum(finding.is_suspect for finding in findings)
        shown = findings[: min(max(suspect_count, _LEAST_SHOWN), _MOST_SHOWN)]
        paths = {finding: self._path(finding) for finding in shown}
        new = [finding for finding in shown if not paths[finding].exists()]
        for index, name in enumerate(names := sorted({finding.case for finding in new})):
            progress.update(f"Drawing {name}", index / len(names))
            try:
                self._store_pictures([finding for finding in new if finding.case == name])
            except Exception as error:
                progress.warn(f"{name} has no picture: {describe(error)}")
        return render(
            "screening.html",
            screening=self.screening,
            shown=[(finding, path.exists() and path.read_text(encoding="ascii")) for finding, path in paths.items()],
            listed=findings[len(shown) : suspect_count],
            rows_in_a_part=_ROWS_IN_A_PART,
            patient_basis=self.patient_basis,
            count=len(findings),
            suspect_count=suspect_count,
            legend={"label": REFERENCE_COLOUR, "prediction": PREDICTED_COLOUR},
        )

    def _draw_ahead(self, findings: list[Finding], volumes: CaseVolumes) -> None:
        """While the scan is in memory, for the highest scores so far. The other cases seldom move a finding's place."""
        for finding in findings:
            with self._lock:
                if len(self._ahead) == _MOST_DRAWN_AHEAD:
                    lowest = min(self._ahead, key=self._ahead.__getitem__)
                    if self._ahead[lowest][0] >= finding.score:
                        continue
                    del self._ahead[lowest]
                self._ahead[self._path(finding)] = finding.score, _picture(finding, volumes)

    def _store_pictures(self, findings: list[Finding]) -> None:
        """They are of one case."""
        volumes = None
        for finding in findings:
            if (path := self._path(finding)) in self._ahead:
                _, picture = self._ahead[path]
            else:
                volumes = volumes or self.screening.read_volumes(finding)
                picture = _picture(finding, volumes)
            self.screening.require_project()
            write_whole(path, picture.encode("ascii"))

    def _path(self, finding: Finding) -> Path:
        shows = finding.case, finding.organ.value, finding.label_digest, finding.voxel_ijk, finding.dsc
        return self.screening.folder / f"steps/pictures/{hashlib.sha256(repr(shows).encode()).hexdigest()[:24]}.uri"


def _picture(finding: Finding, volumes: CaseVolumes) -> str:
    scan = volumes.scan.reoriented(DISPLAY_ORIENTATION)
    k, row, column = np.rint(voxel_at(scan.ijk_to_ras, finding.place_ras)).astype(int).tolist()
    nothing = np.zeros(scan.voxels_kji.shape[1:], bool)
    label, prediction = (
        finding.organ.mask_in(labels.reoriented(DISPLAY_ORIENTATION).voxels_kji[k]) if labels else nothing
        for labels in (volumes.labels, volumes.predicted)
    )
    row_mm, column_mm = scan.spacing_kji_mm[1:]
    axial = AxialSlice(finding.slice, (row_mm, column_mm), scan.voxels_kji[k], label, prediction, nothing)
    return slice_picture(axial, (row, column))
