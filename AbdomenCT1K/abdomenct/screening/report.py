"""Screening's report: a picture for each finding."""

import hashlib
import itertools
from pathlib import Path

import numpy as np

from abdomenct.core.errors import describe
from abdomenct.core.files.atomic import atomic_file
from abdomenct.core.progress import NO_LISTENER, Progress
from abdomenct.reports import figures
from abdomenct.reports.overlay import DISPLAY_ORIENTATION
from abdomenct.reports.templates import render
from abdomenct.reports.worst_cases import AxialSlice
from abdomenct.screening.features import voxel_at
from abdomenct.screening.findings import Finding
from abdomenct.screening.folder import Screening

_LEAST_SHOWN = 24  # Below the suspect ones, enough to see where the errors end.


class ScreeningPage:
    """Keeps its pictures, since each takes reading a scan and the page is written again after every change."""

    def __init__(self, screening: Screening) -> None:
        self._screening = screening
        self.patient_basis = ""  # On what the folds, or the patients that a model has seen, rest.

    def html(self, findings: list[Finding], progress: Progress = NO_LISTENER) -> str:
        suspect_count = sum(finding.is_suspect for finding in findings)
        shown = findings[: max(suspect_count, _LEAST_SHOWN)]
        new = sorted((it for it in shown if not self._path(it).exists()), key=lambda it: it.case)
        for index, (name, of_case) in enumerate(itertools.groupby(new, lambda it: it.case)):
            progress.update(f"Drawing {name}", index / len({it.case for it in new}))
            try:
                self._draw(list(of_case))
            except Exception as error:
                progress.warn(f"{name} has no picture: {describe(error)}")
        return render(
            "screening.html",
            screening=self._screening,
            shown=[(it, self._path(it).exists() and self._path(it).read_text(encoding="ascii")) for it in shown],
            patient_basis=self.patient_basis,
            count=len(findings),
            suspect_count=suspect_count,
            legend={"label": figures.REFERENCE_COLOUR, "prediction": figures.PREDICTED_COLOUR},
        )

    def _draw(self, findings: list[Finding]) -> None:
        case = self._screening.project.case(findings[0].case)
        scan = case.read_scan_to_show().reoriented(DISPLAY_ORIENTATION)
        labels, predicted = case.labels_on(scan, findings[0].revision), self._screening.predicted_labels(case, scan)
        row_mm, column_mm = scan.spacing_kji_mm[1:]
        for finding in findings:
            k, row, column = np.rint(voxel_at(scan.ijk_to_ras, finding.place_ras)).astype(int).tolist()
            label = labels.voxels_kji[k] == finding.organ.value
            nothing = np.zeros_like(label)
            prediction = predicted.voxels_kji[k] == finding.organ.value if predicted else nothing
            axial = AxialSlice(finding.slice, (row_mm, column_mm), scan.voxels_kji[k], label, prediction, nothing)
            picture = figures.slice_picture(axial, (row, column))
            self._screening.require_project()
            with atomic_file(self._path(finding)) as partial:
                partial.write_text(picture, encoding="ascii")

    def _path(self, finding: Finding) -> Path:
        shows = finding.case, finding.organ.value, finding.label_digest, finding.voxel_ijk, finding.dsc
        return (
            self._screening.folder / "steps/pictures" / f"{hashlib.sha256(repr(shows).encode()).hexdigest()[:24]}.uri"
        )
